"""No query flag is ignored by the printed text, the JSON, a report or a plot."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import thetahat as th

YEAR = np.arange(1900, 1960)
TREND = "level ~ gumbel(a + b*(year - 1900), s)"
SEA = pd.DataFrame(
    {"year": YEAR, "site": ["n", "s"] * 30, "level": np.random.default_rng(1).gumbel(10 + 0.1 * (YEAR - 1900), 1)}
)


@pytest.fixture(autouse=True)
def sea(folder):
    SEA.to_csv("sea.csv", index=False)


def words_of(path):
    with open(path, encoding="utf-8") as file:
        return " ".join(re.sub("<[^>]*>", " ", file.read()).split())


@pytest.mark.parametrize(
    "command",
    [f"{call} sea.csv '{TREND}'{by}" for call in ("fit", "compare --methods mle", "rank") for by in ("", " --by site")],
)
def test_a_report_has_every_answer_that_was_printed(run, command):
    printed = run(f"{command} --return-level 237 --at year=1900,1989 --level 0.8 --interval wald --report r.html")
    page = words_of("r.html")
    rows = [" ".join(line.split()) for line in printed.splitlines() if line.endswith("80% Wald")]
    assert len(rows) == (4 if "--by" in command else 2)
    assert all(row in page for row in rows)
    assert "return_level(237, year=1989)" in page
    assert "Return periods are in rows" in page
    assert "95% profile" not in page


def test_python_asks_a_report_for_the_same(run):
    fit = th.fit(SEA, TREND, seed=1)
    fit.save("fit.thetahat")
    SEA.head(3).to_csv("new.csv", index=False)
    run("show fit.thetahat --sf 14 --expect x --at year=1950 --level 0.9 --gof --predict new.csv --report r.html")
    fit.report("p.html", sf=14, expect="x", at={"year": 1950}, level=0.9, gof=True, predict=th.read("new.csv"))
    assert words_of("p.html") == words_of("r.html")
    a, b, s = fit.params.values()
    found = re.search(r"sf\(14\) (\S+)", words_of("p.html"))
    assert float(found[1]) == pytest.approx(stats.gumbel_r.sf(14, a + 50 * b, s), abs=1e-3)
    assert "Predicted mean, with 90% intervals" in words_of("p.html")


@pytest.mark.parametrize(
    "command", ["compare --methods mle", "rank", "fit --by site", "compare --methods mle --by site"]
)
def test_a_level_without_a_query_gives_the_intervals_of_the_parameters(run, command):
    printed = run(f"{command} sea.csv 'level ~ normal' --level 0.8 --interval wald")
    values = SEA["level"][SEA["site"] == "n"] if "--by" in command else SEA["level"]
    lower = float(next(line for line in printed.splitlines() if line.endswith("80% Wald")).split()[-4])
    assert lower == pytest.approx(
        values.mean() - stats.norm.ppf(0.9) * values.std(ddof=0) / len(values) ** 0.5, abs=2e-3
    )


@pytest.mark.parametrize("flags", ["--at year=1900", "--predict-kind observation", "--gof --output -"])
def test_a_flag_with_nowhere_to_answer_is_refused(run, flags):
    assert flags.split()[0] in run(f"fit sea.csv '{TREND}' {flags}", status=2)


def test_the_flags_reach_a_plot(run):
    run(f"fit sea.csv '{TREND}' --plot p.svg --plot-kind return_level --at year=1900,1989 --level 0.8 --interval wald")
    with open("p.svg", encoding="utf-8") as file:
        drawn = file.read()
    assert all(text in drawn for text in ("year = 1900", "year = 1989", "80% Wald", "return period (rows)"))


@pytest.mark.parametrize("kind", ["return_level", "density", "curve"])
def test_a_plot_has_a_labelled_curve_for_each_value(kind):
    fit = th.fit(SEA.assign(z=YEAR % 7), "level ~ gumbel(a + b*(year - 1900) + c*z, s)")
    (ax,) = fit.plot(kind, at={"year": [1900, 1989], **({} if kind == "curve" else {"z": 0})}).axes
    a, b, c, s = fit.params.values()
    assert {"year = 1900", "year = 1989"} <= {text.get_text() for text in ax.get_legend().get_texts()}
    for line, year in zip(ax.lines[-2:], (1900, 1989), strict=True):
        (x, y), truth = line.get_data(), stats.gumbel_r(a + b * (year - 1900), s)
        if kind == "return_level":
            assert y == pytest.approx(truth.isf(1 / x))
        else:
            assert y == pytest.approx(truth.pdf(x) if kind == "density" else truth.mean() + c * x, rel=1e-5)


@pytest.mark.parametrize(("at", "axis"), [("site=s", "year"), ("site=s,year=1950", "level")])
def test_at_needs_no_kind_of_plot(run, monkeypatch, at, axis):
    figures = []
    monkeypatch.setattr("thetahat.output.plots.save_figure", lambda figure, _: figures.append(figure))
    run(f"fit sea.csv 'level ~ year + site' --at {at.replace(',', ' --at ')} --plot p.png")
    (ax,) = figures[0].axes
    assert ax.get_xlabel() == axis
    assert any("site = s" in text.get_text() for text in ax.findobj(Text))


def test_anova_tests_each_group(run, record):
    command, expected = "fit sea.csv 'level ~ year' --by site --anova", th.fit(SEA, "level ~ year", by="site").anova()
    assert {row["site"]: row["chi2"] for row in record(command)["anova"]} == pytest.approx(
        expected["chi2"].droplevel("term").to_dict()
    )
    assert "s / year" in run(command)


@pytest.mark.parametrize(
    ("errors", "call"),
    [
        ({"robust": "HC3"}, 'robust="HC3"'),
        ({"cluster": "site"}, 'cluster=["site"]'),
        ({"robust": "HC1", "cluster": ["site", "year"]}, 'robust="HC1", cluster=["site", "year"]'),
    ],
)
def test_the_call_in_a_report_gives_the_same_errors(monkeypatch, errors, call):
    monkeypatch.setattr("thetahat.output.report._sheets", lambda *_: [])
    th.fit(SEA, "level ~ year").with_errors(**errors).report("r.html")
    assert f").with_errors({call})" in html.unescape(words_of("r.html"))
