"""Hidden states and Gaussian processes under normal noise, whose likelihood is that of one dense covariance."""

import numpy as np

from calibration.inner import unit
from calibration.outer import posterior

TIMES = np.arange(24.0)
GAPS = np.abs(TIMES - TIMES[:, None])


def _sample(rng, model, prior, covariance, truth):
    """`covariance` takes the process's scale `tau`, and a `shape` that has this prior."""
    u, sd = unit(rng), rng.uniform(0.2, 1)
    y = u * rng.multivariate_normal(0 * TIMES, covariance(truth) + sd**2 * np.eye(len(TIMES)))

    def likelihood(tau, shape, sd):
        sizes, axes = np.linalg.eigh(covariance(shape[..., None]))
        variances = tau**2 * sizes.clip(0) + sd**2
        return -(np.log(variances) + (y @ axes) ** 2 / variances).sum(1) / 2

    priors = f"tau ~ halfnormal({2 * u}); shape ~ {prior}; sd ~ halfnormal({u})"
    starts = [(u, truth, u * sd)]
    return posterior({"t": TIMES, "y": y}, model, priors, likelihood, "tau shape sd", starts, power=14, restarts=1)


def noisy_autoregression(rng):
    model = "y ~ normal(u[t], sd); u[t] ~ normal(shape*lag(u[t]), tau); initial(u) ~ normal(0, tau/sqrt(1 - shape^2))"
    return _sample(rng, model, "uniform(0, 0.98)", lambda phi: phi**GAPS / (1 - phi**2), rng.uniform(0.3, 0.9))


def local_level(rng):
    model = "y ~ normal(u[t], sd); u[t] ~ normal(lag(u[t]), tau); initial(u) ~ normal(0, shape*tau)"
    return _sample(rng, model, "lognormal(1, 1)", lambda first: first**2 + np.minimum.outer(TIMES, TIMES), 3.0)


def smooth_process(rng):
    model = "y ~ normal(f[t], sd); f[t] ~ gp(tau, shape)"
    return _sample(
        rng, model, "lognormal(1, 0.7)", lambda length: np.exp(-((GAPS / length) ** 2) / 2), rng.uniform(2, 6)
    )


def rough_process(rng):
    def matern(length):
        return (1 + 3**0.5 * GAPS / length) * np.exp(-(3**0.5) * GAPS / length)

    model = 'y ~ normal(f[t], sd); f[t] ~ gp(tau, shape, kernel="matern32")'
    return _sample(rng, model, "lognormal(1, 0.7)", matern, rng.uniform(2, 6))
