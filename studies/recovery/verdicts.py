"""Fit one sample, and judge the fit against its reference."""

import time
import warnings
import zlib
from dataclasses import dataclass

import numpy as np

import thetahat as th
from recovery.problem import sample
from recovery.reference import at_estimate, climb, likelihood

RIGHT = ("right", "no estimate")
VERDICTS = (*RIGHT, "silently wrong", "refused", "crash")


@dataclass(frozen=True)
class Attempt:
    """One call of `th.fit`. The status is the fit's own, or "refused" or "crash"."""

    status: str
    message: str
    seconds: float
    fit: th.Fit | None

    @property
    def loglik(self):
        return -np.inf if self.fit is None else float(self.fit.loglik)


def attempt(problem, start=None):
    began, fit = time.process_time(), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = th.fit(problem.data, problem.model, method="mle", start=start, **problem.options)
            status, message = fit.status, " ".join(fit.notes)
        except th.Error as error:
            status, message = "refused", f"{type(error).__name__}: {error}"
        except Exception as error:
            status, message = "crash", f"{type(error).__name__}: {error}"
    for each in caught:
        if issubclass(each.category, RuntimeWarning) and status != "crash":
            status, message = "crash", f"RuntimeWarning: {each.message} ({each.filename}:{each.lineno})"
    return Attempt(status, message, time.process_time() - began, fit)


def fingerprint(problem):
    """Return a checksum that changes with the problem, so that an edited model does not meet an old reference."""
    columns = {name: np.asarray(column).tolist() for name, column in problem.data.items()}
    return zlib.crc32(repr((problem.model, problem.options, columns)).encode())


def new_reference(problem, started):
    """Return the log-likelihood at the truth and the best from there, given the fit that started at the truth."""
    with np.errstate(all="ignore"):
        density, truth, tolerance = likelihood(problem, started.fit)
        at_truth = float(np.fmax(density(truth[None])[0], -np.inf))
        climbed = climb(density, truth) if np.isfinite(at_truth) else -np.inf
    return {"truth": at_truth, "best": max(at_truth, climbed, started.loglik), "tolerance": tolerance}


def fault_of(started, reference):
    """Say what is wrong with the fit that started at the truth, if anything."""
    if started.status == "crash":
        return f"crash, {started.message}"
    if started.fit is not None and (below := reference["truth"] - started.loglik) > reference["tolerance"]:
        return f"{below:.3g} below the truth, {started.status}"
    return ""


def judge(name, seed, known=None, restart=False):
    """Return the record of one sample. With a `known` reference, only a refusal or `restart` fits from the truth."""
    problem = sample(name, seed)
    default, mark = attempt(problem), fingerprint(problem)
    reference = known if known and known["fingerprint"] == mark else None
    started = attempt(problem, problem.truth) if not reference or restart or default.status == "refused" else None
    reference = reference or {**new_reference(problem, started), "fingerprint": mark}
    best = max(reference["best"], default.loglik, started.loglik if started else -np.inf)
    # A fit could report one point and the height of another.
    shortfall = (
        None if default.fit is None else best - float(np.fmin(default.loglik, at_estimate(problem, default.fit)))
    )
    if default.status == "refused":
        verdict = "no estimate" if started.status == "refused" else "refused"
    elif default.status == "crash":
        verdict = "crash"
    else:
        # A sampled log-likelihood has the Monte Carlo error that it states.
        tolerance = reference["tolerance"] + 3 * default.fit.diagnostics.get("loglik_error", 0)
        verdict = "right" if shortfall <= tolerance else "silently wrong"
    return {
        "name": name,
        "seed": seed,
        "verdict": verdict,
        "shortfall": shortfall,
        "status": default.status,
        "message": default.message,
        "seconds": default.seconds,
        "parameters": len(problem.truth),
        "started": None if started is None else fault_of(started, reference),
        "reference": {**reference, "best": best},
    }
