"""Peaks over a threshold, records in years and models with lags are stacked, and equal their single fits."""

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.errors import NotApplicableError

GARCH = "y ~ normal(mu, sqrt(h)); h = w + a*lag(y - mu)^2 + b*lag(h); initial(h) = 1; require a + b < 1"
ARMA = "y ~ normal(m, sd); m = c + phi*lag(y) + theta*lag(e); e = y - m"


def panel(y, **shared):
    count, rows = y.shape
    columns = {name: np.tile(x, count) for name, x in shared.items()}
    return pd.DataFrame({"g": np.arange(count).repeat(rows), "y": y.ravel(), **columns})


def autoregressions(count, rows):
    noise = np.random.default_rng(1).normal(size=(count, rows + 1))
    y = noise[:, 1:] + 0.3 * noise[:, :-1]
    for t in range(1, rows):
        y[:, t] += 0.5 * y[:, t - 1]
    return y + np.arange(count)[:, None]


def returns(count, rows):
    y, h = np.random.default_rng(2).normal(size=(count, rows)), np.ones(count)
    for t in range(rows):
        y[:, t] *= np.sqrt(h)
        h = 0.15 + 0.25 * y[:, t] ** 2 + 0.6 * h
    return y


def stacked(fits):
    """The labels of the series that were solved beside another."""
    found = set()
    for members, solved in zip(fits.batch.parts.members, fits.batch.solved, strict=True):
        found |= set(fits.table.index[members[np.bincount(solved.stack)[solved.stack] > 1]])
    return found


def unlocated(note):
    return note.partition("row ")[0] if "skips ahead" in note or "(row" in note else note


def compared(frame, model, folder, **options):
    """Check each series against its single fit, and return the batch, its saved copy and those fits."""
    fits, singles = th.fit(frame, model, by="g", seed=1, **options), {}
    saved = th.load(fits.save(folder / "fits"))
    pd.testing.assert_frame_equal(saved.table, fits.table)
    for label, rows in frame.groupby("g"):
        try:
            alone = singles[label] = th.fit(rows.drop(columns="g"), model, seed=1, **options)
        except th.Error as error:
            assert unlocated(fits.failures[label]) == unlocated(str(error))
            continue
        row = fits.table.loc[label]
        assert (row["status"], row["n"]) == (alone.status, alone.n)
        assert row["loglik"] == pytest.approx(alone.loglik, abs=1e-5)
        assert fits.params.loc[label].to_dict() == pytest.approx(alone.params, rel=1e-4, abs=1e-5)
        assert fits.se.loc[label].to_dict() == pytest.approx(alone.se, rel=1e-2, nan_ok=True)
        assert unlocated(row["note"]) == unlocated(" ".join(alone.notes[alone.status != "ok" :]))
        for each in (fits, saved):
            assert list(map(unlocated, each[label].notes)) == list(map(unlocated, alone.notes))
    return fits, saved, singles


def assert_same_forecasts(fit, alone):
    """A group has its own random numbers. An end of a band of 500 draws has an sd of 0.03 widths, and a gap 0.043."""
    found, expected = (each.predict(3)[["estimate", "lower", "upper"]] for each in (fit, alone))
    width = expected["upper"] - expected["lower"]
    assert (found - expected).abs().max(axis=1).lt(4.5 * 0.043 * width).all()


def records():
    """Series 0 to 5 have 40 peaks each, in records of three lengths. Series 6 has 41, and series 7 has none."""
    rng, parts = np.random.default_rng(3), []
    for label, (days, peaks) in enumerate(
        zip([730, 730, 730, 730, 1095, 365, 730, 730], [40] * 6 + [41, 0], strict=True)
    ):
        y = rng.permutation(np.append(10 + 30 * rng.pareto(8, peaks), rng.uniform(0, 10, days - peaks)))
        parts.append(pd.DataFrame({"g": label, "date": pd.date_range("2001-01-01", periods=days), "y": y}))
    frame = pd.concat(parts, ignore_index=True)
    frame.loc[frame.query("g == 1 and y < 10").index[:30], "y"] = np.nan
    return frame.assign(weight=rng.integers(1, 4, len(frame)))


@pytest.mark.parametrize(
    "options",
    [{}, {"per_year": 365}, {"years": 3}, {"per_year": 365, "where": "y > 2"}, {"years": 3, "counts": "weight"}],
    ids=str,
)
def test_stacked_peaks_keep_their_own_rates(options, tmp_path):
    fits, saved, singles = compared(records(), "y ~ gpd", tmp_path, threshold=10, missing="drop", **options)
    assert stacked(fits) == {0, 1, 2, 3, 4, 5}
    assert list(fits.failures) == [7]
    for each in (fits, saved):
        levels, tails = each.return_level(200), each.sf(15, kind="wald")
        for label, alone in singles.items():
            expected = alone.return_level(200)
            found = levels.loc[label, ["estimate", "lower", "upper"]].tolist()
            assert found == pytest.approx([expected.estimate, expected.lower, expected.upper], rel=1e-3)
            assert levels["note"][label] == " ".join(expected.notes)
            assert tails["note"][label] == " ".join(alone.sf(15, kind="wald").notes)
    if options == {"per_year": 365}:
        assert list(fits.table["years"][:6]) == pytest.approx([2, 700 / 365, 2, 2, 3, 1])


def test_records_in_years_stack_with_no_threshold(tmp_path):
    fits, _, singles = compared(panel(autoregressions(4, 36)), "y ~ normal", tmp_path, per_year=12)
    assert stacked(fits) == set(singles)
    assert list(fits.table["years"]) == pytest.approx([3] * 4)
    expected = [each.return_level(10, kind="wald").estimate for each in singles.values()]
    assert list(fits.return_level(10, kind="wald")["estimate"]) == pytest.approx(expected)


@pytest.mark.parametrize("model", ["y ~ lag(y)", "y ~ normal(c + a*lag(y) + b*lag(y, 2), sd)", "y ~ lag(x)", ARMA])
def test_lags_stack_unless_a_series_has_a_gap(model, tmp_path):
    frame = panel(autoregressions(9, 61), year=np.arange(1960, 2021))
    frame["x"] = np.random.default_rng(4).normal(size=len(frame))
    frame.loc[frame["g"] == 3, "year"] -= 10
    frame.loc[frame["g"] == 7, "year"] = np.arange(2020, 1959, -1)
    frame.loc[5 * 61 + 20, "y"] = np.nan
    frame.loc[8 * 61 + 20, ["x", "y"]] = np.inf
    # All are left with 60 rows, but series 5 lacks a value in the middle and series 6 a year.
    frame = frame.drop([61 * label for label in (0, 1, 2, 3, 4, 7, 8)] + [6 * 61 + 30]).reset_index(drop=True)
    fits, saved, singles = compared(frame, model, tmp_path, missing="drop")
    assert stacked(fits) == {0, 1, 2, 3, 4}
    assert "Conditioned on" in fits.table["note"][2]
    intervals = saved.interval()
    for label in singles.keys() & {1, 2, 3}:
        for name, expected in singles[label].interval().items():
            assert intervals.loc[(label, name), "upper"] == pytest.approx(expected.upper, rel=1e-3)
        for each in (fits, saved) if "x" not in model else ():
            assert_same_forecasts(each[label], singles[label])


def test_variances_stack_on_trading_days_and_note_a_start_in_the_wrong_units(tmp_path):
    y = returns(5, 300)
    y[[1, 3]] *= 0.05
    fits, saved, singles = compared(
        panel(y, date=pd.bdate_range("2020-01-01", periods=301).delete(100)), GARCH, tmp_path
    )
    assert stacked(fits) == set(singles) == set(range(5))
    assert list(fits.table["note"].str.contains("spread in the first row")) == [False, True, False, True, False]
    assert fits.table["note"].str.contains("holidays").all()
    assert_same_forecasts(saved[2], singles[2])


def test_rows_of_a_query_are_not_lagged_against_each_other():
    walk = {"y": np.random.default_rng(0).normal(size=50).cumsum()}
    with pytest.raises(NotApplicableError, match="depends on those before it"):
        th.fit(walk, "y ~ lag(y)").quantile(0.5, at={"y": [0, 10, 20]})


def test_a_group_with_series_of_its_own_is_fitted_alone(tmp_path):
    frame = panel(autoregressions(3, 40), unit=np.arange(40) // 20)
    assert not stacked(compared(frame, "y ~ lag(y)", tmp_path, series="unit")[0])
