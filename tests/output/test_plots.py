"""What the figures hold is compared with SciPy and with closed forms, through the artists that were drawn."""

import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from output.figures import DATA, GROUP, LIFE, N, X, Z, drawn, words
from scipy import optimize, stats

import thetahat as th
from thetahat.output.plots import KINDS, empirical, save_figure
from thetahat.output.plots.kinds import applicable
from thetahat.output.plots.subject import Subject
from thetahat.output.plots.ticks import InFull

MODELS = {
    "sample": "life ~ weibull",
    "counts": "k ~ poisson",
    "survival": "survival(time, failed) ~ weibull",
    "intervals": "between(lower, upper) ~ gamma",
    "late entry": "life ~ truncated(weibull, lower=entry)",
    "line": "y ~ normal(a*x + b, sd); a ~ normal(0, 10); b ~ normal(0, 10); sd ~ halfnormal(5)",
    "several": "w ~ x + z + g",
    "factor": "w ~ g",
    "two responses": "y ~ normal(a*x + b, sd); k ~ poisson(exp(c + d*z))",
}


@cache
def fit_of(name):
    return th.fit(DATA, MODELS[name], seed=1)


pytestmark = pytest.mark.usefixtures("headless")


def histogram_of(ax):
    corners = ax.patches[0].get_xy()
    corners = corners[: len(corners) // 4 * 4].reshape(-1, 4, 2)
    return np.append(corners[:, 0, 0], corners[-1, 2, 0]), corners[:, 1, 1]


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_draws_or_says_which_do(name):
    fit = fit_of(name)
    kinds = applicable(Subject.of(fit.solution))
    for kind in [None, *kinds]:
        assert all(ax.has_data() for ax in fit.plot(kind).axes)
    for kind in KINDS.keys() - set(kinds):
        with pytest.raises(th.ModelError, match=f"the {kind} plot needs .*; this fit has {kinds[0]}, "):
            fit.plot(kind)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("densty", {}, "did you mean 'density'"),
        ("curve", {"bins": 3}, "no option 'bins'; it takes x="),
        ("curve", {"x": "life"}, "unknown covariate 'life'"),
        ("loglik", {"parameter": "c"}, "unknown parameter 'c'"),
        ("trace", {"truth": {"A": 1}}, "did you mean 'a'"),
        ("acf", {"lags": 0}, "positive whole number"),
        ("trace", {"ax": "left"}, "Matplotlib axes"),
    ],
)
def test_bad_requests_name_the_cause(kind, options, message):
    with pytest.raises(th.ModelError, match=message):
        fit_of("line").plot(kind, **options)


def test_density_shows_the_fitted_and_the_true_law_over_a_unit_histogram():
    fit = fit_of("sample")
    (ax,) = fit.plot("density", truth={"shape": 1.5, "scale": 10}).axes
    for name, (shape, scale) in {"fitted": fit.params.values(), "true": (1.5, 10)}.items():
        x, y = drawn(ax, name)
        assert y[x > 0] == pytest.approx(stats.weibull_min(shape, scale=scale).pdf(x[x > 0]))
    edges, heights = histogram_of(ax)
    assert heights == pytest.approx(np.histogram(LIFE, edges, density=True)[0])


def test_counted_rows_plot_as_the_repeated_rows_do():
    values, times = np.unique(DATA["k"], return_counts=True)
    counted = th.fit({"k": values, "times": times}, "k ~ poisson", counts="times")
    edges, heights = histogram_of(counted.plot("density").axes[0])
    assert np.diff(edges) == pytest.approx(1)
    assert heights[heights > 0] == pytest.approx(times / N)


def test_censored_values_do_not_pile_up_in_the_histogram():
    edges, heights = histogram_of(fit_of("survival").plot("density").axes[0])
    assert heights @ np.diff(edges) == pytest.approx(DATA["failed"].mean())


def test_a_heavy_tail_does_not_squeeze_the_view():
    values = np.random.default_rng(1).standard_cauchy(5000)
    figure = th.fit(values, "cauchy").plot("density")
    assert np.ptp(figure.axes[0].get_xlim()) < 60 < np.ptp(values) / 10
    assert "out of view" in words(figure)


def test_a_transformed_response_is_drawn_in_its_own_units():
    (ax,) = th.fit(DATA, "log10(life) ~ normal").plot("qq").axes
    x, y = drawn(ax, "data")
    expected = stats.norm(np.log10(LIFE).mean(), np.log10(LIFE).std()).ppf((np.arange(N) + 0.5) / N)
    assert (x, y) == (pytest.approx(10**expected, rel=1e-5), pytest.approx(np.sort(LIFE)))


@pytest.mark.parametrize("family", ["normal", "lognormal", "weibull", "gumbel", "exponential", "loglogistic"])
def test_a_family_is_a_straight_line_on_its_paper(family):
    (ax,) = th.fit(LIFE, family).plot("probability").axes
    x, y = drawn(ax, "fitted")
    x, y = np.log(x[x > 0]) if ax.get_xscale() == "log" else x[x > 0], y[x > 0]
    assert y == pytest.approx(np.polyval(np.polyfit(x, y, 1), x), abs=1e-6)


def test_kaplan_meier_agrees_with_scipy():
    times, failed = np.ceil(LIFE), Z > -0.5
    steps = empirical.estimate(times, np.where(failed, times, np.inf), np.ones(N))
    expected = stats.ecdf(stats.CensoredData.right_censored(times, ~failed)).cdf
    assert steps.cdf(np.unique(times)) == pytest.approx(expected.evaluate(np.unique(times)))


def test_delayed_entry_counts_only_those_at_risk():
    times, entries = np.array([2.0, 3, 5, 6]), np.array([0.0, 0, 2.5, 4])
    steps = empirical.estimate(times, times, np.ones(4), entries)
    assert 1 - steps.reached == pytest.approx([1 / 2, 1 / 4, 1 / 8, 0])
    # Turnbull's iteration must reach the same answer.
    assert empirical.estimate(times, times, np.ones(4), entries, np.full(4, 9.0)).mass == pytest.approx(
        steps.mass, 1e-5
    )


def test_turnbull_is_isotonic_regression_for_one_inspection_each():
    seen, dead = np.sort(X), (LIFE < X)[np.argsort(X)]
    steps = empirical.estimate(np.where(dead, -np.inf, seen), np.where(dead, seen, np.inf), np.ones(N))
    # The iteration creeps where two blocks tie, so it is held to about a pixel.
    assert steps.cdf(seen) == pytest.approx(optimize.isotonic_regression(dead.astype(float)).x, abs=5e-3)


def test_return_levels_over_a_threshold_are_in_years():
    rain = np.random.default_rng(2).exponential(10, 3650)
    fit = th.fit(rain, "genpareto", threshold=20, per_year=365)
    (ax,) = fit.plot("return_level", interval="wald").axes
    periods, levels = drawn(ax, "fitted")
    law = stats.genpareto(fit.params["shape"], 20, fit.params["scale"])
    assert levels == pytest.approx(law.isf(10 / (periods * (rain > 20).sum())))
    assert drawn(ax, "data")[:, -1] == pytest.approx([20, rain.max()])


@pytest.mark.parametrize("truth", [{}, {"a": 2, "b": 1, "sd": 1}])
def test_loglik_holds_the_others_at_the_truth_or_the_estimate(truth):
    fit = fit_of("line")
    figure, held = fit.plot("loglik", parameter="a", truth=truth), truth or fit.params
    a, y = figure.axes[0].lines[0].get_data()
    assert y == pytest.approx(stats.norm(a[:, None] * X + held["b"], held["sd"]).logpdf(DATA["y"]).sum(1))
    assert y.max() - max(y[0], y[-1]) > 10
    assert f"b and sd held at their {'true values' if truth else 'estimates'}" in words(figure)


def test_the_trace_includes_the_warm_up():
    fit = th.fit(DATA, MODELS["line"], sampler="metropolis", chains=1, draws=300, warmup=200, seed=1)
    steps, values = fit.plot("trace", parameters="b").axes[0].lines[0].get_data()
    assert len(steps) == 500
    assert values[200:] == pytest.approx(fit.draws["b"][0])


def test_residuals_of_a_normal_regression_are_the_standardised_ones():
    fit = fit_of("line")
    x, z = fit.plot("residuals", x="z").axes[0].lines[-1].get_data()
    a, b, sd = fit.params.values()
    assert (x, z) == (pytest.approx(Z), pytest.approx((DATA["y"] - a * X - b) / sd))


@pytest.mark.parametrize(("model", "fits"), [("k ~ negbinom", True), ("k ~ poisson", False)])
def test_residuals_of_counts_are_normal_only_under_the_right_family(model, fits):
    counts = {"k": np.random.default_rng(3).negative_binomial(2, 0.4, 2000)}
    z = th.fit(counts, model, seed=1).plot("residuals").axes[0].lines[-1].get_ydata()
    assert (stats.kstest(z, "norm").pvalue > 1e-3) == fits


def test_a_curve_colours_a_factor_and_adjusts_the_data_for_what_it_holds():
    (ax,) = fit_of("several").plot("curve", x="x", at={"z": 2}).axes
    x, y = drawn(ax, "_a")
    assert y == pytest.approx(x + 5 * 2 + 3, abs=0.5)


def test_names_stay_plain_text():
    data = {"_cost $ or $": X, r"\frac{ é": DATA["w"], "g": GROUP}
    figure = th.fit(data, r"`\frac{ é` ~ `_cost $ or $` + g").plot("curve")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    for name in ("_cost $ or $", r"\frac{ é", "_a", "$b$", r"c\d"):
        assert f">{name}</text>" in svg.getvalue()


@pytest.mark.filterwarnings("error:Glyph")
def test_other_scripts_fall_back_on_an_installed_font():
    if not any("CJK" in path for path in matplotlib.font_manager.findSystemFonts()):
        pytest.skip("no Chinese font is installed")
    th.fit({"流量": LIFE}, "gamma").plot("histogram").savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("ticks", "labels"),
    [
        ([0, 0.05, 0.1], ["0.00", "0.05", "0.10"]),
        ([0, 5e-9, 1e-8, 1.5e-8], ["0", "5e−9", "1e−8", "1.5e−8"]),
        ([1e9, 1e9 + 2], ["1000000000", "1000000002"]),
    ],
)
def test_ticks_need_no_offset(ticks, labels):
    assert InFull().format_ticks(ticks) == labels


def test_figures_reach_pyplot_without_piling_up_or_changing_its_settings():
    own, before = pyplot.figure(), dict(matplotlib.rcParams)
    figures = [weakref.ref(fit_of("counts").plot("histogram")) for _ in range(25)]
    gc.collect()
    assert [figure() for figure in figures if figure()] == [pyplot.gcf()]
    assert pyplot.fignum_exists(own.number)
    assert dict(matplotlib.rcParams) == before


def test_a_released_figure_can_still_be_saved(tmp_path):
    figure = fit_of("counts").plot("histogram")
    fit_of("counts").plot("histogram")
    for ending, start in {"png": b"\x89PNG", "svg": b"<?xml", "PDF": b"%PDF"}.items():
        assert save_figure(figure, tmp_path / f"plot.{ending}").read_bytes().startswith(start)
    with pytest.raises(th.ModelError, match=r"\.png, \.svg or \.pdf"):
        save_figure(figure, tmp_path / "plot.doc")
    assert len(list(tmp_path.iterdir())) == 3


def test_another_thread_stays_clear_of_pyplot():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(fit_of("counts").plot, "histogram").result().axes
    assert not pyplot.get_fignums()


def test_the_users_axes_are_used_or_divided():
    figure, (left, right) = pyplot.subplots(1, 2)
    assert fit_of("line").plot("curve", ax=left) is figure
    assert fit_of("line").plot("trace", ax=right) is figure
    assert [ax.get_ylabel() for ax in figure.axes] == ["y", "a", "b", "sd"]
    assert pyplot.get_fignums() == [figure.number]
    with pytest.raises(th.ModelError, match="3 panels"):
        fit_of("line").plot("trace", ax=[left, right])


def test_many_rows_make_a_small_figure_that_keeps_the_outlier():
    x = np.random.default_rng(4).normal(size=(2, 200_000))
    x[1, 77] = 40
    (ax,) = th.fit({"x": x[0], "y": x[1]}, "y ~ x").plot("data").axes
    (points,) = ax.lines
    assert len(points.get_ydata()) < 25_000
    assert points.get_ydata().max() == 40
    assert points.get_rasterized()


def test_a_comparison_shows_each_method_and_the_truth():
    table = th.compare(LIFE, "gamma", methods=["moments", "mle"], truth={"shape": 2, "scale": 4}, seed=1)
    top, shape, _ = table.plot().axes
    for method, fit in table.items():
        x, y = drawn(top, method)
        assert y[x > 0] == pytest.approx(stats.gamma(fit.params["shape"], scale=fit.params["scale"]).pdf(x[x > 0]))
    assert shape.collections[0].get_offsets()[:, 0].tolist() == [fit.params["shape"] for fit in table.values()]
    assert shape.lines[0].get_xdata()[0] == 2
    with pytest.raises(th.ModelError, match="choose from density"):
        table.plot("trace")


def test_a_ranking_shows_akaike_weights():
    ranking = th.rank(LIFE, ["gamma", "weibull", "lognormal"])
    odds = np.exp(-np.array([fit.aic for fit in ranking]) / 2 + ranking.best.aic / 2)
    assert [bar.get_width() for bar in ranking.plot().axes[-1].patches] == pytest.approx(odds / odds.sum())


def test_a_lagged_covariate_is_drawn_along_the_rows_that_count():
    fit = th.fit(DATA, "y ~ normal(a*lag(x), sd)")
    rows, means = drawn(fit.plot("curve").axes[0], "fitted mean, given earlier rows")
    assert (rows, means) == (pytest.approx(np.arange(2, N + 1)), pytest.approx(fit.params["a"] * X[:-1]))
    assert len(fit.plot("residuals").axes[0].lines[-1].get_ydata()) == N - 1


@pytest.mark.parametrize(
    ("doses", "scale"), [([0, 0.01, 0.1, 1, 10], "symlog"), ([0.01, 0.1, 1, 10], "log"), (range(9), "linear")]
)
def test_a_series_of_dilutions_gets_a_log_axis(doses, scale):
    dose = np.repeat(doses, 4)
    data = {"dose": dose, "y": np.random.default_rng(0).normal(dose / (1 + dose), 0.05)}
    (ax,) = th.fit(data, "y ~ normal(top*dose/(k + dose), sd)").plot("curve").axes
    assert ax.get_xscale() == scale
    assert ax.get_xlim()[0] < dose.min() and dose.max() < ax.get_xlim()[1]


def test_rivals_for_truncated_data_are_not_drawn_apart_by_what_truncation_hid():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.lognormal(0, 1.5, 3000), "least": rng.choice([1.0, 2.0], 3000)}).query("y > least")
    ranking = th.rank(data, ["lognormal", "weibull"], response="y ~ truncated(..., lower=least)")
    assert abs(np.diff([fit.cdf(1).estimate for fit in ranking])) > 0.1
    first, second = (line.get_ydata() for line in ranking.plot().axes[0].lines[-2:])
    assert np.nanmax(abs(first - second)) < 0.02


def test_groups_are_drawn_by_name_and_a_kind_needs_one_of_them():
    fits = th.fit(DATA, "life ~ weibull", by="g")
    shape, _ = fits.plot().axes
    assert shape.collections[0].get_offsets()[:, 0].tolist() == fits.params["shape"].tolist()
    assert [each.get_text() for each in shape.get_yticklabels()] == list(fits)
    with pytest.raises(th.ModelError, match="for one group"):
        fits.plot("qq")
