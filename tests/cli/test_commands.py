import io
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th
from thetahat.api.request import BATCH_KEYWORDS, KEYWORDS
from thetahat.cli import main

LINE = "'y ~ normal(a*x + b, sd)'"


def test_every_keyword_has_a_flag():
    for command in ("fit", "compare"):
        assert {*KEYWORDS, *BATCH_KEYWORDS} - {"axis", "functions"} <= {
            each.name for each in main.commands[command].params
        }


def test_the_examples_in_the_help_and_the_manual_parse(folder):
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text(encoding="utf-8")
    text = "\n".join([manual, main.epilog, *(command.epilog for command in main.commands.values())])
    examples = re.findall(r"(?:^ *|\$ |\| )thetahat ([a-z]+) ?([^|#\n]*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(examples) > 25
    for name, arguments in examples:
        main.commands[name].make_context(name, shlex.split(arguments))


def test_fit_agrees_with_scipy(record):
    x = np.loadtxt("sample.csv", skiprows=1)
    shape, _, scale = stats.gamma.fit(x, floc=0)
    law = stats.gamma(shape, scale=scale)
    found = record("fit sample.csv gamma --quantile 0.5,0.9 --return-level 100 --cdf 4 --sf 4 --expect 'max(x, 0)'")
    assert (found["method"], found["status"], found["n"]) == ("mle", "ok", 150)
    assert found["params"] == pytest.approx({"shape": shape, "scale": scale})
    assert found["loglik"] == pytest.approx(law.logpdf(x).sum())
    expected = [*law.ppf([0.5, 0.9, 0.99]), law.cdf(4), law.sf(4), law.mean()]
    assert [each["estimate"] for each in found["queries"]] == pytest.approx(expected, rel=1e-5)


def test_flags_reach_their_keywords(record):
    found = record(
        f"fit line.csv {LINE} --prior 'a ~ uniform(0, 10)' --prior 'sd=uniform(0, 30)' --fixed b=0 --where 'x > -10' "
        "--sampler metropolis --proposal a=0.1,sd=0.3 --start a=4 --start sd=10 --chains 1 --draws 80 --warmup 9 "
        "--seed 4"
    )
    fit = th.fit(
        "line.csv",
        "y ~ normal(a*x + b, sd)",
        priors={"a": "uniform(0, 10)", "sd": "uniform(0, 30)"},
        fixed={"b": 0},
        where="x > -10",
        sampler="metropolis",
        proposal={"a": 0.1, "sd": 0.3},
        start={"a": 4, "sd": 10},
        chains=1,
        draws=80,
        warmup=9,
        seed=4,
    )
    assert (found["params"], found["model"], found["status"]) == (fit.params, fit.model, "unconverged")


def test_a_proposal_may_be_a_family_for_one_parameter_and_a_step_for_another(record):
    family, settings = "lognormal(log(current), 0.3)", {"sampler": "componentwise", "draws": 20, "seed": 1}
    flags = " ".join(f"--{name} {value}" for name, value in settings.items())
    fit = th.fit("sample.csv", "normal", proposal={"scale": family, "loc": 0.5}, **settings)
    assert record(f"fit sample.csv normal --proposal 'scale={family},loc=0.5' {flags}")["params"] == fit.params


def test_level_and_interval_set_the_table(run, record):
    command = "fit sample.csv normal --level 0.5 --interval wald"
    found = record(command)
    assert found["interval"]["upper"]["loc"] == pytest.approx(found["params"]["loc"] + 0.67448975 * found["se"]["loc"])
    assert "50% Wald" in run(command)


def test_reader_flags_and_standard_input(record):
    text = "Title\nid;débit\na;1,500\nb;-999\nc;2,500\nd;5,000\n".encode("cp1252")
    flags = "--skip 1 --decimal , --encoding cp1252 --na -999 --missing drop"
    assert record(f"fit - normal {flags}", input=text)["params"]["loc"] == pytest.approx(3)


def test_a_model_comes_from_a_file_or_standard_input(record, folder):
    model = "y ~ normal(mu, sd)\nmu = a*x  # no intercept\n"
    (folder / "model").write_text(model)
    for source in ("model", "--model-file model", "-"):
        assert list(record(f"fit line.csv {source}", input=model)["params"]) == ["a", "sd"]
    (folder / "gamma").write_text("normal")
    assert "shape" in record("fit sample.csv gamma")["params"]


def test_json_stays_valid_at_a_limit(record):
    found = record("fit - student_t", input="\n".join(map(str, np.linspace(0, 1, 50))))
    assert (found["status"], found["params"]["df"], found["se"]["df"]) == ("boundary", "Infinity", None)


def test_compare_is_keyed_by_method(record, run):
    command = f"compare line.csv {LINE} --methods moments,least_squares --methods mle --truth a=5 --cdf 0 --at x=2"
    found = record(command)
    assert list(found) == ["moments", "least_squares", "mle"]
    assert all({"method", "status", "n", "params", "se", "loglik"} <= each.keys() for each in found.values())
    a, b, sd = found["mle"]["params"].values()
    assert found["mle"]["queries"][0]["estimate"] == pytest.approx(stats.norm.cdf(0, 2 * a + b, sd))
    table = pd.read_csv(io.StringIO(run(f"{command} --output -")), index_col="method")
    assert table.loc["mle", "cdf(0)_upper"] == pytest.approx(found["mle"]["queries"][0]["upper"])
    assert re.search(r"^truth +5\.0000\n(.*\n)+At x = 2:\n(.*\n)+cdf\(0\) mle", run(command), re.MULTILINE)


def test_rank_saves_and_shows(record, run):
    text = run("rank sample.csv normal --families gamma,exponential --quantile 0.5 --save ranking.thetahat")
    assert run("show ranking.thetahat --quantile 0.5") == text
    assert "From the best fit, gamma." in text
    assert record("show ranking.thetahat")["best"] == "gamma"


def test_groups(record, run, folder):
    frame = pd.DataFrame({"site": ["a"] * 4 + ["b"] * 4 + ["c"], "y": [1, 2, 3, 6, 10, 12, 14, 12, 5]})
    frame.to_csv("groups.csv", index=False)
    command = "fit groups.csv normal --by site --quantile 0.5"
    assert run(f"{command} --save fits --output fits.csv") == run("show fits --quantile 0.5")
    table = pd.read_csv("fits.csv", index_col="site")
    np.testing.assert_allclose(table[["loc", "quantile(0.5)_estimate"]].T, [[3, 12, np.nan]] * 2)
    assert list(table["status"]) == ["ok", "ok", "failed"]
    assert [each["site"] for each in record(command)["queries"][0]["groups"]] == ["a", "b", "c"]
    assert len(record("compare groups.csv normal --by site --methods mle,moments")["rows"]) == 6


@pytest.mark.parametrize(
    "command", ["fit {} gamma", "compare {} gamma --methods mle,map,lmoments", "rank {} normal lognormal"]
)
def test_every_result_for_groups_is_saved_drawn_reported_and_queried(command, run, folder):
    rng = np.random.default_rng(0)
    samples = {"a": rng.lognormal(0, 1, 80), "b": 10 - rng.gamma(2, 0.5, 80), "c": np.ones(1)}
    pd.concat({key: pd.Series(y, name="y") for key, y in samples.items()}, names=["site"]).to_csv("groups.csv")
    command, query = command.format("groups.csv") + " --column y --by site --seed 1", "--quantile 0.9"
    assert run(f"{command} {query} --save all --plot a.png --report a.html -o a.csv") == run(f"show all {query}")
    assert (folder / "a.png").stat().st_size > 5000 and "<svg" in (folder / "a.html").read_text()
    table = pd.read_csv("a.csv").dropna(subset="quantile(0.9)_estimate")
    assert set(table["site"]) == {"a", "b"}
    for row in table.to_dict("records"):
        alone = th.fit(samples[row["site"]], row.get("family", "gamma"), method=row.get("method"))
        assert row["quantile(0.9)_estimate"] == pytest.approx(alone.quantile(0.9).estimate, rel=1e-4)


def test_goodness_of_fit(record, run):
    assert record("fit sample.csv exponential --gof --seed 1")["gof"]
    assert "Anderson" in run("fit sample.csv exponential --gof")


def test_predictions_stand_beside_their_rows(run, folder):
    (folder / "new.csv").write_text("id,x\n=cmd,0\nb,10\n")
    command = f"fit line.csv {LINE} --predict new.csv"
    table = pd.read_csv(io.StringIO(run(f"{command} --output -")))
    assert list(table["id"]) == ["'=cmd", "b"]
    line = np.polyfit(*np.loadtxt("line.csv", delimiter=",", skiprows=1).T, 1)
    np.testing.assert_allclose(table["estimate"], np.polyval(line, [0, 10]))
    assert f"{table['estimate'][1]:.3f}" in run(command)


def test_every_output_is_written(run, folder):
    text = run("fit sample.csv gamma --sf 9 --save fit -o fit.parquet --report fit.html --plot qq.svg --plot-kind qq")
    assert run("show fit --sf 9") == text
    assert list(pd.read_parquet("fit.parquet")["parameter"]) == ["shape", "scale", "sf(9)"]
    assert "<svg" in (folder / "qq.svg").read_text() and "gamma" in (folder / "fit.html").read_text()


def test_simulate(run, record):
    expected = th.simulate("gamma", {"shape": 2, "scale": 3}, n=5, seed=1).tolist()
    assert record("simulate gamma --param shape=2 --params scale=3 -n 5 --seed 1") == {"x": expected}
    assert run("simulate gamma --params shape=2,scale=3 --n 5 --seed 1").split() == ["x", *map(str, expected)]
    assert not run("simulate 'z ~ normal(a*x, sd)' --params a=2,sd=1e-9 --data line.csv --output z.csv")
    np.testing.assert_allclose(*(pd.read_csv("z.csv")[["z", "x"]] * [1, 2]).T.to_numpy(), atol=1e-7)


def test_families(run, record):
    assert "gev(loc, scale, shape)" in run("families")
    assert "genextreme" in run("families gev")
    assert [list(each["parameters"]) for each in record("families invgamma")] == [["shape", "scale"]]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit sample.csv", 2, "--model-file"),
        ("fit sample.csv gamma --start shape", 2, "a=1.5"),
        ("fit sample.csv gamma --start shape=1,shape=2", 2, "twice"),
        ("fit sample.csv gamma --level 95", 2, "0.9"),
        ("fit sample.csv gamma --at x=1", 2, "needs a query"),
        ("fit absent.csv gamma --report nowhere/fit.html", 2, "no folder 'nowhere'"),
        ("fit absent.csv gamma --plot fit.gif", 2, ".png, .svg or .pdf"),
        ("fit absent.csv gamma --plot fit.png --plot-kind tracer", 2, "'trace'"),
        ("fit sample.csv gamma --save a.html --report a.html", 2, "two outputs"),
        ("fit sample.csv gamma --report fit.pdf", 2, ".html"),
        ("fit sample.csv flow ~ gamma", 2, "put quotes around"),
        ("fit sample.csv gamma --truth shape=3", 2, "needs --plot"),
        ("fit sample.csv gamma --keep-draws", 2, "needs --by"),
        ("fit sample.csv gamma --predict-kind median", 2, "'observation'"),
        ("compare absent.csv gamma --by g --gof", 2, "--gof cannot go with --by"),
        ("fit - -", 2, "standard input"),
        ("fit absent.csv gamma", 3, "absent.csv"),
        ("fit line.csv 'y ~ gamma'", 3, "gamma"),
        ("show sample.csv", 3, "not a result"),
        ("fit sample.csv gama", 4, "'gamma'"),
        ("fit sample.csv absent.txt", 4, "cannot read the model file"),
        ("fit sample.csv gamma --bins 9", 4, "--bins is an option of least_squares"),
        ("simulate gamma", 4, "give --n"),
        ("families gama", 4, "'gamma'"),
        ("fit line.csv 'x > 0 ~ bernoulli(logistic(a + b*x))'", 5, "no estimate"),
    ],
)
def test_each_failure_has_its_status_and_a_message(run, command, status, message):
    assert message in run(command, status)


def test_the_input_is_never_overwritten(run, folder):
    before = (folder / "sample.csv").read_bytes()
    # On Windows only an administrator may make a symbolic link.
    (os.link if os.name == "nt" else os.symlink)("sample.csv", "link.csv")
    for command in ("fit sample.csv gamma -o ./sample.csv", "rank sample.csv --save link.csv"):
        assert "is an input" in run(command, 2)
    assert "is an input" in run("simulate 'y ~ normal(flow, 1)' --data sample.csv -o link.csv", 2)
    assert (folder / "sample.csv").read_bytes() == before


def test_messages_and_notes_name_flags(run):
    assert "--missing drop" in run("fit - 'y ~ normal'", 3, input="x,y\n1,1\n2,\n3,4\n")
    assert "--sampler auto" in run("fit sample.csv gamma --sampler metropolis --proposal shape=50,scale=50 --draws 20")


def test_control_characters_in_a_message_are_spelled_out(run):
    assert "\x1b" not in run("fit - 'z ~ normal'", 4, input="x\x1b[2J,y\n1,1\n2,3\n", color=True)


def test_a_query_at_several_values_of_a_covariate(record, run):
    command = 'fit line.csv "y ~ normal(a*x + b, sd)" --expect x --at x=0,10'
    found = record(command)
    a, b, _ = found["params"].values()
    assert [each["at"] for each in found["queries"]] == [{"x": "0"}, {"x": "10"}]
    assert [each["estimate"] for each in found["queries"]] == pytest.approx([b, 10 * a + b])
    assert "expect(x, x=10)" in run(command)


def test_predictions_for_the_population_and_for_a_new_level(run, folder):
    rng, g = np.random.default_rng(0), np.arange(240) // 6
    table = np.c_[g, x := np.arange(240) % 6, rng.normal(x + 3 * rng.normal(size=40)[g], 0.1)]
    np.savetxt(folder / "panel.csv", table, delimiter=",", header="g,x,y", comments="")
    (folder / "anyone.csv").write_text("x\n5\n")
    (folder / "seen.csv").write_text("g,x,y\nnew,0,4\nnew,1,5\nnew,5,\n")
    for name, truth in (("anyone", table[x == 5, 2].mean()), ("seen", 9)):
        text = run(f"fit panel.csv 'y ~ x + (1 | g)' --method reml --predict {name}.csv --output -")
        assert pd.read_csv(io.StringIO(text))["estimate"].iloc[-1] == pytest.approx(truth, abs=0.05)
