"""The fits that `platforms.py` runs on each platform. Prints one line of JSON for each, in an empty working folder.

A case returns its findings by name. Each is text, which must be the same everywhere, or a number with its tolerance.
"""

import faulthandler
import json
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import thetahat as th

LABELS = ["Zürich", "Łódź", "北京"]
COMMAND = [sys.executable, "-m", "thetahat"]
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def figures(fit, label=""):
    """An estimate may differ by a thousandth of its standard error, and a posterior mean by four Monte Carlo errors."""
    mcse = fit.diagnostics.get("mcse")
    found = {f"{label}status": fit.status}
    for name, value in fit.params.items():
        se = fit.se[name]
        found[label + name] = value, 4 * mcse[name] if mcse else se / 1000
        found[f"{label}se({name})"] = se, 4 * mcse[name] if mcse else se / 1000
    return found


def sites(rng):
    x = rng.uniform(0, 5, 90)
    return pd.DataFrame({"site": LABELS * 30, "x": x, "débit": 2 * x + np.tile([1, 5, 9], 30) + rng.normal(size=90)})


@case
def point_estimates(rng):
    fits = th.compare(rng.gumbel(100, 20, 200), "gev", methods=["moments", "lmoments", "mle", "map"], seed=1)
    level = fits["mle"].return_level(100)
    found = {end: (getattr(level, end), level.se / 100) for end in ("estimate", "lower", "upper")}
    return found | {key: value for method, fit in fits.items() for key, value in figures(fit, f"{method} ").items()}


@case
def formula(rng):
    x = rng.normal(size=(2, 300))
    data = {"u": x[0], "v": x[1], "y": rng.poisson(np.exp(1 + 0.5 * x[0] - 0.2 * x[1]))}
    return figures(th.fit(data, "y ~ u*v", family="poisson"))


@case
def kernel_that_calls_the_c_library(rng):
    """Negative bases and huge angles leave our vector code for `pow` and `sin`. `tan` and `arctan` always do."""
    x = rng.uniform(-2, 2, 101)
    data = {"x": x, "y": np.arctan(2 * x) + np.tan(0.4 * x) + 0.1 * (x - 1) ** 5 + rng.normal(0, 0.1, 101)}
    data |= {"five": np.full(101, 5.0), "far": np.full(101, 2e9)}
    mean = "arctan(a*x) + tan(b*x) + 0.1*(x - c)^five + 1e-9*sin(far + c)"
    return figures(th.fit(data, f"y ~ normal({mean}, sd)", start={"a": 2, "b": 0.4, "c": 1}, backend="numba"))


@case
def kernel_that_calls_scipy(rng):
    lives = rng.gamma(3, 2, 150)
    data = {"hours": np.minimum(lives, 8), "failed": lives < 8}
    return figures(th.fit(data, "survival(hours, failed) ~ gamma", backend="numba"))


@case
def default_posterior(rng):
    return figures(th.fit(rng.gumbel(100, 20, 80), "gev", method="mcmc", seed=1))


@case
def nuts(rng):
    x, group = rng.normal(size=200), np.arange(200) % 8
    data = {"x": x, "g": group, "y": rng.poisson(np.exp(1 + 0.5 * x + rng.normal(0, 0.5, 8)[group]))}
    return figures(th.fit(data, "y ~ x + (1 | g)", family="poisson", sampler="nuts", seed=1))


@case
def metropolis_on_a_python_function(rng):
    def log_density(point):
        return -0.5 * (point[0] - 3) ** 2 - 2 * (point[1] - point[0]) ** 2

    return figures(th.sample(log_density, [0.0, 0.0], sampler="metropolis", draws=3000, seed=1))


@case
def differential_equation(rng):
    t = np.linspace(0, 10, 40)
    data = {"t": t, "y": 10 / (1 + 9 * np.exp(-t)) + rng.normal(0, 0.2, 40)}
    return figures(th.fit(data, "d(u)/d(t) = r*u*(1 - u/K); initial(u) = u0; y ~ normal(u, sd)"))


@case
def batch_on_worker_processes(rng):
    from thetahat.batch import workers

    if sys.platform == "win32":
        from multiprocessing.connection import PipeConnection

        # Under Wine, a pool that wakes its thread with an empty message may hang. So does the standard library's.
        PipeConnection.send_bytes = lambda self, message, send=PipeConnection.send_bytes: send(self, message or b" ")

    # Under emulation a worker is so slow to start that the batch would be over first.
    pool, sent = workers._pool(1), []
    pool.submit(int).result()

    def submit(task, submit=pool.submit):
        sent.append((task, future := submit(task)))
        return future

    data = {"gauge": np.repeat(np.arange(12_000), 25), "flow": rng.gumbel(100, 20, 300_000)}
    with patch.object(pool, "submit", submit), patch.object(workers, "_WORTH_STARTING", 0):
        table = th.fit(data, "flow ~ gumbel", by="gauge", threads=2).table
    # The batch would quietly do a failed worker's task itself. Here that failure is raised.
    assert [future.result() for task, future in sent if task is not int], f"no worker took part: {sent}"
    return {
        f"{name}[{row}]": (table[name].iloc[row], 1e-3) for name in ("loc", "scale") for row in range(0, 12_000, 40)
    }


@case
def files_in_and_out(rng):
    data = sites(rng).assign(when=pd.date_range("1965-03-01", periods=90, tz="Europe/Zurich"))
    data.to_csv("données.csv", index=False, lineterminator="\r\n")
    data.to_parquet("données.parquet")
    data.drop(columns="when").to_excel("données.xlsx", index=False)
    found = {}
    for suffix in ("csv", "parquet", "xlsx"):
        # Each file after the first replaces one that has been read.
        th.fit(f"données.{suffix}", "débit ~ x + site").save("résultat.thetahat")
        found |= figures(fit := th.load("résultat.thetahat"), f"{suffix} ")
    assert "北京" in fit.report("rapport.html").read_text(encoding="utf-8")
    return found | {"first day": str(th.read("données.parquet")["when"].iloc[0])[:10]}


@case
def no_file_is_held_after_an_error(rng):
    """A console keeps the last error, and with it every frame. Windows will not replace a file that is open."""
    errors, path = [], Path("large.csv")
    for last_row, call in [
        ("oops,1", lambda: th.fit(path, "x ~ normal")),
        ("1,2,3,4", lambda: th.read(path)),
        ("1,2", lambda: th.read(path, sheet="absent")),
        ("1,2", lambda: th.load(path)),
    ]:
        path.write_text("x,y\n" + "1.25,2.5\n2.5,1.25\n" * 10_000 + last_row + "\n1,2\n", encoding="ascii")
        try:
            call()
        except th.DataError as error:
            errors.append(error)
        path.write_bytes(b"")
        path.unlink()
    return {"errors": str(len(errors))}


@case
def command_line_through_pipes(rng):
    model, table = "débit~normal(a*x+b,sd)", sites(rng).to_csv(index=False, lineterminator="\r\n").encode()
    Path(model.replace("*", "")).touch()  # As a pattern, the model would match this name.
    flags = ["--by", "site", "--output", "-"]
    done = subprocess.run([*COMMAND, "fit", "-", model, *flags], input=table, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and b"\r" not in done.stdout, done
    header, *rows = (line.split(",") for line in done.stdout.decode().splitlines())
    assert sorted(row[0] for row in rows) == sorted(LABELS), rows
    return {f"a[{row[0]}]": (float(row[header.index("a")]), 1e-4) for row in rows}


@case
def command_line_draws_into_a_closed_pipe(rng):
    sites(rng).to_csv("sites.csv", index=False)
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "sites.csv", "débit ~ x"]
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*command, "--plot", "line.png", "--plot-kind", "qq"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode == 0, done.stderr[-500:]
    assert b"tkinter" not in done.stderr, "a window toolkit was started"
    return {"figure": Path("line.png").read_bytes()[1:4].decode()}


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        began = time.monotonic()
        faulthandler.dump_traceback_later(1800, exit=True)  # A case that hangs ends the process, and shows where.
        try:
            outcome = {"found": CASES[name](np.random.default_rng(1))}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        print(json.dumps({"case": name, "seconds": time.monotonic() - began, **outcome}), flush=True)
