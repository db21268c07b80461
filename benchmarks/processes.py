"""Whole processes, from the shell, with an empty cache."""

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
