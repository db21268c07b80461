"""Regressions through the formula interface, against statsmodels, scikit-learn and curve_fit."""

from contextlib import suppress

import numpy as np
from racing import Contestant, Race, fastest, normal_loglik, thetahat
from scipy.optimize import curve_fit, differential_evolution
from scipy.special import log_expit
from timing import case
from workloads import logistic


def linear_model(family, n):
    """The peers get a ready matrix, which spares them the formula. All but scikit-learn give standard errors."""

    def draw(rng):
        data = logistic(rng, n)
        return data | {"y": rng.normal(data["x0"])} if family == "normal" else data

    def design(data):
        return np.column_stack([np.ones(n), *(x for name, x in data.items() if name != "y")])

    def by_statsmodels(data):
        import statsmodels.api as sm

        found = (
            sm.OLS(data["y"], design(data)).fit()
            if family == "normal"
            else sm.Logit(data["y"], design(data)).fit(disp=0)
        )
        return found, found.bse

    def by_scikit_learn(data):
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=np.inf, fit_intercept=False, solver="newton-cholesky").fit(design(data), data["y"])

    def loglik(model, data):
        return log_expit((2 * data["y"] - 1) * model.decision_function(design(data))).sum()

    peers = [Contestant(by_statsmodels, lambda found, _: found[0].llf), Contestant(by_scikit_learn, loglik)]
    return Race(draw, thetahat("y ~ .", family=family), fastest(*peers[: 1 + (family != "normal")]), 1 + 20_000 // n)


for n in (1000, 1_000_000):
    case(f"OLS, {n:,} rows", "statsmodels", 2)(linear_model("normal", n))
    case(f"logistic GLM, {n:,} rows", "statsmodels or scikit-learn", 2)(linear_model("bernoulli", n))


# The text, the true values, the ends of x, and the sd.
EVERYDAY = {
    "Michaelis-Menten": ("top*x/(half + x)", {"top": 200, "half": 0.6}, (0.05, 4), 5),
    "decay": ("a*exp(-k*x) + c", {"a": 5, "k": 0.4, "c": 2}, (0, 10), 0.2),
    "four-parameter logistic": ("c + a/(1 + (half/x)**h)", {"c": 5, "a": 90, "half": 3, "h": 1.3}, (0.1, 30), 4),
    "Gompertz": ("a*exp(-b*exp(-k*x))", {"a": 100, "b": 5, "k": 0.3}, (0, 20), 3),
    "Gaussian peak": ("a*exp(-((x - m)/w)**2) + c", {"a": 10, "m": 42, "w": 7, "c": 1}, (20, 70), 0.5),
    "power law": ("a*x**b", {"a": 2, "b": 0.75}, (1, 50), 1),
}


def everyday_curve(name, rows, started):
    """With no start, SciPy is told that each value lies between a tenth and ten times the truth."""
    text, truth, ends, sd = EVERYDAY[name]
    function, x = eval(f"lambda x, {', '.join(truth)}: {text}", {"exp": np.exp}), np.linspace(*ends, rows)
    start = {key: 1.1 * value for key, value in truth.items()} if started else None

    def searched(y):
        bounds = [(value / 10, value * 10) for value in truth.values()]
        options = {"polish": False, "vectorized": True, "updating": "deferred", "seed": 0}
        return differential_evolution(lambda p: np.square(function(x[:, None], *p).T - y).sum(1), bounds, **options).x

    @np.errstate(all="ignore")
    def fit(data):
        first = list(start.values()) if start else searched(data["y"])
        with suppress(RuntimeError):  # It has run out of steps, and is judged where it began.
            return curve_fit(function, x, data["y"], first)[0]
        return first

    ours = thetahat(f"y ~ normal({text})", method="least_squares", start=start)
    peer = Contestant(fit, lambda found, data: normal_loglik(data["y"] - function(x, *found)))
    return Race(lambda rng: {"x": x, "y": rng.normal(function(x, **truth), sd)}, ours, peer, 1 + 300 // rows)


for n in (10_000, 100_000):
    case(f"decay, {n:,} rows, good start", "curve_fit", 2)(everyday_curve("decay", n, True))
for name in EVERYDAY:
    case(f"{name}, 30 rows, good start", "curve_fit", 2)(everyday_curve(name, 30, True))
    case(f"{name}, 30 rows, no start", "differential_evolution, then curve_fit", 2)(everyday_curve(name, 30, False))


def negative_binomial(n):
    def draw(rng):
        x, g = rng.normal(size=n), rng.integers(4, size=n)
        return {"x": x, "g": g, "y": rng.poisson(np.exp(1 + 0.5 * x + 0.3 * (g == 1)) * rng.gamma(2, 0.5, n))}

    def fit(data):
        import statsmodels.api as sm

        return sm.NegativeBinomial(data["y"], np.column_stack([data["x"], np.eye(4)[data["g"]]])).fit(disp=0)

    return Race(draw, thetahat("y ~ x + C(g)", family="negbinom"), Contestant(fit, lambda found, _: found.llf))


case("negative binomial GLM with a factor, 100,000 rows", "statsmodels", 2)(negative_binomial(100_000))
