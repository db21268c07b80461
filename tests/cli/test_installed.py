"""What an installation away from the checkout depends on. CI installs the wheel itself."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import thetahat

PACKAGE = Path(thetahat.__file__).parent
COMMAND = [
    sys.executable,
    "-m",
    "thetahat",
    "fit",
    "sample.csv",
    "gumbel",
    "--backend",
    "numba",
    "--seed",
    "1",
    "--json",
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in project["dependencies"]}
    # These come with an extra, or with an object that the user passes in.
    optional = {"arviz", "cupy", "dask", "distributed", "IPython", "polars", "xarray"}
    used = {name for path in PACKAGE.rglob("*.py") for name in imported(path)}
    assert used - sys.stdlib_module_names - declared - optional == {"thetahat"}


def at_once(count, home, *flags):
    own = ("THETAHAT_CACHE_DIR", "MPLCONFIGDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in own} | {"HOME": str(home)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    runs = [subprocess.Popen([*COMMAND, *flags], env=environment, **pipes) for _ in range(count)]
    outputs = [run.communicate() for run in runs]
    assert [(run.returncode, errors) for run, (_, errors) in zip(runs, outputs, strict=True)] == [(0, b"")] * count
    return [json.loads(output) for output, _ in outputs]


@pytest.mark.skipif(sys.platform == "win32", reason="HOME does not move the cache")
def test_the_state_of_the_home_folder_changes_nothing(folder):
    first, *others = at_once(4, folder / "home")
    assert first["status"] == "ok" and others == [first] * 3

    cached = [path for path in (folder / "home").rglob("*") if path.is_file()]
    for path in cached:
        path.write_bytes(path.read_bytes()[:100])
    assert cached and at_once(1, folder / "home") == [first]

    # No folder can be made under a file, even by root.
    assert at_once(1, folder / "sample.csv", "--plot", "fit.png") == [first]
