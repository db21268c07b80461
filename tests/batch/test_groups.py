"""`by=`: a series in a batch is treated as it would be alone."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from batch.panels import PRIORS, assert_as_alone, gauges, maxima
from scipy import stats

import thetahat as th
from thetahat.output.records import json_text


def test_normal_fits_are_the_closed_form():
    frame = gauges()
    table, groups = th.fit(frame, "flow ~ normal", by="gauge").table, frame.groupby("gauge")["flow"]
    expected = pd.DataFrame({"loc": groups.mean(), "scale": groups.std(ddof=0), "n": groups.size()}).loc[table.index]
    np.testing.assert_allclose(table[["loc", "scale", "n"]], expected, rtol=1e-8)
    np.testing.assert_allclose(table["loc_se"], expected["scale"] / np.sqrt(expected["n"]), rtol=1e-3)
    assert list(table.index) == [f"g{i}" for i in range(12)]


def test_no_optimum_is_worse_than_scipys():
    data = maxima(25, 50)
    found = th.fit(data, "gev", axis=1).table["loglik"]
    assert all(
        found[i] >= stats.genextreme.logpdf(x, *stats.genextreme.fit(x)).sum() - 1e-9 for i, x in enumerate(data)
    )


@pytest.mark.parametrize("method", ["moments", "lmoments", "least_squares", "mle", "map", "spacings", "cdf_distance"])
def test_every_method_gives_what_it_gives_alone(method):
    bins = {"bins": 8} if method == "least_squares" else {}
    assert_as_alone(gauges(6), "flow ~ gev", method=method, errors=method in ("mle", "map"), **bins)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("flow ~ gev(loc = a + b*year)", {}),
        ("flow ~ normal(a + b*year, sd)", {"method": "least_squares"}),
        ("flow ~ normal(a*exp(k*(year - 1980)), sd)", {}),
        ("log10(flow) ~ normal(m, s); ratio = s/m", {}),
        ("flow ~ year + C(era)", {}),
        ("flow ~ exponential", {"threshold": 90}),
        ("flow ~ gumbel", {"where": "year > 1985"}),
        ("flow ~ gumbel", {"counts": "often"}),
        ("flow ~ student_t", {}),
        ("survival(flow, seen) ~ weibull", {}),
        ("between(flow, above) ~ lognormal", {}),
        ("often ~ negbinom", {}),
        ("often ~ poisson", {"method": "least_squares"}),
        ("flow ~ normal(a + b*lag(flow), sd)", {}),
    ],
)
def test_every_kind_of_model_gives_what_it_gives_alone(model, options):
    frame, rng = gauges(6, (30, 32)), np.random.default_rng(2)
    frame = frame.assign(
        era=np.where(frame["year"] < 1990, "early", "late"),
        often=rng.negative_binomial(3, 0.5, len(frame)),
        seen=rng.random(len(frame)) < 0.8,
        above=np.where(rng.random(len(frame)) < 0.2, np.nan, frame["flow"] + 5),
    )
    assert_as_alone(frame, model, errors="method" not in options, **options)


def test_group_effects_and_equations_are_fitted_within_each_series():
    rng, t = np.random.default_rng(3), np.tile(np.arange(1.0, 25), 2)
    frame = pd.DataFrame({"gauge": np.repeat(["a", "b"], 24), "t": t, "plot": t % 4})
    frame["y"] = 10 / (1 + 9 * np.exp(-0.4 * t)) + rng.normal(0, 0.2, 48)
    assert_as_alone(frame, "y ~ normal(u, sd); d(u)/d(t) = r*u*(1 - u/K); initial(u) = 1")
    fits = assert_as_alone(frame.assign(y=frame["y"] + 3 * frame["plot"]), "y ~ t + (1 | plot)", method="mle")
    assert np.isfinite(fits.interval("coef[t]")["upper"]).all()


def test_a_factor_may_be_a_random_slope():
    rng = np.random.default_rng(4)
    site, arm = np.tile(np.arange(12), 32), rng.integers(2, size=384)
    y = rng.normal(size=12)[site] + arm * rng.normal(size=12)[site] + rng.normal(0, 0.5, 384)
    frame = pd.DataFrame({"gauge": np.repeat(["a", "b"], 192), "site": site, "arm": np.array(["u", "v"])[arm], "y": y})
    assert not assert_as_alone(frame, "y ~ arm + (1 + arm | site)", method="mle").failures


def test_series_with_different_levels_are_pointed_out():
    frame = gauges(3).assign(era=lambda x: np.where(x["gauge"] == "g1", 1 + x["year"] % 2, x["year"] % 3))
    fits = assert_as_alone(frame, "flow ~ C(era)")
    assert list(fits.params.isna().sum(axis=1)) == [0, 1, 0]
    assert "another baseline" in fits.notes[0]


def test_short_series_meet_the_verdict_that_they_meet_alone():
    fits = assert_as_alone(gauges(25, (8, 9)), "flow ~ gev")
    assert 0 < (fits.table["status"] != "ok").sum() < 25


def test_a_transform_that_turns_in_one_series_leaves_the_others_their_jacobian():
    frame = gauges(4, (30, 31))
    frame.loc[frame["gauge"] == "g2", "flow"] -= 110
    assert_as_alone(frame, "flow^2 ~ gamma")


def test_identification_is_judged_for_each_series():
    frame = gauges(5, (30, 31))
    frame.loc[frame["gauge"] == "g3", "year"] = 2000
    fits = assert_as_alone(frame, "flow ~ gumbel(loc = a + b*year)")
    assert list(fits.failures) == ["g3"]
    assert "cannot identify a and b" in fits.failures["g3"]


def test_a_series_at_odds_with_the_prior_does_not_slow_the_others():
    data = maxima(6, 50)
    data[4] += 5000
    fits = th.fit(data, "gev", axis=1, priors=PRIORS, method="map")
    assert [fit.diagnostics["starts"] > 1 for fit in fits.values()] == [False] * 4 + [True, False]


def test_bad_series_fail_alone_with_their_lines_in_the_file(tmp_path):
    frame = gauges(6, (30, 31)).astype({"flow": object})
    rows = {name: frame.index[frame["gauge"] == name][3] for name in ("g0", "g1", "g2", "g3")}
    for row, cell in zip(rows.values(), ["", "-4", "lost", "inf"], strict=True):
        frame.loc[row, "flow"] = cell
    frame.to_csv(path := tmp_path / "flows.csv", index=False)
    fits = th.fit(path, "flow ~ gamma", by="gauge")
    assert list(fits.table["status"]) == ["failed"] * 4 + ["ok"] * 2
    for name, row in rows.items():
        assert f"line {row + 2} of " in fits.table.loc[name, "reason"]
    assert list(th.fit(path, "flow ~ gamma", by="gauge", missing="drop").table["n"][["g0", "g4"]]) == [29, 30]


def test_a_failed_series_is_in_the_mapping_and_refuses_questions():
    frame = gauges(3)
    frame.loc[frame["gauge"] == "g1", "flow"] = 7
    fits = th.fit(frame, "flow ~ gev", by="gauge")
    assert [fit.status for fit in fits.values()] == ["ok", "failed", "ok"]
    assert np.isnan(fits["g1"].params["loc"])
    assert fits["g1"].n == (frame["gauge"] == "g1").sum()
    with pytest.raises(th.FitError, match="constant"):
        fits["g1"].return_level(10)
    assert list(fits.return_level(10)["estimate"].isna()) == [False, True, False]
    assert "constant" in repr(fits)
    assert "g9" not in fits
    with pytest.raises(KeyError, match="g9"):
        fits["g9"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"by": "guage"}, th.DataError, "did you mean 'gauge'"),
        ({"by": []}, th.ModelError, "by must be a column"),
        ({"by": "gauge", "axis": 0}, th.ModelError, "either by="),
        ({"keep_draws": True}, th.ModelError, "either by="),
        ({"by": "gauge", "keep_draws": True}, th.ModelError, "option of mcmc"),
        ({"axis": 0}, th.DataError, "use by="),
        ({"bye": "gauge"}, th.ModelError, "did you mean 'by'"),
        ({"by": "gauge", "sampler": "nutz"}, th.ModelError, "did you mean 'nuts'"),
        ({"by": "gauge", "device": "tpu"}, th.ModelError, "unknown device"),
        ({"by": "gauge", "counts": "often"}, th.DataError, "often"),
        ({"by": "gauge", "missing": "skip"}, th.ModelError, "missing"),
        ({"by": "gauge", "where": "year < 0"}, th.DataError, "none of"),
        ({"by": "flow", "column": "year"}, th.DataError, "no series could be fitted"),
        ({"by": "gauge", "client": 3}, th.ModelError, "client must be"),
    ],
)
def test_a_wrong_call_is_an_error_and_not_a_table_of_failures(options, error, words):
    with pytest.raises(error, match=words):
        th.fit(gauges(20), "gev", **{"column": "flow", **options})


@pytest.mark.parametrize(
    "labels",
    [
        [3, 10],
        [0.5, 2.25],
        ["007", "10"],
        [False, True],
        [datetime.date(2020, 1, 2), datetime.date(2021, 1, 2)],
        list(pd.to_datetime(["2020-01-02", "2021-01-02"])),
        list(pd.to_datetime(["2020-01-02", "2021-01-02"]).tz_localize("Asia/Tokyo")),
    ],
)
def test_labels_keep_their_types(labels):
    frame = pd.DataFrame({"g": pd.Series(labels).repeat(20), "x": maxima(40)})
    fits = th.fit(frame, "normal", by="g")
    assert list(fits) == labels
    assert [type(each) for each in fits] == [type(each) for each in labels]
    assert fits[labels[1]].params["loc"] == pytest.approx(frame["x"][20:].mean())


def test_several_columns_label_by_tuples_in_any_kind_of_table():
    columns = {"site": ["a", "b"] * 30, "half": [1] * 30 + [2] * 30, "x": maxima(60)}
    for data in (columns, pl.DataFrame(columns), pd.DataFrame(columns).astype({"half": "category"})):
        fits = th.fit(data, "normal", by=["site", "half"])
        assert list(fits) == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
        assert fits["b", 1].params["loc"] == pytest.approx(columns["x"][1:30:2].mean())
        assert "a" not in fits


def test_a_row_with_no_label_is_an_error_unless_dropped():
    frame = gauges(3)
    frame.loc[4, "gauge"] = None
    with pytest.raises(th.DataError, match=r"of 'gauge' is missing \(row 5\)"):
        th.fit(frame, "flow ~ normal", by="gauge")
    assert "no group" in th.fit(frame, "flow ~ normal", by="gauge", missing="drop").notes[0]


def test_the_users_names_win_a_clash():
    frame = gauges(3).rename(columns={"gauge": "status"})
    fits = th.fit(frame, "flow ~ normal(n, sd)", by="status")
    assert list(fits.table.reset_index())[:9] == [
        "status",
        "n",
        "sd",
        "n_se",
        "sd_se",
        "n_",
        "loglik",
        "status_",
        "reason",
    ]
    table = th.fit(frame.rename(columns={"status": "scale"}), "flow ~ normal", by="scale").table
    assert (table.index.name, table.columns[1]) == ("scale_", "scale")


def test_data_that_change_after_the_fit_are_noticed():
    data = maxima(4, 30)
    fits = th.fit(data, "gev", axis=1)
    data *= 2
    with pytest.raises(th.DataError, match="changed since"):
        fits.return_level(100)


def test_output_is_escaped_and_json(tmp_path):
    fits = th.fit(gauges(3).replace({"gauge": {"g0": "<b>\x1b"}}), "flow ~ gev", by="gauge")
    assert "\x1b" not in repr(fits)
    assert "<b>" not in fits._repr_html_()
    assert "&lt;b&gt;" in fits.report(tmp_path / "fits.html").read_text()
    group = json.loads(json_text(fits.to_dict()))["groups"][1]
    assert (group["label"], group["params"]) == ({"gauge": "g1"}, fits["g1"].params)


@pytest.mark.parametrize(("model", "method"), [("flow ~ gev", "mcmc"), ("flow ~ year + C(era)", "mle")])
def test_a_saved_batch_answers_as_the_original(tmp_path, model, method):
    frame = gauges(5).assign(era=lambda x: np.where(x["year"] < 1990, "early", "late"), day=pd.Timestamp("2020-02-03"))
    frame.loc[0, "flow"] = np.nan
    fits = th.fit(frame, model, by=["gauge", "day"], method=method)
    loaded = th.load(fits.save(tmp_path / "fits.thetahat"))
    pd.testing.assert_frame_equal(loaded.table, fits.table, check_exact=True)
    pd.testing.assert_frame_equal(loaded.interval(), fits.interval(), check_exact=True)
    assert repr(loaded) == repr(fits)
