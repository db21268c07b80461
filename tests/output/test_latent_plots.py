"""The pictures of effects, smooths and processes hold what the fit says, and that lies near the truth."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates

import thetahat as th

pytestmark = pytest.mark.usefixtures("headless")


def curves(ax):
    return [np.array(each.get_data(), float) for each in ax.lines if each.get_linestyle() != "None"]


def band(ax, number=0):
    """Return the least and the greatest height of a band at each x."""
    return pd.DataFrame(ax.collections[number].get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])


@pytest.fixture(scope="module")
def growth():
    rng = np.random.default_rng(0)
    child, age = np.divmod(np.arange(180), 6)
    frame = pd.DataFrame({"child": child, "age": age, "girl": child % 2, "meal": rng.normal(size=180)})
    frame["y"] = rng.normal(2 * age + 5 * frame.girl + 3 * frame.meal + rng.normal(0, 4, 30)[child], 0.1)
    return th.fit(frame, "y ~ girl + age + meal + (1 | child)", method="reml")


def test_each_subject_has_its_own_line_through_its_own_rows(growth):
    ax = growth.plot("lines").axes[0]
    ages, heights = np.reshape(ax.lines[0].get_data(), (2, 30, 6))
    assert len(curves(ax)) == 30 and ax.get_xlabel() == "age"
    for line, x, y in zip(curves(ax), ages, heights, strict=True):
        assert np.interp(x, *line) == pytest.approx(y, abs=0.45)


def test_a_panel_differs_from_the_typical_subject_by_its_effect(growth):
    axes = growth.plot("subjects", subjects=[3, "8"]).axes
    assert [ax.get_title("left") for ax in axes] == ["3", "8"] and len(growth.plot("subjects").axes) == 24
    for ax, name in zip(axes, "38", strict=True):
        typical, own = curves(ax)
        assert own[1] - typical[1] == pytest.approx(growth.params[f"child_effect[{name}]"])
        assert (band(ax)["min"] < own[1]).all() and (own[1] < band(ax)["max"]).all()


def test_a_subject_of_an_equation_follows_its_solution():
    rng = np.random.default_rng(0)
    run, t = np.repeat(range(6), 5), np.tile([0.0, 1, 2, 4, 8], 6)
    data = {"run": run, "t": t, "c": rng.normal(10 * np.exp(-rng.lognormal(-1, 0.5, 6)[run] * t), 0.1)}
    model = "d(u)/d(t) = -k[run]*u; initial(u) = 10; c ~ normal(u, sd); k[run] ~ lognormal(m, tau)"
    fit = th.fit(data, model, series="run", method="mle")
    (x, typical), (_, own) = curves(fit.plot("subjects", subjects=[2]).axes[0])
    assert len(x) > 100 and own == pytest.approx(10 * np.exp(-fit.params["k[2]"] * x), rel=1e-3)
    assert typical == pytest.approx(10 * np.exp(-np.exp(fit.params["m"]) * x), rel=1e-3)


def test_a_subject_keeps_its_own_doses_between_its_rows():
    rng, run, t = np.random.default_rng(0), np.repeat(range(5), 6), np.tile([0.0, 2, 5, 8, 9, 14], 5)
    k, doses = rng.lognormal(-2, 0.4, 5)[run], np.where(t % 8 == 0, 10.0 + run, np.nan)
    c = rng.normal((10 + run) * (np.exp(-k * t) + (t >= 8) * np.exp(-k * (t - 8))), 0.1)
    model = "d(u)/d(t) = -k[run]*u; initial(u) = 0; dose(u) = mg; c ~ normal(u, sd); k[run] ~ lognormal(m, tau)"
    fit = th.fit({"run": run, "t": t, "mg": doses, "c": c}, model, series="run", method="mle")
    (x, own), k = curves(fit.plot("lines").axes[0])[3], fit.params["k[3]"]
    assert len(x) > 100 and own == pytest.approx(13 * (np.exp(-k * x) + (x >= 8) * np.exp(-k * (x - 8))), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"by": "girl"}, "grouping"), ({"x": "girl"}, "varies within"), ({"subjects": [99]}, "level")],
)
def test_a_wrong_choice_of_subjects_is_named(growth, options, cause):
    with pytest.raises(th.ModelError, match=cause):
        growth.plot("subjects", **options)


def test_a_smooth_is_drawn_with_the_band_of_its_query():
    rng = np.random.default_rng(0)
    x = rng.random(200)
    fit = th.fit({"x": x, "y": rng.normal(np.sin(6 * x), 0.3)}, "y ~ s(x)", method="mle")
    ends = band(fit.plot("smooths", level=0.9).axes[0]).iloc[100]
    found = fit.interval("s(x)", at={"x": ends.name}, level=0.9)
    assert list(ends) == pytest.approx([found.lower, found.upper], abs=1e-4)


def test_a_state_is_drawn_along_its_dates_with_its_forecast(tmp_path):
    rng, months = np.random.default_rng(0), pd.date_range("2015-01-01", periods=72, freq="MS")
    frame = pd.DataFrame({"month": months[:60], "y": rng.normal(rng.normal(size=60).cumsum())})
    fit = th.fit(frame, "y ~ normal(u[month], sd); u[month] ~ normal(lag(u[month]), tau)", method="mle")
    states, future = fit.states(12), fit.predict(12, "observation")
    for kind in ("states", "forecast"):
        ax = fit.plot(kind, ahead=12).axes[0]
        past, ahead = curves(ax)
        assert np.append(past[0], ahead[0, 1:]) == pytest.approx(dates.date2num(months))
        assert np.append(past[1], ahead[1, 1:]) == pytest.approx(states.estimate.to_numpy())
    assert band(ax, 2).to_numpy()[1:] == pytest.approx(states[["lower", "upper"]].to_numpy()[60:], rel=1e-3)
    assert band(ax, 3)[1:].to_numpy() == pytest.approx(future[["lower", "upper"]].to_numpy())
    assert "<svg" in fit.report(tmp_path / "report.html").read_text("utf-8")


def test_a_forecast_that_needs_future_covariates_is_left_out_unless_asked_for():
    rng, (shop, t) = np.random.default_rng(0), np.divmod(np.arange(150), 30)
    data = {"shop": shop, "t": t, "x": rng.normal(size=150)}
    data["y"] = rng.normal(data["x"] + rng.normal(size=150).cumsum())
    fit = th.fit(data, "y ~ normal(u[t] + b*x, sd); u[t] ~ normal(lag(u[t]), tau)", series="shop", method="mle")
    assert [len(curves(ax)) for ax in fit.plot().axes[:2]] == [4, 8]
    last = fit.states(3).query("shop == 2").estimate.to_numpy()[-4:]
    assert curves(fit.plot("states", ahead=3).axes[0])[5][1] == pytest.approx(last)
    with pytest.raises(th.DataError, match="'x'"):
        fit.plot("forecast", ahead=3)


def test_a_process_is_drawn_through_a_gap_with_a_wider_band():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0, 4, 40), rng.uniform(7, 10, 30))
    fit = th.fit({"x": x, "y": rng.normal(np.sin(2 * x), 0.1)}, "y ~ normal(gp(x), sd)", method="mle")
    ends = band(fit.plot("gp").axes[0])
    assert ends.to_numpy() == pytest.approx(fit.predict({"x": ends.index})[["lower", "upper"]].to_numpy(), abs=1e-3)
    assert np.ptp(ends.loc[5.4:5.6].to_numpy(), 1).min() > 3 * np.ptp(ends.loc[1:3].to_numpy(), 1).max()


def test_a_process_of_two_inputs_is_a_map_with_its_peak_in_place():
    rng = np.random.default_rng(0)
    east, north = rng.random((2, 100))
    y = rng.normal(np.exp(-12 * ((east - 0.7) ** 2 + (north - 0.3) ** 2)), 0.03)
    fit = th.fit({"east": east, "north": north, "y": y}, "y ~ gp(east, north)", method="mle")
    ax = fit.plot("gp").axes[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")
    assert ax.collections[0].get_paths()[-1].vertices.mean(0) == pytest.approx([0.7, 0.3], abs=0.04)
    assert len(fit.plot().axes) == 4
