"""Fit one sample, and say whether the draws are silently wrong."""

import signal
import time
import warnings
from contextlib import contextmanager

import arviz
import numpy as np

import thetahat as th
from calibration.kinds import sample
from thetahat.diagnostics import diagnose

VERDICTS = ("right", "silently wrong", "refused", "crashed", "timed out")
TAILS = (0.025, 0.975)
ERRORS, SDS = 4, 0.1  # A statistic is wrong if it is off by more than both.


def misses(draws, truth, mcse=None):
    """Return the error, in sds, of each statistic that is wrong. `draws` has the shape (chains, draws)."""
    found = {"mean": (draws.mean() - truth.mean, diagnose(draws).mcse_mean if mcse is None else mcse)}
    for p in TAILS:
        value = np.quantile(draws, p)
        if abs(error := value - truth.quantile(p)) <= SDS * truth.sd:
            continue
        # A few draws more or less carry a quantile across a gap, so there the mass below it is judged.
        if truth.has_gap(p) and abs(truth.cdf(value) - p) <= ERRORS * diagnose(1.0 * (draws <= value)).mcse_mean:
            continue
        found[f"{p:.1%}"] = error, arviz.mcse(draws, method="quantile", prob=p)
    return {
        label: float(error / truth.sd)
        for label, (error, noise) in found.items()
        if not abs(error) <= np.fmax(ERRORS * noise, SDS * truth.sd)
    }


class TimedOut(BaseException):
    """No `except Exception` in the fit may catch it."""


@contextmanager
def time_limit(seconds):
    """Stop after this much CPU time, as soon as compiled code returns. A limit needs Unix."""
    if not seconds:
        yield
        return

    def stop(*_):
        raise TimedOut

    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def run(problem, seed, limit=None):
    """Return the verdict on one default fit, with its message, sampler, worst miss and CPU seconds."""
    record, began = {"sampler": None, "worst": 0.0}, time.process_time()
    try:
        with warnings.catch_warnings(), time_limit(limit):
            warnings.simplefilter("error", RuntimeWarning)
            fit = th.fit(problem.data, problem.model, seed=seed, **problem.options)
    except TimedOut:
        record |= {"verdict": "timed out", "message": f"over {limit:g} s"}
    except th.Error as error:
        record |= {"verdict": "refused", "message": str(error)}
    except Exception as error:
        record |= {"verdict": "crashed", "message": f"{type(error).__name__}: {error}"}
    record["seconds"] = time.process_time() - began
    if "verdict" in record:
        return record
    wrong = {
        f"{name} {label}": error
        for name, truth in problem.truth.items()
        for label, error in misses(np.asarray(fit.draws[name]), truth, fit.diagnostics["mcse"].get(name)).items()
    }
    return record | {
        "verdict": "silently wrong" if wrong else "right",
        "message": ", ".join(f"{label} {error:+.2f} sd" for label, error in wrong.items()),
        "sampler": fit.diagnostics["sampler"],
        "worst": max(map(abs, wrong.values()), default=0.0),
    }


def judge(name, seed, runs=1, limit=None):
    """Return a record for each fit of this sample. Its `floor` says whether exact draws failed the same test."""
    problem, rng, records = sample(name, seed), np.random.default_rng([seed, *name.encode()]), []
    for fit_seed in range(seed, seed + 100_000 * runs, 100_000):
        floor = any(misses(truth.quantile(rng.random((4, 1000))), truth) for truth in problem.truth.values())
        labels = {"name": name, "seed": seed, "fit_seed": fit_seed, "floor": floor}
        records.append(labels | run(problem, fit_seed, limit))
    return records
