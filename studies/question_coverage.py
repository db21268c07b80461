"""How often averaged, clustered, weighted and one-sided 95% intervals hold the truth.

    python studies/question_coverage.py [--repeats 1000] [--seed 0]

Samples and true values come from NumPy and SciPy.
"""

import argparse

import numpy as np
from scipy import special, stats

import thetahat as th
from thetahat.progress import task

CANDIDATES = ["gamma", "lognormal", "weibull"]


def averaged(rng):
    """The 0.99 quantile of 50 values, from one of the candidates at random."""
    law = [stats.gamma(4), stats.lognorm(0.5), stats.weibull_min(2)][rng.integers(3)]
    ranking = th.rank(law.rvs(50, random_state=rng), CANDIDATES)
    return law.ppf(0.99), {"averaged": ranking.average().quantile(0.99), "best alone": ranking.best.quantile(0.99)}


def clustered(rng):
    """A slope, where 30 clusters of 10 rows share half the variance of both the covariate and the error."""
    firm = np.arange(30).repeat(10)
    x, error = rng.normal(size=(2, 30))[:, firm] + rng.normal(size=(2, 300))
    fit = th.fit({"x": x, "y": x + error, "firm": firm}, "y ~ x", method="least_squares")
    tables = {"clustered": fit.summary(cluster="firm"), "plain": fit.summary()}
    return 1, {name: table.loc["coef[x]"] for name, table in tables.items()}


def weighted(rng):
    """A logistic intercept, where half the zeros and all the ones of 600 units are sampled."""
    x = rng.normal(size=600)
    y = rng.random(600) < special.expit(x - 1)
    kept = y | (rng.random(600) < 0.5)
    fit = th.fit({"x": x[kept], "y": y[kept], "w": 2.0 - y[kept]}, "y ~ x", family="bernoulli", weights="w")
    return -1, {"weighted": fit.interval("coef[Intercept]")}


def one_sided(rng):
    """The life by which a tenth fail, from 60 Weibull lives of which a third are censored."""
    t = rng.weibull(2, 60)
    fit = th.fit({"t": t.clip(max=1.05), "failed": t < 1.05}, "survival(t, failed) ~ weibull")
    return stats.weibull_min(2).ppf(0.1), {side: fit.quantile(0.1, side=side) for side in ("lower", "upper")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(f"Each share has a standard error of {100 * np.sqrt(0.95 * 0.05 / options.repeats):.1f} points")
    for number, study in enumerate((averaged, clustered, weighted, one_sided)):
        rng, held = np.random.default_rng([options.seed, number]), []
        with task(study.__name__, options.repeats) as advance:
            for _ in range(options.repeats):
                truth, intervals = study(rng)
                held.append([each.lower <= truth <= each.upper for each in intervals.values()])
                advance(1)
        shares = zip(intervals, np.mean(held, 0), strict=True)
        print(f"{study.__name__:10}", "  ".join(f"{name} {100 * share:.1f}" for name, share in shares), flush=True)


if __name__ == "__main__":
    main()
