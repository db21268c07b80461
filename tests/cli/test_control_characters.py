"""Whatever labels, names and model text hold, nothing that acts on a terminal is printed."""

import re
import traceback

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat import progress

CODES = "\x1b[2J\x07\x9b\u202e"
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
Y, G = f"y{CODES}", f"g{CODES}"
LABELS = [f"a{CODES}", "Zürich 流量"]
DATA = pd.DataFrame({Y: np.random.default_rng(0).gamma(9, size=30), G: LABELS * 15})
DATA.loc[3, Y] = np.nan
FORMULA, SAMPLE = f"`{Y}` ~ `{G}`", f"`{Y}` ~ uniform"


def assert_inert(*texts):
    assert not [text for text in texts if ACTIVE.search(text)]
    assert any(r"\x1b" in text for text in texts)


def test_results_and_their_notes():
    keywords = {"missing": "drop", "seed": 0}
    fit, null = (th.fit(DATA, text, **keywords) for text in (FORMULA, f"`{Y}` ~ 1"))
    results = [
        fit,
        fit.interval(),
        fit.quantile(0.5, at={G: LABELS}),
        fit.gof(resamples=19),
        th.lr_test(null, fit),
        th.compare(DATA, FORMULA, methods=["mle", "moments"], **keywords),
        *(th.rank(DATA, [SAMPLE, f"`{Y}` ~ beta"], by=by, **keywords) for by in (None, G)),
        th.fit(DATA, SAMPLE, by=G, **keywords),
        th.fit(DATA, SAMPLE, by=G)[LABELS[1]],
        th.compare(DATA, SAMPLE, methods="mle", by=G, **keywords),
    ]
    notes = [note for each in results for note in getattr(each, "notes", ())]
    assert_inert(*map(repr, results), *notes, *map(repr, fit.interval().values()))
    assert "Zürich 流量" in repr(results[-3])


@pytest.mark.parametrize(
    "call",
    [
        lambda: th.fit(DATA, SAMPLE),
        lambda: th.fit(DATA, f"x ~ normal({CODES})"),
        lambda: th.fit(DATA, "x ~ normal"),
        lambda: th.read(f"absent{CODES}.csv"),
        lambda: th.load(f"absent{CODES}"),
    ],
)
def test_uncaught_errors(call):
    with pytest.raises(th.Error) as caught:
        call()
    assert_inert("".join(traceback.format_exception(caught.value)))


def test_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_watched", lambda: True)
    with progress.notice(f"Reading {CODES}"):
        pass
    assert r"Reading \x1b[2J\x07\x9b\u202e" in capsys.readouterr().err


def test_a_table_on_standard_output_but_not_in_a_file(run):
    DATA.dropna().set_axis(["y", "g"], axis=1).to_csv("labels.csv", index=False)
    command = "fit labels.csv 'y ~ normal' --by g"
    printed = run(f"{command} --output -", color=True)
    assert_inert(printed, run(command, color=True), run(f"{command} --json", color=True))
    assert LABELS[1] in printed
    run(f"{command} --output fits.csv")
    assert set(pd.read_csv("fits.csv")["g"]) == set(LABELS)
