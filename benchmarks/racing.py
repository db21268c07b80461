"""Race a point estimate against a peer's: on the same fresh data, in turns, with the answers compared."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from timing import MissingPeer, Settings, first_call

import thetahat as th

# A race starts no further round after so many seconds.
_BUDGET = 4


@dataclass(frozen=True)
class Contestant:
    """`fit(data)` is timed. `answer(result, data)` is not, and gives a log-likelihood for each series, or estimates."""

    fit: Callable
    answer: Callable

    def __call__(self, samples):
        """Return the processor seconds of one fit, and the answer for each sample."""
        began = time.process_time()
        results = [self.fit(data) for data in samples]
        seconds = (time.process_time() - began) / len(samples)
        return seconds, [self.answer(result, data) for result, data in zip(results, samples, strict=True)]


def thetahat(model, answer=None, **options):
    """Return the default call, with its checks and standard errors. A refusal is timed too, and has no answer."""

    def fit(data):
        try:
            return th.fit(data, model, threads=1, **options)
        except th.Error:
            return None

    def loglik(result):
        return result.table["loglik"].to_numpy() if "by" in options else result.loglik

    return Contestant(fit, lambda result, _: np.nan if result is None else (answer or loglik)(result))


def fastest(*peers):
    """Return the contestant that runs all these, and counts the quickest."""
    return lambda samples: min((peer(samples) for peer in peers), key=lambda each: each[0])


@cache
def _r_session():
    if not (program := shutil.which(os.environ.get("RSCRIPT", "Rscript"))):
        raise MissingPeer("R")
    command = [program, Path(__file__).with_name("peers.R")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def in_r(name):
    """Return the contestant of this name in peers.R. It times itself, so the transfer of the data is not counted."""

    def run(samples):
        session, names = _r_session(), list(samples[0])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "samples"
            np.array([[data[key] for key in names] for data in samples], float).tofile(path)
            print(name, path, len(samples), *names, sep="\t", file=session.stdin, flush=True)
            kind, text = session.stdout.readline().split(maxsplit=1)
        if kind == "needs":
            raise MissingPeer(f"R's {text.strip()}")
        seconds, *answers = json.loads(text)
        return seconds, answers

    return run


@dataclass(frozen=True)
class Race:
    """Each round draws `samples` data sets by `draw(rng)`. Answers agree if they are within `tolerance`.

    The default is a difference of log-likelihoods that moves an estimate by a seventh of its standard error.
    """

    draw: Callable
    ours: Contestant
    theirs: Callable
    samples: int = 1
    tolerance: float = 0.01
    compares_loglik: bool = True

    def __call__(self):
        """Return the median milliseconds of our fit and the peer's, and a remark if their answers differ."""
        warm_up = [self.draw(np.random.default_rng(0))]
        self.theirs(warm_up)
        first_call(lambda: self.ours.fit(*warm_up))
        seconds, gaps, began = [], [], time.perf_counter()
        for seed in range(1, Settings.repeats + 1):
            rng = np.random.default_rng(seed)
            samples = [self.draw(rng) for _ in range(self.samples)]
            (own, found), (other, expected) = self.ours(samples), self.theirs(samples)
            seconds.append((own, other))
            gaps += [np.ravel(a) - np.ravel(b) for a, b in zip(found, expected, strict=True)]
            if time.perf_counter() - began > _BUDGET:
                break
        return *(1e3 * np.median(seconds, axis=0)), self._disagreements(np.concatenate(gaps))

    def _disagreements(self, gaps):
        faults = {"no answer": np.isnan(gaps)}
        if self.compares_loglik:
            faults |= {"thetahat lower": gaps < -self.tolerance, "the peer lower": gaps > self.tolerance}
        else:
            faults |= {"estimates differ": np.abs(gaps) > self.tolerance}
        return "; ".join(f"{name} in {bad.sum():,} of {len(gaps):,}" for name, bad in faults.items() if bad.any())


def normal_loglik(residuals):
    """Return the log-likelihood at the best sd, for each series along the last axis."""
    return -residuals.shape[-1] / 2 * np.log(2 * np.pi * np.e * np.square(residuals).mean(-1))
