"""A model that is a Python function: least squares against lmfit, and the posterior against emcee.

The peak is plain NumPy, which is traced. The other two cannot be, so they are called as the peers call them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from peers import emcee_rate
from racing import Contestant, Race, normal_loglik, thetahat
from scipy.integrate import odeint
from timing import case, draws_a_second

import thetahat as th


def peak(x, height, centre, width, floor):
    return floor + height * np.exp(-0.5 * ((x - centre) / width) ** 2)


def blurred_decay(x, height, lifetime, floor):
    response = np.exp(-0.5 * ((x - 1) / 0.2) ** 2)
    return floor + height * np.convolve(np.exp(-x / lifetime), response / response.sum())[: len(x)]


def saturated_decay(x, first, most, half):
    return odeint(lambda y, _: -most * y / (half + y), first, x)[:, 0]


@dataclass(frozen=True)
class Problem:
    function: Callable
    truth: dict
    rows: int
    sd: float

    def draw(self, rng):
        x = np.linspace(0, 10, self.rows)
        return {"x": x, "y": rng.normal(self.function(x, **self.truth), self.sd)}

    @property
    def text(self):
        return f"y ~ normal(f(x, {', '.join(self.truth)}), sd)"

    def residuals(self, data, values):
        return data["y"] - self.function(data["x"], *values)

    def race(self, has_start):
        """The start is 20% off. With none, lmfit gets a box from a tenth of each value to ten times it."""
        start = {name: 1.2 * x for name, x in self.truth.items()}

        def fit(data):
            import lmfit

            model = lmfit.Model(self.function)
            box = {name: {"value": x, "min": x / 10, "max": 10 * x} for name, x in start.items()}
            params = model.make_params(**start if has_start else box)
            return model.fit(
                data["y"], params, x=data["x"], method="leastsq" if has_start else "differential_evolution"
            )

        options = {"functions": {"f": self.function}, "start": start if has_start else None}
        ours = thetahat(self.text, method="least_squares", **options)
        return Race(self.draw, ours, Contestant(fit, lambda result, _: normal_loglik(result.residual)))()

    def posterior(self):
        """Both have flat priors on positive values, and on the logarithm of the sd."""
        data = self.draw(np.random.default_rng(1))
        priors = "".join(f"\n{name} ~ uniform(0, {100 * x})" for name, x in self.truth.items())

        def log_density(values):
            if values[:-1].min() <= 0:
                return -np.inf
            misfit = self.residuals(data, values[:-1])
            return -0.5 * (misfit @ misfit) * np.exp(-2 * values[-1]) - self.rows * values[-1]

        def sample(seed):
            return th.fit(data, self.text + priors, functions={"f": self.function}, method="mcmc", seed=seed, threads=1)

        theirs = emcee_rate(log_density, np.array([*self.truth.values(), np.log(self.sd)]))
        return draws_a_second(sample, lambda fit: fit.draws), theirs


PROBLEMS = {
    "peak, 500 rows": Problem(peak, {"height": 3, "centre": 4, "width": 0.8, "floor": 1}, 500, 0.2),
    "convolution, 500 rows": Problem(blurred_decay, {"height": 5, "lifetime": 2, "floor": 0.5}, 500, 0.1),
    "odeint, 40 rows": Problem(saturated_decay, {"first": 10, "most": 2, "half": 3}, 40, 0.1),
}
for name, problem in PROBLEMS.items():
    case(f"{name}, from a start", "lmfit", 1)(partial(problem.race, True))
    case(f"{name}, no start", "lmfit, differential evolution", 3)(partial(problem.race, False))
    case(f"{name}, posterior", "emcee", 10, "draws/s")(problem.posterior)
