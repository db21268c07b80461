"""Fitting one distribution, against iminuit and scipy.stats."""

import itertools
import subprocess
import sys
import tempfile
import warnings

import numpy as np
from minuit import MINUIT, maximum
from racing import Contestant, Race, thetahat
from scipy import optimize, stats
from timing import case, milliseconds

import thetahat as th

warnings.simplefilter("ignore", RuntimeWarning)
LAWS = {
    "gev": (stats.genextreme(-0.1, 100, 30), {}),
    "student_t": (stats.t(4, 10, 3), {}),
    "weibull": (stats.weibull_min(1.7, scale=1000), {"floc": 0}),
    "gamma": (stats.gamma(3), {"floc": 0}),
}


def one_fit(family, n):
    """SciPy has the gamma in nearly closed form. For the others iminuit is the faster."""
    law, fixed = LAWS[family]
    peer = Contestant(lambda data: maximum(family, data["y"]), lambda found, _: found)
    if family == "gamma":
        peer = Contestant(lambda x: law.dist.fit(x["y"], **fixed), lambda at, x: law.dist.logpdf(x["y"], *at).sum())
    return Race(
        lambda rng: {"y": law.rvs(n, random_state=rng)}, thetahat(f"y ~ {family}"), peer, 1 + 20_000 // (n + 300)
    )


for family in LAWS:
    for n in (100, 1000, 100_000):
        case(f"mle {family}, n = {n:,}", "scipy.stats" if family == "gamma" else MINUIT, 2)(one_fit(family, n))


@case("mle weibull, n = 200, model text never seen before", "scipy.stats", 2)
def new_names():
    law, numbers = stats.weibull_min(1.7, scale=1000), itertools.count()
    samples = itertools.cycle(law.rvs((26, 200), random_state=200))

    def ours():
        column = f"life{next(numbers)}"
        th.fit({column: next(samples)}, f"{column} ~ weibull")

    return milliseconds(ours), milliseconds(lambda: law.dist.fit(next(samples), floc=0))


def censored_fit(family, n):
    law, fixed = LAWS[family]

    def draw(rng):
        life, seen_until = law.rvs((2, n), random_state=rng)
        return {"t": np.minimum(life, seen_until), "failed": life < seen_until}

    def fit(data):
        return law.dist(*law.dist.fit(stats.CensoredData.right_censored(data["t"], ~data["failed"]), **fixed))

    def loglik(found, data):
        return np.where(data["failed"], found.logpdf(data["t"]), found.logsf(data["t"])).sum()

    return Race(draw, thetahat(f"survival(t, failed) ~ {family}"), Contestant(fit, loglik))


for family in ("student_t", "gamma"):
    for n in (1000, 20_000):
        case(f"censored {family}, n = {n:,}", "scipy.stats", 2)(censored_fit(family, n))


@case("gamma by spacings, 1,000 resamples of 100", "a loop over scipy.stats.fit", 1)
def spacings():
    x, bounds = stats.gamma(3, scale=2).rvs(100, random_state=0), {"a": (0.1, 20), "scale": (0.1, 20)}
    ours = milliseconds(lambda: th.fit(x, "gamma", method="spacings").interval())
    return ours, 1000 * milliseconds(lambda: stats.fit(stats.gamma, x, bounds, method="mse", optimizer=local_search))


def local_search(objective, bounds, **_):
    """From the truth, which is far quicker than SciPy's default of differential evolution."""
    return optimize.minimize(objective, [3, 0, 2], bounds=bounds)


@case("Weibull bootstrap, 1,000 samples of 1,000", "an iminuit loop", 2)
def bootstrap():
    x, rng = stats.weibull_min(1.7, scale=1000).rvs(1000, random_state=0), np.random.default_rng(0)
    loop = milliseconds(lambda: [maximum("weibull", rng.choice(x, len(x))) for _ in range(50)]) * 20
    return milliseconds(lambda: th.fit(x, "weibull").interval(kind="bootstrap")), loop


RANKED = "np.random.default_rng(0).gamma(3, 2, 1000)"


def scipy_fits():
    """The time that SciPy takes to fit the families that rank fits, with no location where ours has none."""
    x, equivalents = np.random.default_rng(0).gamma(3, 2, 1000), []
    for fit in th.rank(x):
        try:
            frozen = fit.to_scipy()
        except th.Error:
            continue
        # A family that SciPy lacks comes as a generic class, whose slow fit would flatter us.
        if type(frozen.dist).__module__.startswith("scipy"):
            equivalents.append((frozen.dist, {} if "loc" in frozen.kwds else {"floc": 0}))
    return x, milliseconds(lambda: [law.fit(x, **fixed) for law, fixed in equivalents])


@case("rank 1,000 values, warm", "the same families in SciPy", 5)
def rank_warm():
    x, theirs = scipy_fits()
    return milliseconds(lambda: th.rank(x)), theirs


@case("rank 1,000 values, first call, empty cache", "the same families in SciPy", 1)
def rank_first():
    with tempfile.TemporaryDirectory() as cache:
        script = (
            f"import os; os.environ['THETAHAT_CACHE_DIR'] = {cache!r}; import time, numpy as np, thetahat as th;"
            f"rank, x = th.rank, {RANKED}; began = time.perf_counter(); rank(x); print(time.perf_counter() - began)"
        )
        return 1e3 * float(subprocess.check_output([sys.executable, "-c", script])), scipy_fits()[1]
