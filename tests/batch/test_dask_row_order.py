"""A Dask frame gives what pandas gives, however its rows are dealt out each time that it is computed."""

from functools import partial
from itertools import count

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from batch.panels import gauges

import thetahat as th

close = partial(pd.testing.assert_frame_equal, rtol=1e-6)
same = partial(pd.testing.assert_frame_equal, check_exact=True)
TREND, LAGGED = "flow ~ normal(a + b*(year - 1990), sd)", "flow ~ normal(a + b*lag(flow), sd)"


@pytest.fixture
def frame():
    frame = gauges(5)
    return frame.assign(flow=frame["flow"] + 100 * frame["gauge"].str[1].astype(int))


def restless(frame, partitions=3, in_order=0):
    """It reads `frame` anew at each computation, and after the first few, deals the rows out at random."""
    seeds = count()

    def deal():
        if (seed := next(seeds)) < in_order:
            return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), partitions)]
        homes = np.random.default_rng(seed).integers(partitions, size=len(frame))
        return [frame[homes == i].sample(frac=1, random_state=seed) for i in range(partitions)]

    dealt = dask.delayed(deal)()
    return dd.from_delayed([dealt[i] for i in range(partitions)], frame.iloc[:0], verify_meta=False)


def test_each_group_keeps_its_own_rows_in_fits_queries_and_files(frame, tmp_path):
    fits, expected = (th.fit(x, TREND, by="gauge") for x in (restless(frame), frame))
    close(fits.table, expected.table)
    close(*(x.quantile(0.9, at={"year": 2000}, kind="wald") for x in (fits, expected)))
    assert fits["g3"].params == pytest.approx(expected["g3"].params)
    close(*(x.interval("b", kind="wald") for x in (th.load(fits.save(tmp_path / "fits")), expected)))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.merge(dd.from_pandas(pd.DataFrame({"year": np.arange(1980, 2020), "z": 1}), 3), on="year"),
        lambda x: x.shuffle("year", npartitions=5).repartition(npartitions=2),
        lambda x: x.set_index("year"),
        lambda x: x.shuffle("gauge", npartitions=9).astype({"gauge": "category"}),
    ],
)
def test_dasks_own_shuffles(frame, change):
    fits = th.fit(change(dd.from_pandas(frame, 3)), "flow ~ normal", by="gauge")
    assert fits.params["loc"].to_dict() == pytest.approx(frame.groupby("gauge")["flow"].mean().to_dict())


def test_a_seed_fixes_the_draws_and_the_bootstrap(frame):
    options = {"by": "gauge", "method": "mcmc", "draws": 200, "seed": 1}
    kept, redrawn = (th.fit(restless(frame, n), "flow ~ normal", keep_draws=n == 2, **options) for n in (2, 3))
    same(kept.quantile(0.9), redrawn.quantile(0.9))
    assert redrawn["g1"].params == kept.params.loc["g1"].to_dict()
    same(*(th.fit(restless(frame, n), "flow ~ gumbel", by="gauge", method="moments", seed=1).se for n in (2, 3)))


def test_predictions_follow_the_rows_of_a_frame_with_no_index(frame, tmp_path):
    fits = th.fit(dd.from_pandas(frame, 3).clear_divisions(), TREND, by="gauge")
    expected = th.fit(frame[frame["gauge"] == "g2"], TREND).predict()
    close(fits["g2"].predict(), expected)
    close(th.load(fits.save(tmp_path / "fits"))["g2"].predict(), expected)


@pytest.mark.parametrize("column", ["flow", "year", "gauge", "bank"])
def test_two_cells_that_change_places_are_noticed(frame, column):
    frame["bank"] = np.where(frame["year"] % 2, "left", "right")
    fits = th.fit(restless(frame), "flow ~ year + bank", by="gauge")
    rows = [
        frame.index[(frame["gauge"] == gauge) & (frame["year"] == year)][0]
        for gauge, year in (("g0", 1980), ("g1" if column == "gauge" else "g0", 1981))
    ]
    frame.loc[rows, column] = frame.loc[rows[::-1], column].to_numpy()
    with pytest.raises(th.DataError, match="changed since"):
        fits.interval(kind="wald")


@pytest.mark.parametrize(("column", "old", "new"), [("gauge", "g4", "g5"), ("bank", "right", "south")])
def test_a_label_that_is_reworded_is_noticed(frame, column, old, new):
    frame["bank"] = np.where(frame["year"] % 2, "left", "right")
    fits = th.fit(restless(frame), "flow ~ bank", by="gauge")
    frame.loc[frame[column] == old, column] = new
    with pytest.raises(th.DataError, match="changed since"):
        fits.interval(kind="wald")


def test_lags_are_fitted_in_order_or_not_at_all(frame):
    with pytest.raises(th.DataError, match="sort it by the time"):
        th.fit(restless(frame), LAGGED, by="gauge")
    frame = frame.sort_values("year", ignore_index=True)
    expected = th.fit(frame, LAGGED, by="gauge").params
    # The order is seen in the first two readings, and lost in the one that is fitted.
    close(th.fit(restless(frame, in_order=2), LAGGED, by="gauge").params, expected)
    close(th.fit(dd.from_pandas(frame[["gauge", "flow"]], 3), LAGGED, by="gauge").params, expected)


def test_several_columns_missing_labels_and_where(frame):
    frame["half"] = (frame["year"] % 2).where(frame["year"] != 1985)
    options = {"by": ["gauge", "half"], "where": 'gauge != "g2" and year > 1981', "missing": "drop"}
    fits, expected = (th.fit(x, "flow ~ normal", **options) for x in (restless(frame), frame))
    close(fits.table, expected.table)
    assert fits.notes == expected.notes
    with pytest.raises(th.DataError, match=f"5 of {len(frame)} values of 'half' are missing"):
        th.fit(restless(frame), "flow ~ normal", by="half")
    with pytest.raises(th.DataError, match="unknown value of 'gauge': 'g22'"):
        th.fit(restless(frame), "flow ~ normal", by="gauge", where='gauge != "g22"')


def test_tests_and_rankings_match_series_by_label(frame):
    frame["flow"] -= frame.groupby("gauge")["flow"].transform("mean")
    backwards = frame.astype({"gauge": pd.CategoricalDtype(["g4", "g3", "g2", "g1", "g0"])})
    null, full = th.fit(frame, "flow ~ normal", by="gauge"), th.fit(frame, TREND, by="gauge")
    close(th.lr_test(null, th.fit(restless(backwards), TREND, by="gauge")), th.lr_test(null, full))
    close(*(th.rank(x, ["flow ~ normal", TREND], by="gauge").table for x in (restless(frame), frame)))


def test_a_trough_stays_before_its_dose_or_the_fit_is_refused():
    model = "d(u)/d(t) = -k*u; initial(u) = 5; dose(u) = amount; y ~ normal(u, sd)"
    rows = pd.DataFrame({"t": np.repeat([1.0, 2, 3, 4], 2), "amount": np.tile([np.nan, 4], 4), "g": 1})
    rows["y"] = [3.1, 7.0, 4.2, 8.4, 5.1, 8.9, 5.5, 9.6]
    with pytest.raises(th.DataError, match="same 't' differ in 'amount'"):
        th.fit(restless(rows), model, by="g")
    fits = th.fit(restless(rows.assign(record=np.arange(8)), in_order=2), model, by="g")
    assert fits[1].params == pytest.approx(th.fit(rows, model).params, rel=1e-5)
