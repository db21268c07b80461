"""`axis=`."""

import numpy as np
import pytest
import xarray as xr
from batch.panels import maxima

import thetahat as th


def rainfall():
    coords = {"time": np.arange(1980, 2020), "lat": ("lat", [3.5, 2.0, 1.0], {"units": "degrees"}), "lon": list("abcd")}
    rain = xr.DataArray(maxima(3, 40, 4), coords, ("lat", "time", "lon"), "rain")
    rain[0, :, 0] = np.nan
    rain[1, 5:9, 2] = np.nan
    return rain


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_each_axis_gives_the_closed_form(axis):
    data = maxima(6, 7, 8)
    found = th.fit(data, "normal", axis=axis).to_xarray()
    np.testing.assert_allclose(found["loc"], data.mean(axis), rtol=1e-8)
    np.testing.assert_allclose(found["scale"], data.std(axis), rtol=1e-7)


def test_gaps_masks_and_sentinels_are_dropped_and_counted():
    data = maxima(3, 30)
    data[1, :4] = -999
    for given, options in [
        (np.ma.masked_less(data, 0), {}),
        (np.where(data < 0, np.nan, data), {}),
        (data, {"na": -999}),
    ]:
        table = th.fit(given, "normal", axis=1, **options).table
        assert list(table["n"]) == [30, 26, 30]
        assert table["loc"][1] == pytest.approx(data[1, 4:].mean())
    strict = th.fit(np.ma.masked_less(data, 0), "normal", axis=1, missing="error")
    assert "index 0 along axis 1" in strict.failures[1]


def test_a_data_array_keeps_its_coordinates():
    rain = rainfall()
    fits = th.fit(rain, "normal", axis="time")
    found = fits.to_xarray()
    xr.testing.assert_allclose(found["loc"], rain.mean("time"))
    xr.testing.assert_equal(found["n"], rain.count("time"))
    assert found["lat"].attrs == {"units": "degrees"}
    assert list(fits.failures) == [(3.5, "a")]
    levels = fits.to_xarray(fits.return_level([10, 100]))["estimate"]
    assert levels.sel(lat=2.0, lon="c", period=100) == pytest.approx(fits[2.0, "c"].return_level(100).estimate)
    with pytest.raises(th.ModelError, match="whole table"):
        fits.to_xarray(fits.table[::-1])


def test_a_covariate_runs_along_the_axis():
    rain = rainfall()[1:].fillna(100)
    slopes, model = rain.polyfit("time", 1)["polyfit_coefficients"].sel(degree=1), "rain ~ normal(a + b*time, sd)"
    named = {"rain": rain.values, "time": rain["time"].values}
    everywhere = rain.to_dataset().assign(clock=rain["time"] + 0 * rain)
    for fits in (
        th.fit(rain, model, axis="time"),
        th.fit(named, model, axis=1),
        th.fit(everywhere, model.replace("time", "clock"), axis="time"),
    ):
        np.testing.assert_allclose(fits.to_xarray()["b"], slopes, rtol=1e-6)


def test_where_chooses_along_the_axis():
    rain = rainfall()
    found = th.fit(rain, "normal", axis="time", where="time >= 2000").to_xarray()
    xr.testing.assert_allclose(found["loc"], rain.sel(time=slice(2000, None)).mean("time"))


@pytest.mark.parametrize(
    ("data", "axis", "words"),
    [
        (np.ones(5), 0, "two or more dimensions"),
        (np.ones((2, 5)), 2, "from -2 to 1"),
        (np.ones((0, 5)), 1, "empty"),
        ([[1, 2], [3]], 1, "differ in length"),
        ({"x": np.ones((2, 5)), "t": np.ones(2)}, 1, "'t' has shape"),
        (rainfall(), "tim", "did you mean 'time'"),
    ],
)
def test_a_wrong_shape_is_named(data, axis, words):
    with pytest.raises(th.Error, match=words):
        th.fit(data, "normal", axis=axis)


@pytest.mark.parametrize("model", ["y ~ normal(mu, err)", "normal(mu, err)"])
@pytest.mark.parametrize("as_coordinate", [False, True])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_value_for_each_series_is_data_and_no_parameter(model, as_coordinate, lazy):
    data = xr.Dataset({"y": (("t", "s"), maxima(25, 3)), "err": ("s", [1.0, 2, 3])})
    data = data.set_coords("err") if as_coordinate else data
    fits = th.fit(data.chunk(s=2) if lazy else data, model, axis="t")
    assert list(fits.params) == ["mu"]
    np.testing.assert_allclose(fits.se["mu"], np.array([1, 2, 3]) / 5, rtol=1e-6)


def test_a_coordinate_on_the_whole_grid_is_a_covariate():
    y, err = maxima(25, 3), np.linspace(1, 4, 75).reshape(3, 25)
    data = xr.DataArray(y, {"err": (("s", "t"), err)}, ("t", "s"), "y")
    found = th.fit(data, "y ~ normal(mu, err)", axis="t").params["mu"]
    np.testing.assert_allclose(found, np.average(y.T, 1, err**-2), rtol=1e-8)


def test_the_grid_is_that_of_the_variables_in_the_model():
    others = {"time_bnds": (("time", "bnds"), maxima(30, 2)), "temp": (("time", "level", "station"), maxima(30, 4, 5))}
    data = xr.Dataset(others | {"rain": (("time", "station"), maxima(30, 5))})
    for fits in th.fit(data, "rain ~ normal", axis="time"), th.fit(data, "normal", column="rain", axis="time"):
        np.testing.assert_allclose(fits.params["loc"], data["rain"].mean("time"))
    with pytest.raises(th.DataError, match="one grid"):
        th.fit(data[["time_bnds", "rain"]], "normal", axis="time")


@pytest.mark.parametrize(
    "change", [lambda data: data["y"].sort(axis=0), lambda data: np.negative(t := data["t"], out=t)]
)
def test_any_change_to_the_data_stops_queries_and_saving(change, tmp_path):
    data = {"y": maxima(40, 3), "t": np.arange(40.0)}
    fits = th.fit(data, "y ~ gumbel(loc=a + b*t)", axis=0)
    change(data)
    for use in lambda: fits.interval("b"), lambda: fits[0], lambda: fits.save(tmp_path / "fits.thetahat"):
        with pytest.raises(th.DataError, match="changed since"):
            use()
