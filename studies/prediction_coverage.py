"""Coverage of 95% prediction intervals from point estimates, in small samples.

    python studies/prediction_coverage.py [--samples 200] [--seed 0]

Each interval is scored by the exact chance that the true distribution gives it.
"""

import argparse
from functools import partial

import numpy as np
from scipy import stats

import thetahat as th

# The rows, and the distribution at a value of the linear predictor.
REGRESSIONS = {
    "normal": (6, stats.norm),
    "weibull": (8, lambda eta: stats.weibull_min(1.5, scale=np.exp(eta))),
    "gamma": (8, lambda eta: stats.gamma(3, scale=np.exp(eta))),
    "gumbel": (8, stats.gumbel_r),
    "student_t": (20, partial(stats.t, 5)),
}
# Groups, rows in each, and the group sd. The residual sd is 1.
MIXED = [(6, 5, 0.1), (6, 5, 0.4), (6, 5, 3), (4, 6, 1), (20, 4, 0.3)]


def chance(truth, predicted):
    return np.diff(truth.cdf(predicted[["lower", "upper"]].to_numpy()[0]))[0]


def regression(family, rng):
    n, truth = REGRESSIONS[family]
    x = np.linspace(-1, 1, n)
    fit = th.fit({"x": x, "y": truth(x).rvs(random_state=rng)}, "y ~ x", family=family, method="mle")
    return [chance(truth(0.5), fit.predict({"x": 0.5}, "observation"))]


def mixed(groups, each, sd, method, rng):
    g, x = np.repeat(np.arange(groups), each), rng.normal(size=groups * each)
    y = rng.normal(x + sd * rng.normal(size=groups)[g])
    fit, new = th.fit({"g": g, "x": x, "y": y}, "y ~ x + (1 | g)", method=method), {"x": 1, "g": "new"}
    level, value = stats.norm(1, sd), stats.norm(1, np.hypot(sd, 1))
    return [chance(level, fit.predict(new)), chance(value, fit.predict(new, "observation"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = {name: partial(regression, name) for name in REGRESSIONS}
    cases |= {f"{x} {m}, level and value": partial(mixed, *x, m) for x in MIXED for m in ("mle", "reml")}
    for i, (name, case) in enumerate(cases.items()):
        found = []
        for sample in range(options.samples):
            try:
                found.append(case(np.random.default_rng([options.seed, i, sample])))
            except th.FitError:
                print(f"{name}: sample {sample} has no fit")
        errors = np.std(found, 0) / np.sqrt(len(found))
        print(f"{name}: {np.mean(found, 0).round(3)} ± {errors.round(3)}", flush=True)


if __name__ == "__main__":
    main()
