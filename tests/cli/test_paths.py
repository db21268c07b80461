"""Paths and model text as they arrive on Windows."""

import os

import pytest

from thetahat.cli.paths import keep_apart


def test_a_model_file_may_be_named_from_the_home_folder(folder, record, monkeypatch):
    (folder / "model.txt").write_text("flow ~ gumbel")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(folder))
    assert list(record("fit ~/sample.csv ~/model.txt")["params"]) == ["loc", "scale"]


def test_a_piped_model_may_have_windows_newlines(record):
    text = "\ufeff# A line\r\nμ = a*x + b\r\ny ~ normal(μ, sd)\r\n".encode()
    assert record("fit line.csv -", input=text)["params"] == pytest.approx(
        record("fit line.csv 'y ~ normal(a*x + b, sd)'")["params"]
    )


def test_files_with_no_inode_numbers_are_told_apart_by_name(folder, run, monkeypatch):
    stat = os.stat
    monkeypatch.setattr(os, "stat", lambda *a, **k: os.stat_result([(found := stat(*a, **k))[0], 0, *found[2:]]))
    keep_apart(["sample.csv"], ["line.csv"])
    assert "is an input" in run("fit sample.csv normal --output ./sample.csv", status=2)


def test_escape_codes_in_a_bad_argument_are_spelled_out(run):
    for command in ("fit sample.csv normal --\x1b]0;x\x07", "fit sample.csv normal --output \x1b]0;x\x07.doc"):
        assert "\x1b" not in run(command, status=2, color=True)
