"""How often is the default sampler silently wrong?   python studies/calibration.py [--repeats 40]

A run is silently wrong if it returns, yet a mean or a 2.5% or 97.5% quantile is off by more than 4 Monte Carlo
standard errors and 0.1 sd. Truth comes from quadrature. Exact draws from the same grid, put to the same test, give the
floor. Then simulation-based calibration: over data drawn from the prior, the true value's rank must be uniform.
"""

import argparse
import sys
from collections import Counter

import arviz
import numpy as np
from awkward import KINDS, prior_law
from scipy import stats

import thetahat as th
from thetahat.diagnostics import diagnose

CELLS = {1: 40_000, 2: 600, 3: 110}
TAILS = (0.025, 0.975)


def marginals(kind, data):
    """Each parameter's cell edges and masses. The grid begins at the prior's quantiles and moves to the mass."""
    laws = [prior_law(text) for text in kind.priors.values()]
    cells = CELLS[len(laws)]
    scores = [np.linspace(-7, 7, cells + 1)] * len(laws)

    def value(law, z):
        return np.where(z < 0, law.ppf(stats.norm.cdf(z)), law.isf(stats.norm.sf(z)))

    for _ in range(4):
        middles = [(z[1:] + z[:-1]) / 2 for z in scores]
        grid = np.meshgrid(*map(value, laws, middles), indexing="ij", sparse=True)
        log_mass = sum(np.ix_(*(np.log(np.diff(z)) - m**2 / 2 for z, m in zip(scores, middles, strict=True))))
        with np.errstate(all="ignore"):
            for row in zip(*data.values(), strict=True):
                log_mass = log_mass + kind.row(dict(zip(data, row, strict=True)), *grid)
        log_mass = np.fmax(log_mass, -np.inf)
        mass = np.exp(log_mass - log_mass.max())
        masses = [mass.sum(tuple(j for j in range(len(laws)) if j != i)) / mass.sum() for i in range(len(laws))]
        found = [(value(law, z), m) for law, z, m in zip(laws, scores, masses, strict=True)]
        scores = [regrid(z, m) for z, m in zip(scores, masses, strict=True)]
    return found


def regrid(edges, mass):
    """Cells that are narrow where the mass is, and still cover the tails."""
    width = np.diff(edges)
    share = np.convolve(mass / width, np.ones(3), "same") ** 0.4 * width
    share = np.append(0, np.cumsum(share / share.sum() + 0.03 * width / width.sum()))
    return np.interp(np.linspace(0, share[-1], len(edges)), share, edges)


def quantile(edges, mass, p):
    return np.interp(p, np.append(0, mass.cumsum()), edges)


def worst_miss(draws, edges, mass):
    """The largest error, in sds, among the statistics that are off by more than both limits; else 0."""
    middle = (edges[1:] + edges[:-1]) / 2
    mean = mass @ middle
    sd, found = np.sqrt(mass @ (middle - mean) ** 2), diagnose(draws)
    errors = [(found.mean - mean, found.mcse_mean)]
    for p in TAILS:
        errors.append((np.quantile(draws, p) - quantile(edges, mass, p), arviz.mcse(draws, method="quantile", prob=p)))
    return max(abs(error) / sd if abs(error) > max(4 * mcse, 0.1 * sd) else 0 for error, mcse in errors)


def against_quadrature(kinds, repeats, runs, seed):
    totals = Counter()
    print(f"{'kind':28} runs wrong exact gave-up worst/sd  samplers")
    for kind in kinds:
        rng, count, used, worst = np.random.default_rng([seed, KINDS.index(kind)]), Counter(), Counter(), 0
        for _ in range(repeats):
            data = kind.data(rng)
            truth = dict(zip(kind.priors, marginals(kind, data), strict=True))
            for _ in range(runs):
                count["runs"] += 1
                count["exact"] += any(worst_miss(quantile(*m, rng.random((4, 1000))), *m) for m in truth.values())
                try:
                    fit = th.fit(data, kind.model, priors=kind.priors, seed=int(rng.integers(2**31)))
                except th.FitError:
                    count["gave up"] += 1
                    continue
                miss = max(worst_miss(fit.draws[name], *m) for name, m in truth.items())
                count["wrong"] += miss > 0
                used[fit.diagnostics["sampler"]] += 1
                worst = max(worst, miss)
        figures = f"{count['runs']:4} {count['wrong']:5} {count['exact']:5} {count['gave up']:7} {worst:8.2f}"
        print(f"{kind.name:28} {figures}  {dict(used)}", flush=True)
        totals += count + used
    share = {key: 100 * totals[key] / totals["runs"] for key in ("wrong", "exact", "gave up", "independence")}
    print(f"{totals['runs']} runs: " + ", ".join(f"{key} {value:.2f}%" for key, value in share.items()))
    return share["wrong"] <= share["exact"] + 0.5 and share["gave up"] < 2


GROUPS = np.repeat(np.arange(6), [1, 2, 3, 5, 8, 13])
SIMULATED = {
    "gamma": ("y ~ gamma(k, s)", {"k": "lognormal(0.5, 0.5)", "s": "lognormal(0, 1)"}, {"x": np.zeros(6)}),
    "GEV": (
        "y ~ gev(m, s, k)",
        {"m": "normal(0, 3)", "s": "lognormal(0, 1)", "k": "normal(0, 0.2)"},
        {"x": np.zeros(20)},
    ),
    "logistic": (
        "y ~ bernoulli(logistic(a + b*x))",
        {"a": "normal(0, 1)", "b": "normal(0, 3)"},
        {"x": np.linspace(-1, 1, 25)},
    ),
    "groups": (
        "y ~ normal(u[g], s); u[g] ~ normal(m, t)",
        {"m": "normal(0, 2)", "t": "halfnormal(1)", "s": "lognormal(0, 0.5)"},
        {"g": GROUPS},
    ),
}


def simulation_based(repeats, seed):
    p_values = []
    for label, (model, priors, covariates) in SIMULATED.items():
        rng, ranks, gave_up = np.random.default_rng([seed, len(label)]), [], 0
        for _ in range(repeats):
            truth = {name: prior_law(text).rvs(random_state=rng) for name, text in priors.items()}
            data = th.simulate(model, truth, data=covariates, seed=int(rng.integers(2**31)))
            try:
                draws = th.fit(data, model, priors=priors, seed=int(rng.integers(2**31))).draws
            except th.FitError:
                gave_up += 1
                continue
            ranks.append([np.mean(draws[name] < value) for name, value in truth.items()])
        found = [stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)]
        print(f"ranks, {label:9} gave up {gave_up}; uniformity p = {', '.join(f'{p:.2f}' for p in found)}", flush=True)
        p_values += found
    return min(p_values) > 0.01 / len(p_values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20, help="data sets of each kind")
    parser.add_argument("--runs", type=int, default=5, help="seeds on each data set")
    parser.add_argument("--simulations", type=int, default=400, help="data sets for each model's ranks")
    parser.add_argument("--only", default="", help="the kinds whose name holds this text")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    passed = against_quadrature([k for k in KINDS if given.only in k.name], given.repeats, given.runs, given.seed)
    sys.exit(not ((not given.simulations or simulation_based(given.simulations, given.seed)) and passed))
