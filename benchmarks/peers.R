# The peers that run in R, for racing.py. Each line of input names a peer, a file of doubles, the number of samples in
# it, and their columns. The reply is the processor seconds of one fit, and then each sample's answer.

peers <- list(
  survreg = list(
    package = "survival",
    fit = function(data) survival::survreg(survival::Surv(t, failed) ~ ., data, dist = "weibull"),
    answer = function(fit, data) fit$loglik[2]
  ),
  flexsurvreg = list(
    package = "flexsurv",
    fit = function(data) {
      flexsurv::flexsurvreg(survival::Surv(t, failed) ~ a + b, data = data, dist = "gengamma")
    },
    answer = function(fit, data) fit$loglik
  ),
  survival_curve = list(
    package = "flexsurv",
    fit = function(data) {
      fit <- flexsurv::flexsurvreg(survival::Surv(t, failed) ~ a + b, data = data, dist = "gengamma")
      summary(fit, newdata = data.frame(a = 1, b = 0), t = seq(0.1, 7, length.out = 100))[[1]]
    },
    answer = function(fit, data) fit$est
  ),
  pelgev = list(
    package = "lmom",
    fit = function(data) {
      # The series are of one length and lie in order, so nothing need be split.
      series <- matrix(data$y, ncol = data$g[nrow(data)] + 1)
      estimate <- lmom::pelgev
      summarise <- lmom::.samlmu
      vapply(seq_len(ncol(series)), function(i) estimate(summarise(series[, i], nmom = 3)), numeric(3))
    },
    # Hosking's shape has the other sign.
    answer = function(fit, data) fit * c(1, 1, -1)
  ),
  mclust = list(
    package = "mclust",
    fit = function(data) {
      tercile <- cut(data$y, quantile(data$y, 0:3 / 3), labels = FALSE, include.lowest = TRUE)
      # A looser tolerance stops EM more than 0.01 short of the maximum.
      mclust::meV(data$y, diag(3)[tercile, ], control = mclust::emControl(tol = 1e-9))
    },
    answer = function(fit, data) fit$loglik
  ),
  conditional_arma = list(
    package = "stats",
    fit = function(data) arima(data$y, order = c(2, 0, 1), method = "CSS"),
    answer = function(fit, data) -(nrow(data) - 2) / 2 * (log(2 * pi * fit$sigma2) + 1)
  ),
  exact_arma = list(
    package = "stats",
    fit = function(data) arima(data$y, order = c(1, 0, 1)),
    answer = function(fit, data) fit$loglik
  ),
  lmer = list(
    package = "lme4",
    fit = function(data) {
      lme4::lmer(y ~ x + (1 + x | g), data, REML = FALSE, control = lme4::lmerControl(calc.derivs = FALSE))
    },
    answer = function(fit, data) as.numeric(logLik(fit))
  ),
  glmer = list(
    package = "lme4",
    fit = function(data) {
      fastest <- lme4::glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)
      lme4::glmer(y ~ x + z + (1 + x | g), data, binomial, control = fastest)
    },
    answer = function(fit, data) lme4::fixef(fit)
  ),
  clm = list(
    package = "ordinal",
    fit = function(data) ordinal::clm(y ~ ., data = transform(data, y = factor(y))),
    answer = function(fit, data) fit$logLik
  ),
  StructTS = list(
    package = "stats",
    fit = function(data) StructTS(data$y, "level"),
    answer = function(fit, data) sqrt(fit$coef[c("epsilon", "level")])
  ),
  bam = list(
    package = "mgcv",
    fit = function(data) {
      mgcv::bam(y ~ s(a, bs = "cr") + s(b, bs = "cr") + s(c, bs = "cr", k = 20), data = data, discrete = TRUE)
    },
    answer = function(fit, data) sqrt(fit$sig2)
  )
)

read_samples <- function(path, count, columns) {
  cells <- readBin(path, "double", file.size(path) / 8)
  dim(cells) <- c(length(cells) / length(columns) / count, length(columns), count)
  lapply(seq_len(count), function(i) setNames(as.data.frame(cells[, , i]), columns))
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  words <- strsplit(line, "\t")[[1]]
  peer <- peers[[words[1]]]
  if (requireNamespace(peer$package, quietly = TRUE)) {
    samples <- read_samples(words[2], as.integer(words[3]), words[-(1:3)])
    spent <- system.time(fits <- lapply(samples, peer$fit))
    answers <- mapply(function(fit, data) toString(sprintf("%.17g", peer$answer(fit, data))), fits, samples)
    cat("found [", sum(spent[1:2]) / length(fits), paste0(", [", answers, "]"), "]\n")
  } else {
    cat("needs", peer$package, "\n")
  }
  flush(stdout())
}
