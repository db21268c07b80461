"""Point estimates, each against the fastest tool that we know for the job.

thetahat always verifies its optimum and gives standard errors; scikit-learn, lmom and mclust do neither.
"""

import warnings

import labels
import latent
import numpy as np
from dynamic_races import conditional_arma
from minuit import MINUIT, maximum
from racing import Contestant, Race, in_r, normal_loglik, thetahat
from scipy.optimize import curve_fit
from scipy.special import expit, log_expit
from timing import case

# scikit-learn is renaming its penalty, and the old name works in every version.
warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")


def regressors(rng, rows, width):
    """Return columns with correlations of 0.3, and a combination of them whose sd is about 1.2."""
    x = np.sqrt(0.7) * rng.normal(size=(width, rows)) + np.sqrt(0.3) * rng.normal(size=rows)
    return {f"x{j}": column for j, column in enumerate(x)}, rng.normal(0, 1.2 / np.sqrt(width), width) @ x


def by_series(data, name):
    return data[name].reshape(data["g"][-1] + 1, -1)


def grouping(series):
    return {"by": "g"} if series > 1 else {}


def logistic_regression(rows, width):
    def draw(rng):
        columns, predictor = regressors(rng, rows, width)
        return {"y": (rng.random(rows) < expit(predictor - 0.5)).astype(int), **columns}

    def design(data):
        return np.column_stack([data[f"x{j}"] for j in range(width)])

    def fit(data):
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=np.inf, tol=1e-5).fit(design(data), data["y"])

    def loglik(model, data):
        return log_expit((2 * data["y"] - 1) * model.decision_function(design(data))).sum()

    return Race(draw, thetahat("y ~ .", family="bernoulli"), Contestant(fit, loglik))


def weibull_regression(rows, width):
    def draw(rng):
        columns, predictor = regressors(rng, rows, width)
        failure, withdrawal = 100 * rng.weibull(1.5, rows) * np.exp(0.4 * predictor), rng.uniform(10, 300, rows)
        return {"t": np.fmin(failure, withdrawal), "failed": (failure <= withdrawal).astype(int), **columns}

    formula = "survival(t, failed) ~ " + " + ".join(f"x{j}" for j in range(width))
    return Race(draw, thetahat(formula, family="weibull"), in_r("survreg"))


def maxima(rows, series):
    def draw(rng):
        y = 100 + 30 * np.expm1(0.1 * rng.gumbel(size=rows * series)) / 0.1
        return {"y": y, "g": np.arange(series).repeat(rows)}

    return draw


def gev_by_likelihood(rows, series, samples=1):
    def fit(data):
        return [maximum("gev", y) for y in by_series(data, "y")]

    ours = thetahat("y ~ gev", **grouping(series))
    return Race(maxima(rows, series), ours, Contestant(fit, lambda found, _: found), samples)


def gev_by_lmoments(rows, series):
    """lmom's rational approximation gives the shape to about 1e-6, and so a scale of 30 to about 1e-4."""
    ours = thetahat("y ~ gev", lambda fits: fits.params.to_numpy(), method="lmoments", by="g")
    return Race(maxima(rows, series), ours, in_r("pelgev"), tolerance=1e-3, compares_loglik=False)


def decay(rows, series, samples=1):
    start, t = {"a": 4, "k": 0.4, "c": 0.5}, np.linspace(0, 10, rows)

    def curve(t, a, k, c):
        return a * np.exp(-k * t) + c

    def draw(rng):
        truth = [typical * rng.lognormal(0, 0.2, (series, 1)) for typical in (5, 0.5, 1)]
        y = rng.normal(curve(t, *truth), 0.2)
        return {"t": np.tile(t, series), "y": y.ravel(), "g": np.arange(series).repeat(rows)}

    def fit(data):
        return [curve_fit(curve, t, y, list(start.values()))[0] for y in by_series(data, "y")]

    def loglik(found, data):
        return normal_loglik(by_series(data, "y") - curve(t, *np.transpose(found)[..., None]))

    ours = thetahat("y ~ normal(a*exp(-k*t) + c, sd)", method="least_squares", start=start, **grouping(series))
    return Race(draw, ours, Contestant(fit, loglik), samples)


def three_normals(rows):
    def draw(rng):
        mean, sd = rng.choice([(-3, 0.8), (0, 1), (4, 1.5)], rows, p=[0.3, 0.5, 0.2]).T
        return {"y": rng.normal(mean, sd)}

    model = "y ~ mixture(p, normal(m1, s1), mixture(q, normal(m2, s2), normal(m3, s3)))"
    return Race(draw, thetahat(model), in_r("mclust"))


for name, peer, goal, race in [
    ("logistic regression, 100,000 × 50", "scikit-learn, L-BFGS", 2, logistic_regression(100_000, 50)),
    ("Weibull regression, censored, 100,000 × 5", "R's survreg", 10, weibull_regression(100_000, 5)),
    ("one GEV, 100 values", MINUIT, 1, gev_by_likelihood(100, 1, samples=100)),
    ("10,000 GEVs by L-moments", "R's lmom", 3, gev_by_lmoments(50, 10_000)),
    ("10,000 GEVs by likelihood", MINUIT, 15, gev_by_likelihood(50, 10_000)),
    ("one curve, 30 rows", "curve_fit", 0.4, decay(30, 1, samples=100)),
    ("one curve, 1,000 rows", "curve_fit", 1, decay(1000, 1, samples=100)),
    ("10,000 curves", "a curve_fit loop", 10, decay(30, 10_000)),
    ("mixture of 3 normals, 100,000 values", "R's mclust", 3, three_normals(100_000)),
    ("conditional ARMA(2, 1), 2,000 rows", "R's arima", 3, conditional_arma(2000, samples=10)),
    *latent.RACES,
    *labels.RACES,
]:
    case(name, peer, goal)(race)
