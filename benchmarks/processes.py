"""Whole processes, from the shell. The compile cache is empty unless a case says otherwise."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import case, milliseconds
from workloads import workload

import thetahat as th

IMPORTS = "import scipy.stats, pandas"


def process(*arguments):
    def run():
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"THETAHAT_CACHE_DIR": cache}
            subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)

    return milliseconds(run, 4)


def command(baseline, name, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(workload("B1")[0]).to_csv(path := Path(folder, "sample.csv"), index=False)
        words = [word.format(folder) for word in arguments]
        return process("-m", "thetahat", name, path, *words), process("-c", baseline)


for goal, *words in (
    (1, "fit", "gev", "--return-level", "100"),
    (1 / 1.5, "compare", "invgamma"),
    (1 / 1.5, "rank"),
):
    case(f"thetahat {words[0]}, 1,000 values", IMPORTS, goal)(partial(command, IMPORTS, *words))
case("thetahat fit --report", f"{IMPORTS}, matplotlib.pyplot", 1 / 1.5)(
    partial(command, f"{IMPORTS}, matplotlib.pyplot", "fit", "gev", "--report", "{}/fit.html")
)


def kind_of_model(name, size, *options):
    """With its code in the cache, a command should cost little more than its imports and the call that it makes."""
    data, model = workload(name, **size)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(data).to_csv(path := Path(folder, "data.csv"), index=False)
        words = [sys.executable, "-m", "thetahat", "fit", path, model, *options]
        return milliseconds(lambda: subprocess.run(words, check=True, capture_output=True), 2), process("-c", IMPORTS)


for title, *job in [
    ("a posterior, 100 values", "B3", {}),
    ("a mixed model by mle, 5,000 rows", "mixed linear", {}, "--method", "mle"),
    ("a mixed model by mle, 500,000 rows", "mixed linear", {"n": 500_000}, "--method", "mle"),
    ("an ODE's posterior", "B7", {}),
    ("a local level by mle, 200 points", "local level", {}, "--method", "mle"),
    ("a hidden Markov model by mle, 1,000 rows", "hidden Markov", {}, "--method", "mle"),
    ("an ordinal mixed posterior, 2,000 rows", "ordinal mixed", {}),
]:
    case(f"thetahat fit, cached: {title}", IMPORTS, 0.5)(partial(kind_of_model, *job))


@case("thetahat --help", IMPORTS, 5)
def help_text():
    return process("-m", "thetahat", "--help"), process("-c", IMPORTS)


def large_file(model):
    import pyarrow
    from pyarrow import csv

    rng, rows = np.random.default_rng(0), 10**7
    columns = {"y": rng.gamma(3, 2, rows).round(6)}
    if "site" in model:
        columns["site"] = pyarrow.array([f"site{i}" for i in range(20)]).take(rng.integers(20, size=rows))
    with tempfile.TemporaryDirectory() as folder:
        csv.write_csv(pyarrow.table(columns), path := Path(folder, "large.csv"))
        return milliseconds(lambda: th.fit(path, model)), milliseconds(lambda: pd.read_csv(path))


case("read and fit 10 million rows", "pandas.read_csv alone", 1 / 1.5)(partial(large_file, "gamma"))
case("the same with a text factor", "pandas.read_csv alone", 1 / 1.5)(partial(large_file, "y ~ site"))
