"""What only a whole process shows: imports, pipes, encodings and signals."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import click
import pytest

import thetahat as th
from thetahat.cli import main

COMMAND = [sys.executable, "-m", "thetahat"]


def imports(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_help_and_version_import_nothing_heavy():
    text, modules = imports("fit", "--help")
    assert "Examples:" in text and "click" in modules and not modules & {"numpy", "rich"}
    assert imports("--version")[0] == f"thetahat {th.__version__}\n"


def test_a_small_comparison_imports_nothing_heavy(folder):
    text, modules = imports("compare", "sample.csv", "gamma")
    assert "mcmc" in text and not modules & {"pandas", "numba", "matplotlib", "scipy.stats", "scipy.optimize"}


def test_a_closed_pipe_is_quiet_and_costs_no_file(folder):
    reading, writing = os.pipe()
    os.close(reading)
    command = [*COMMAND, "fit", "sample.csv", "gamma", "--output", "fit.csv"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (folder / "fit.csv").exists()


def test_pipes_get_utf8_whatever_the_code_page(folder):
    """Windows gives a pipe a code page such as this one."""
    data = "site,y\n" + "".join(f"{site},{y}\n" for site in ("Zürich", "北京") for y in (1, 2, 4))
    settings = {"input": data.encode(), "capture_output": True, "env": os.environ | {"PYTHONIOENCODING": "cp1252"}}
    table = subprocess.run([*COMMAND, "fit", "-", "y ~ normal", "--by", "site", "-o", "-"], **settings).stdout
    assert [line.split(",")[0] for line in table.decode().split("\n")] == ["site", "Zürich", "北京", ""]
    assert b"\r" not in table
    assert "流量" in subprocess.run([*COMMAND, "families", "流量"], **settings).stderr.decode()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_an_ascii_terminal_gets_escapes(folder):
    data, environment = "流量\n1\n2\n4\n".encode(), os.environ | {"PYTHONIOENCODING": "ascii"}
    screen, terminal = os.openpty()
    subprocess.run([*COMMAND, "fit", "-", "normal"], input=data, stdout=terminal, env=environment, check=True)
    assert rb"\u6d41\u91cf ~ normal" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_writing_a_figure_starts_no_window_toolkit(folder, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "tkagg")
    _, modules = imports("fit", "sample.csv", "gamma", "--plot", "fit.svg", "--plot-kind", "qq")
    assert (folder / "fit.svg").exists() and "tkinter" not in modules


def test_arguments_are_not_expanded_on_windows(folder, monkeypatch, capsys):
    (folder / "x+100+x").touch()  # As a pattern, x*x matches this name.
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["thetahat", "fit", "sample.csv", "normal", "--expect", "x*x", "--json"])
    main(standalone_mode=False)
    (answer,) = json.loads(capsys.readouterr().out)["queries"]
    assert answer["argument"] == "x*x"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_leaves_no_traceback_and_no_file(folder):
    os.mkfifo("model")
    before = set(folder.iterdir())
    flags = ["--sampler", "metropolis", "--chains", "1", "--draws", "20000000", "--save", "fit"]
    with subprocess.Popen(
        [*COMMAND, "fit", "sample.csv", "model", *flags],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        (folder / "model").write_text("gev")  # This returns once the command is running.
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[1] == b"Interrupted.\n"
    assert process.returncode == 130
    assert set(folder.iterdir()) == before
