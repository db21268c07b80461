"""What a plot chooses by itself: the groups to average over, its scales, its names and its panels."""

from functools import cache

import numpy as np
import pytest
from output.figures import DATA, GROUP, N, X, Z, drawn, words

import thetahat as th

pytestmark = pytest.mark.usefixtures("headless")


@pytest.mark.parametrize("at", [{}, {"site": 2}, {"site": "new"}, {"site": "new", "plot": "new"}])
def test_a_mixed_model_is_averaged_over_the_groups_that_are_not_named(at):
    fit = nested_counts()
    (ax,) = fit.plot("curve", at=at).axes
    x, y = drawn(ax, "fitted mean")
    p = fit.params
    site = p["site_effect[2]"] if at == {"site": 2} else p["sd_site"] ** 2 / 2
    mean = np.exp(p["coef[Intercept]"] + p["coef[x]"] * x + site + p["sd_site_plot"] ** 2 / 2)
    # That of a new level is a mean of draws, which holds the parameters' uncertainty too.
    assert y == pytest.approx(mean, rel=0.15 if "new" in at.values() else 1e-3)
    assert (drawn(ax, "data")[1] == pytest.approx(fit.solution.model.table.numbers("k"), 1e-3)) == (at != {"site": 2})


def test_a_fixed_factor_has_its_colours_though_a_grouping_is_nested_in_it():
    fit = th.fit({**DATA, "block": np.arange(N) % 6}, "w ~ x + g + (1 | block/g)", method="reml")
    assert fit.plot("curve").axes[0].get_legend().get_title().get_text() == "g"


def test_intervals_in_groups_are_drawn_as_survival_curves():
    assert th.fit(DATA, "between(lower, upper) ~ g", family="weibull").plot().axes[0].get_ylabel() == "share surviving"


def test_residuals_of_grouped_trials_run_along_the_fitted_share():
    fit = th.fit({**DATA, "n": DATA["k"] + np.arange(N) + 1}, "k ~ x", family="binomial(n=n)")
    odds = np.exp(fit.params["coef[Intercept]"] + fit.params["coef[x]"] * X)
    assert fit.plot("residuals").axes[0].lines[-1].get_xdata() == pytest.approx(odds / (1 + odds))


def test_across_a_gap_a_lag_has_no_curve_and_a_hidden_state_has_a_wider_band():
    data = {"t": np.r_[:60, 90:150], "y": Z.cumsum() + X / 5}
    x, _ = drawn(th.fit(data, "y ~ lag(y)", time="t").plot("curve").axes[0], "fitted mean, given earlier rows")
    assert np.nanmax(np.diff(x)) == 1
    fit = th.fit(data, "y ~ normal(level[t], sd); level[t] ~ normal(lag(level[t]), tau)", method="mle")
    corners = fit.plot("forecast").axes[0].collections[0].get_paths()[0].vertices
    middle = fit.predict({"t": [75]})
    assert np.unique(corners[corners[:, 0] == 75, 1]) == pytest.approx([middle.lower[0], middle.upper[0]])


@cache
def nested_counts():
    rng, plots = np.random.default_rng(1), np.arange(N) % 40
    counts = rng.poisson(np.exp(1 + 0.1 * X + rng.normal(0, 0.7, 20)[plots // 2] + rng.normal(0, 0.4, 40)[plots]))
    data = {"x": X, "k": counts, "site": plots // 2, "plot": plots}
    return th.fit(data, "k ~ x + (1 | site/plot)", family="poisson", method="mle", seed=1)


@pytest.mark.parametrize("kind", ["cdf", "survival", "hazard"])
def test_intervals_that_span_decades_get_a_log_axis_though_some_start_at_zero(kind):
    upper = 10 ** np.ceil(1.5 * Z).clip(0)
    fit = th.fit({"a": np.where(upper > 1, upper / 10, 0), "b": upper}, "between(a, b) ~ lognormal")
    (ax,) = fit.plot(kind).axes
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "a to b")


def test_a_tobit_is_named_for_its_column_and_its_legend_holds_only_levels():
    (ax,) = th.fit(DATA, "between(where(w <= 2, -inf, w), where(w <= 2, 2, w)) ~ x + g").plot("data").axes
    assert ax.get_ylabel() == "w"
    assert {each.get_text() for each in ax.get_legend().texts} == {*GROUP}
    assert "▽ at most" in words(ax)


def test_a_large_intercept_has_its_own_axis_and_a_factors_levels_share_one():
    fit = th.fit({**DATA, "v": 1000 + DATA["w"]}, "v ~ z + g")
    assert [len(ax.get_yticks()) for ax in fit.plot("coefficients").axes] == [1, 3]


def test_transformed_intervals_are_named_in_the_units_that_are_drawn():
    fit = th.fit({**DATA, "hi": np.where(DATA["failed"], DATA["time"], np.nan)}, "between(log(time), log(hi)) ~ x")
    (ax,) = fit.plot("data").axes
    assert ax.get_ylabel() == "time to hi"
    assert drawn(ax, "data")[1] == pytest.approx(DATA["time"][DATA["failed"]])


def test_zeros_and_ones_are_a_factor_and_leave_the_axis_to_one_with_more_levels():
    flag = np.arange(N) % 2
    fit = th.fit({**DATA, "idle": np.arange(N) // 2 % 2, "flag": flag, "y": Z + 9 * flag}, "y ~ idle + flag + g")
    (ax,) = fit.plot("data").axes
    assert (ax.get_xlabel(), ax.get_legend().get_title().get_text()) == ("g", "flag")
    assert [each.get_text() for each in fit.plot("curve", x="flag").axes[0].get_xticklabels()] == ["0", "1"]


def test_no_group_hides_the_binary_points_of_another():
    (ax,) = th.fit({**DATA, "y": Z > 0}, "y ~ x + g", family="bernoulli").plot("data").axes
    heights = np.concatenate([np.unique(drawn(ax, name)[1]) for name in np.unique(GROUP)])
    assert len(set(heights)) == 6
    assert heights.round().tolist() == [0, 1] * 3


def test_shares_have_a_scale_that_ends_at_one_and_are_said_to_be_unadjusted():
    rows = {**DATA, "n": DATA["k"] + np.arange(N) % 3 + (DATA["k"] == 0), "h": np.where(X > 5, "a", "b")}
    figure = th.fit(rows, "k ~ g + h + z", family="binomial(n=n)").plot("curve", x="g", at={"z": 0})
    assert figure.axes[0].get_yticks().max() == 1
    assert "at z = 0, with all rows as observed" in words(figure)
