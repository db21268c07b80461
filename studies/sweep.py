"""Fit every family at many sizes and in many units, and hold each fit to a careful multi-start.

    python studies/sweep.py [--seed 0] [--sizes 20 100 1000 10000] [--repeats 1] [--scheme plain] [FAMILY ...]

The reference search is SciPy's Nelder-Mead, restarted, from the true parameters and from points around them. It shares
the log-density with the fit, which the family tests hold to SciPy and mpmath, and nothing else. A fit is `short` if it
lies more than 1e-4 below a maximum that this search found, and a refusal is `wrong` if it found any maximum.
"""

import argparse
import itertools
import sys
import time
import zlib
from collections import Counter

import numpy as np
from scipy.optimize import minimize

import thetahat as th
from thetahat.algebra.expr import SYMBOL
from thetahat.api.request import Request
from thetahat.estimators.methods.mle import MLE
from thetahat.estimators.strategies import SEARCH
from thetahat.families import FAMILIES, numeric

TOLERANCE = 1e-4
UNITS = (1e-9, 1e-3, 1.0, 1e4, 1e9)
TRUTHS = {
    "normal": [(3, 2), (1e5, 1)],
    "lognormal": [(1, 0.6), (0, 3)],
    "student_t": [(7, 3, 2), (0.7, -1, 0.5), (50, 100, 1)],
    "cauchy": [(3, 2)],
    "logistic": [(3, 2)],
    "laplace": [(3, 2)],
    "halfnormal": [(2,)],
    "halfcauchy": [(2,)],
    "half_student_t": [(6, 2), (1, 2)],
    "skew_normal": [(3, 2, 4), (3, 2, -1.5), (3, 2, 0)],
    "johnson_su": [(-0.8, 1.7, 3, 2), (0.3, 0.7, 0, 1)],
    "birnbaum_saunders": [(0.6, 3), (3, 1)],
    "inverse_gaussian": [(3, 5), (3, 0.1)],
    "gamma": [(3.5, 2), (0.1, 2), (4000, 0.1)],
    "invgamma": [(5.5, 2), (0.4, 1)],
    "chi2": [(4.5,), (0.6,)],
    "exponential": [(2.5,)],
    "nakagami": [(1.8, 3)],
    "rayleigh": [(2,)],
    "weibull": [(1.7, 3), (0.3, 3), (60, 3)],
    "frechet": [(4.5, 3), (0.6, 1)],
    "loglogistic": [(4.5, 3), (0.6, 1)],
    "gompertz": [(0.4, 3), (0.001, 10), (10, 10)],
    "weibull3": [(2.4, 3, 10), (1.3, 3, 10), (8, 3, -5)],
    "lognormal3": [(1, 0.5, 10), (1, 1.5, 10), (1, 0.1, 0)],
    "pearson3": [(3, 2, 0.9), (3, 2, -1.6), (3, 2, 0)],
    "gengamma": [(1, 0.4, 0.7), (1, 0.2, -0.6), (1, 1, 2.5)],
    "gumbel": [(3, 2)],
    "gumbel_min": [(3, 2)],
    "gev": [(3, 2, 0.2), (3, 2, -0.4), (300, 2, 0), (3, 2, 1.3)],
    "genlogistic": [(3, 2, 0.15), (3, 2, -0.5)],
    "genpareto": [(2, 0.2), (2, -0.4), (2, 1.3)],
    "pareto": [(4.5, 2), (0.5, 2)],
    "lomax": [(4.5, 2), (0.7, 2), (40, 2)],
    "burr": [(2.5, 3, 2), (0.4, 6, 2)],
    "uniform": [(2, 7)],
    "beta": [(2.5, 4), (0.3, 0.5), (300, 2)],
    "loguniform": [(2, 70)],
    "von_mises": [(0, 2.5), (3.1, 1.2), (-1, 300), (1, 0.1)],
    "poisson": [(3.7,), (25000,), (0.05,)],
    "bernoulli": [(0.3,), (0.02,)],
    "geometric": [(0.2,), (0.97,)],
    "negbinom": [(6, 1.7), (6, 100), (500, 0.2)],
    "binomial": [(14, 0.35)],
    "beta_binomial": [(14, 2.5, 1.4), (14, 40, 60)],
}

# With --wrong-family, each continuous family meets these samples instead of its own, as it does in a ranking.
STRANGERS = {
    "normal": lambda rng, n: rng.normal(50, 5, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "exponential": lambda rng, n: rng.exponential(3, n),
    "uniform": lambda rng, n: rng.uniform(1, 2, n),
    "left-skewed": lambda rng, n: 30 - rng.gamma(3, 1, n),
    "rounded": lambda rng, n: np.ceil(rng.gamma(4, 2, n)),
    "losses over a floor": lambda rng, n: (1 + rng.pareto(1.3, n)).round(2),
    "two clusters": lambda rng, n: rng.normal(10, 1, n) + 8 * (rng.random(n) < 0.3),
}

SCHEMES = ("plain", "censored", "binned", "truncated", "entry")


def observed(scheme, x, text, rng):
    """The columns and the model under a way of sampling, and how many rows contribute a density."""
    if scheme == "censored":
        ends = rng.choice(np.quantile(x, [0.4, 0.7, 0.95]), len(x))
        return {"x": np.minimum(x, ends), "end": ends}, f"survival(x, x < end) ~ {text}", (x < ends).sum()
    if scheme == "binned":
        edges = np.r_[np.nan, np.quantile(x, [0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95]), np.nan]
        cells = np.searchsorted(edges[1:-1], x)
        return {"left": edges[cells], "right": edges[cells + 1]}, f"between(left, right) ~ {text}", 0
    if scheme == "plain":
        return {"x": x}, f"x ~ {text}", len(x)
    entry = rng.choice(np.quantile(x, [0.25] if scheme == "truncated" else [0.01, 0.2, 0.5]), len(x))
    return {"x": x[x > entry], "entry": entry[x > entry]}, f"x ~ truncated({text}, lower=entry)", (x > entry).sum()


def has_units(family):
    return any(argument.role in ("location", "scale") for argument in family.arguments)


def model_text(family, truth):
    known = [f"{a.name}={value}" for a, value in zip(family.arguments, truth, strict=True) if a.role == "known"]
    return f"{family.name}({', '.join(known)})" if known else family.name


def is_maximum(loss, point, axes):
    """Whether the loss is a smooth bowl there, by second differences over a hundredth of its width."""
    for _ in range(4):
        steps = 0.01 * axes.T
        hessian = np.array(
            [
                [loss(point + a + b) + loss(point - a - b) - loss(point + a - b) - loss(point - a + b) for a in steps]
                for b in steps
            ]
        )
        if not np.isfinite(hessian).all():
            axes = axes / 10
            continue
        bends, rotation = np.linalg.eigh(hessian / 4e-4)
        if bends[0] > 0.5 and bends[-1] < 2:
            return all(loss(point + step) > loss(point) < loss(point - step) for step in steps)
        axes = axes @ rotation / np.sqrt(np.clip(bends, 1e-3, None))
    return False


def reference_search(x, text, truth, rng, starts):
    """The value and the kind of end that each careful search reaches."""
    request = Request.of(text, {"backend": "numpy"})
    model = request.bind(x)
    slots = zip(model.spec.observations[0].law.slots(), truth, strict=False)
    start = {model.spec.name_of(expr): value for (_, expr), value in slots if expr.op is SYMBOL}
    target = MLE.target(model, Request.of(text, {"backend": "numpy", "start": start}).options, SEARCH)
    axes, size = np.diag(target.proposer.spread[0]), target.dimension

    def loss(point):
        return -target.log_density(point[None, None])[0, 0]

    ends = []
    for k in range(starts):
        point = target.proposer.starts[0, 0] + 3 * k * axes @ rng.standard_normal(size)
        if not np.isfinite(loss(point)):
            continue
        for _ in range(2):
            simplex = np.vstack([point, point + axes])
            options = {"initial_simplex": simplex, "xatol": np.inf, "fatol": 1e-8, "maxfev": 250 * size}
            point = minimize(loss, point, method="Nelder-Mead", options=options).x
        ends.append((-loss(point), is_maximum(loss, point, axes)))
    return ends


def judge(family, source, n, unit, rng, starts, scheme):
    """The verdict on one sample. The reference works in the original units, and the fit in the new ones."""
    if source in STRANGERS:
        x, text, truth = STRANGERS[source](rng, n), family.name, ()
    else:
        x, text, truth = numeric.draw(family(*source), rng, (n,), {}), model_text(family, source), source
    columns, text, densities = observed(scheme, x, text, rng)
    with np.errstate(all="ignore"):
        ends = reference_search(columns, text, truth, rng, starts)
    peak = max((value for value, proper in ends if proper), default=-np.inf)
    began = time.process_time()
    try:
        fit = th.fit({name: column * unit for name, column in columns.items()}, text)
    except th.Error as error:
        return "wrong refusal" if peak > -np.inf else "refused", str(error), time.process_time() - began
    seconds, loglik = time.process_time() - began, fit.loglik + densities * np.log(unit)
    # Where an end of the support moves, a search may run up a spike that is no estimate.
    spiky = any(end.varying for end in fit.solution.model.spec.observations[0].law.support())
    best = peak if spiky and not family.includes_ends[0] else max((value for value, _ in ends), default=-np.inf)
    if best - loglik > TOLERANCE and not any("spike" in note for note in fit.notes if peak - loglik <= TOLERANCE):
        return "short", f"{best - loglik:.3g} below; {fit.status} {fit.params} {fit.notes}", seconds
    return fit.status, " ".join(fit.notes), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("families", nargs="*", default=list(TRUTHS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 100, 1000, 10_000])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--wrong-family", action="store_true")
    parser.add_argument("--scheme", choices=SCHEMES, default="plain", help="the others leave out the discrete families")
    parser.add_argument("--verbose", action="store_true", help="also list refusals, limits and slow fits")
    arguments, verdicts = parser.parse_args(), Counter()
    for name in arguments.families:
        family = FAMILIES[name]
        if family.discrete and arguments.scheme != "plain":
            continue
        sources = list(STRANGERS) * has_units(family) if arguments.wrong_family else TRUTHS[name]
        for truth, n, repeat in itertools.product(sources, arguments.sizes, range(arguments.repeats)):
            rng = np.random.default_rng([arguments.seed, zlib.crc32(f"{name}{truth}".encode()), n, repeat])
            unit = rng.choice(UNITS) if has_units(family) else 1.0
            verdict, detail, seconds = judge(family, truth, n, unit, rng, arguments.starts, arguments.scheme)
            verdicts[verdict] += 1
            if verdict in ("short", "wrong refusal") or (arguments.verbose and (detail or seconds > 0.2)):
                print(f"{verdict}: {name} {truth} n={n} #{repeat} unit={unit:g} {seconds:.3f}s {detail}", flush=True)
    print(f"{verdicts.total()} fits:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return bool(verdicts["short"] or verdicts["wrong refusal"])


if __name__ == "__main__":
    sys.exit(main())
