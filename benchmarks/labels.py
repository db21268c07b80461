"""Ordinal and categorical regression, and a hidden Markov model: races against the fastest tools.

scikit-learn and hmmlearn give no standard errors, and hmmlearn makes one descent from a start that suits the data.
"""

import numpy as np
from racing import Contestant, Race, in_r, thetahat


def predictors(rng, rows, width):
    design = rng.normal(size=(width, rows))
    return design, {f"x{k}": each for k, each in enumerate(design, 1)}


def ratings(rng, rows=100_000):
    design, columns = predictors(rng, rows, 10)
    return {"y": np.digitize(rng.logistic(rng.normal(0, 0.3, 10) @ design), [-2, -0.5, 0.5, 2]), **columns}


def choices(rng, rows=100_000):
    design, columns = predictors(rng, rows, 20)
    return {"y": rng.gumbel(rng.normal(0, 0.25, (5, 20)) @ design).argmax(0), **columns}


def regimes(rng, rows=100_000):
    state = rng.choice(3, rows, p=[0.95, 0.03, 0.02]).cumsum() % 3
    return {"y": rng.normal(np.array([-2, 0, 3])[state], np.array([0.8, 1, 1.5])[state])}


def classifier():
    def fit(data):
        from sklearn.linear_model import LogisticRegression

        design = np.column_stack([x for name, x in data.items() if name != "y"])
        return LogisticRegression(C=np.inf, tol=1e-5).fit(design, data["y"]), design

    def loglik(found, data):
        return found[0].predict_log_proba(found[1])[np.arange(len(data["y"])), data["y"]].sum()

    return Contestant(fit, loglik)


def hidden_markov():
    def fit(data):
        from hmmlearn.hmm import GaussianHMM

        y = data["y"][:, None]
        model = GaussianHMM(3, n_iter=500, tol=1e-3, params="tmc", init_params="", implementation="scaling")
        model.startprob_, model.transmat_ = np.full(3, 1 / 3), 0.1 + 0.7 * np.eye(3)
        model.means_, model.covars_ = np.quantile(y, [1 / 6, 1 / 2, 5 / 6], axis=0), np.full((3, 1), y.var() / 3)
        return model.fit(y)

    return Contestant(fit, lambda model, data: model.score(data["y"][:, None]))


RACES = [
    (
        "ordinal, 5 classes, 100,000 × 10",
        "R's clm",
        10,
        Race(ratings, thetahat("y ~ .", family="ordinal"), in_r("clm")),
    ),
    (
        "categorical, 5 classes, 100,000 × 20",
        "scikit-learn, L-BFGS",
        2,
        Race(choices, thetahat("y ~ .", family="categorical"), classifier()),
    ),
    (
        "hidden Markov, 3 states, 100,000 rows",
        "hmmlearn",
        2,
        Race(regimes, thetahat("y ~ hmm(normal, k=3)"), hidden_markov()),
    ),
]
