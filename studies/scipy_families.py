"""Fit each of SciPy's continuous families to its own sample, and compare the log-likelihood with SciPy's own fit.

    python studies/scipy_families.py [--seed 0] [--n 200] [names ...]

A family is left out if SciPy's own fit takes over five seconds. The time limits need a POSIX system.
"""

import argparse
import signal
import time
import warnings
from collections import Counter

import numpy as np
from scipy import stats
from scipy.stats._distr_params import distcont

import thetahat as th


class OutOfTime(BaseException):
    pass


def within(seconds, work):
    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    began = time.perf_counter()
    try:
        return work(), time.perf_counter() - began
    finally:
        signal.alarm(0)


def compare(family, shapes, seed, n):
    """Return the verdict and a line about it."""
    try:
        x = within(5, lambda: family(*shapes, loc=3, scale=2).rvs(n, random_state=seed))[0]
        theirs, their_time = within(5, lambda: family.fit(x))
    except (OutOfTime, Exception):
        return "left out", ""
    try:
        fit, our_time = within(60, lambda: th.fit(x, family))
    except OutOfTime:
        return "too slow", ""
    except th.Error as error:
        return "refused", f"{error!s:.150}; SciPy has {np.round(theirs, 3)}"
    gain = fit.loglik - family.logpdf(x, *theirs).sum()
    verdict = "lower" if gain < -1e-3 else "higher" if gain > 0.01 else "equal"
    line = f"{fit.status:8} {gain:+9.3f} {our_time:6.2f} s, SciPy {their_time:5.2f} s"
    return verdict, line + (
        f" {np.round([*fit.params.values()], 3)} {np.round(theirs, 3)}" if verdict == "lower" else ""
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--n", type=int, default=200)
    given, verdicts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for name, shapes in dict(reversed(distcont)).items():
        if not given.names or name in given.names:
            verdict, line = compare(getattr(stats, name), shapes, given.seed, given.n)
            verdicts[verdict] += 1
            print(f"{name:20} {verdict:8} {line}", flush=True)
    print(dict(verdicts))
