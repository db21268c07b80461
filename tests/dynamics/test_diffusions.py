import numpy as np
import pytest
from dynamics.checks import assert_gradient_matches_differences, assert_recovers, bound, loglik
from scipy import interpolate, linalg, optimize, stats

import thetahat as th

OU = "d(x) = k*(m - x)*d(t) + s*d(W); initial(x) = 1"
GBM = "d(x) = m*x*d(t) + s*x*d(W); initial(x) = 1"
CIR = "d(x) = k*(m - x)*d(t) + s*sqrt(x)*d(W); initial(x) = 1"
# The same process, written so that its exact law goes unnoticed.
DISGUISED = CIR.replace("sqrt(x)", "exp(log(x)/2)")
TRUTH = {"k": 1.0, "m": 3.0, "s": 0.8}
t = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.3, 400))


def cir_law(x, span, k, m, s):
    scale = s**2 * -np.expm1(-k * span) / (4 * k)
    return stats.ncx2(4 * k * m / s**2, x * np.exp(-k * span) / scale, scale=scale)


def cir_path(times):
    rng, path = np.random.default_rng(1), [3.0]
    for span in np.diff(times):
        scale = 0.64 * -np.expm1(-span) / 4
        path.append(scale * rng.noncentral_chisquare(12 / 0.64, path[-1] * np.exp(-span) / scale))
    return np.array(path)


@pytest.fixture(scope="module")
def x():
    return cir_path(t)


def test_ornstein_uhlenbeck_has_its_exact_law_in_any_order_of_rows(x):
    kept = np.exp(-np.diff(t))
    truth = stats.norm.logpdf(x[1:], 3 + (x[:-1] - 3) * kept, 0.8 * np.sqrt((1 - kept**2) / 2)).sum()
    order = np.random.default_rng(0).permutation(len(t))
    assert loglik(bound({"t": t[order], "x": x[order]}, OU), TRUTH) == pytest.approx(truth, rel=1e-12)


def test_geometric_brownian_motion_has_its_closed_form_estimate(x):
    spans, returns = np.diff(t), np.diff(np.log(x))
    growth = returns.sum() / spans.sum()
    variance = np.mean((returns - growth * spans) ** 2 / spans)
    assert th.fit({"t": t, "x": x}, GBM).params == pytest.approx({"m": growth + variance / 2, "s": variance**0.5}, 1e-6)


@pytest.mark.parametrize("s", [0.05, 0.4, 0.8, 2, 3, 10])
def test_the_square_root_process_has_its_exact_law(x, s):
    params = TRUTH | {"s": s}
    exact = cir_law(x[:-1], np.diff(t), **params).logpdf(x[1:]).sum()
    assert loglik(bound({"t": t, "x": x}, CIR), params) == pytest.approx(exact, rel=1e-10)


def test_more_hops_bring_the_density_as_near_as_they_must(x):
    exact = cir_law(x[:-1], 8 * np.diff(t), **TRUTH).logpdf(x[1:]).sum()
    errors = [abs(loglik(bound({"t": 8 * t, "x": x}, DISGUISED, level), TRUTH) - exact) for level in (0, 3)]
    assert errors[1] < 0.02 < errors[0] / 10
    assert_gradient_matches_differences(bound({"t": 8 * t, "x": x}, DISGUISED, 2), TRUTH, rtol=1e-3)


def test_rows_too_far_apart_for_the_finest_hops_are_named():
    text = "d(x) = (a*sin(8*x) - x)*d(t) + d(W); initial(x) = 0"
    data = th.simulate(text, {"a": 6}, data={"t": np.arange(200) * 2.0}, seed=1)
    with pytest.raises(th.FitError, match="too far apart"):
        th.fit(data, text, start={"a": 6})


def test_a_corner_in_the_drift_does_not_bias_the_estimate_unseen():
    """The series knows nothing of a corner, so its own terms cannot show its error."""
    text = "d(x) = -(a*max(x, 0) + min(x, 0)/2)*d(t) + d(W); initial(x) = 0"
    path = th.simulate(text, {"a": 3}, data={"t": np.arange(300.0)}, seed=1)["x"].to_numpy()
    # The generator on a fine grid, whose exponential is the transition matrix.
    grid, gap = np.linspace(-5, 3, 401, retstep=True)
    tilt = np.exp(-gap * np.maximum(3 * (grid[1:] - gap / 2), (grid[1:] - gap / 2) / 2))
    rates = (np.diag(tilt, 1) + np.diag(1 / tilt, -1)) / (2 * gap**2)
    logs = np.log(linalg.expm(rates - np.diag(rates.sum(1))) / gap + 1e-300)
    exact = interpolate.RectBivariateSpline(grid, grid, logs).ev(path[:-1], path[1:]).sum()
    coarse, finer, fine = (loglik(bound({"t": np.arange(300.0), "x": path}, text, k), {"a": 3}) for k in (0, 1, 4))
    assert abs(finer - coarse) > abs(exact - coarse) / 3 > 5 * abs(exact - fine)


def test_the_mean_of_a_row_far_from_the_last_is_simulated():
    times = 8 * t[:200]
    x = cir_path(times)
    fit = th.fit({"t": times, "x": x}, DISGUISED, seed=1)
    law = cir_law(x[:-1], np.diff(times), **fit.params)
    assert (np.abs(fit.predict()["estimate"][1:] - law.mean()) < 4.5 * law.std() / np.sqrt(2000)).all()


def test_the_series_is_far_nearer_an_exact_transition_than_euler_is(x):
    exact = cir_law(x[:-1], np.diff(t), **TRUTH).logpdf(x[1:]).sum()
    euler = stats.norm.logpdf(x[1:], x[:-1] + (3 - x[:-1]) * np.diff(t), 0.8 * np.sqrt(x[:-1] * np.diff(t))).sum()
    error = abs(loglik(bound({"t": t, "x": x}, DISGUISED), TRUTH) - exact)
    assert error < 0.001
    assert error < abs(euler - exact) / 100


@pytest.mark.parametrize("stretch", [1, 4, 8])
def test_the_estimate_is_that_of_the_exact_likelihood(stretch):
    times = stretch * t
    x = cir_path(times)
    best = optimize.minimize(lambda p: -cir_law(x[:-1], np.diff(times), *p).logpdf(x[1:]).sum(), [1, 3, 0.8])
    fit = th.fit({"t": times, "x": x}, DISGUISED)
    for name, value in zip(TRUTH, best.x, strict=True):
        assert abs(fit.params[name] - value) < 0.05 * fit.se[name]


@pytest.mark.parametrize("text", [OU, CIR, CIR.replace("sqrt(x)", "x^g")])
def test_gradients_match_differences(x, text):
    model = bound({"t": t, "x": x}, text)
    assert_gradient_matches_differences(model, dict.fromkeys(model.names, 0.7))


@pytest.mark.parametrize("text", [CIR, DISGUISED])
def test_draws_follow_the_exact_transition(text):
    data = {"t": np.tile([0, 0.7], 5000), "path": np.arange(10_000) // 2}
    ends = th.simulate(text, TRUTH, data=data, series="path", seed=1)["x"][1::2]
    assert stats.kstest(ends, cir_law(1, 0.7, **TRUTH).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        (OU, TRUTH),
        (CIR, TRUTH | {"s": 2.5}),
        ("d(x) = (a*x - b*x^3)*d(t) + s*d(W); initial(x) = 1", {"a": 1, "b": 1, "s": 0.7}),
        ("d(x) = k*(b*w - x)*d(t) + s*d(W); initial(x) = 0", {"k": 2, "b": 5, "s": 0.7}),
    ],
)
def test_simulated_parameters_are_recovered(text, truth):
    assert_recovers(text, truth, data={"t": t, "w": np.sin(t)})


def test_a_free_power_of_the_level_is_fitted_to_a_long_series_without_refinement():
    """The comb's own error adds up over the rows, and the series once made peaks of its own far from the data."""
    times = np.arange(15_000) / 12
    fit = th.fit({"t": times, "x": cir_path(times)}, CIR.replace("sqrt(x)", "x^g"))
    assert abs(fit.params["g"] - 0.5) < 4 * fit.se["g"]
    assert fit.diagnostics["refinement"] == 0


def test_a_forecast_has_the_exact_band(x):
    fit = th.fit({"t": t, "x": x}, CIR, seed=1)
    law = cir_law(x[-1], 0.1, **fit.params)
    (estimate, _, lower, upper) = fit.predict({"t": [t[-1] + 0.1]}, "observation").iloc[0]
    np.testing.assert_allclose([estimate, lower, upper], [law.mean(), *law.interval(0.95)], atol=0.1 * law.std())
    np.testing.assert_allclose(fit.predict()["estimate"][1:], cir_law(x[:-1], np.diff(t), **fit.params).mean())
    with pytest.raises(th.DataError, match="after the last"):
        fit.predict({"t": [1.0]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OU.replace("d(t)", "d(whole)"), "the same 'whole'"),
        (OU.replace("*d(W)", ""), "drift"),
        (OU.replace("(m - x)", "(m*t - x)"), "cannot use 't'"),
        (OU.replace("(m - x)", "where(x > m, -1, 1)"), "min, max or logistic"),
        (OU.replace("d(x)", "d(u)"), "x and t are columns"),
    ],
)
def test_slips_are_named(x, text, message):
    with pytest.raises(th.Error, match=message):
        th.fit({"t": t, "x": x, "whole": t.round()}, text)


@pytest.mark.parametrize(("text", "rows", "bands"), [(DISGUISED, 60, 2), (CIR, 1100, 0)])
def test_the_plot_has_the_mean_of_each_step(text, rows, bands):
    times = np.arange(rows) / 10
    data = th.simulate(CIR, TRUTH, data={"t": times}, seed=1)
    fit = th.fit(data, text)
    (ax,) = fit.plot().axes
    (curve,) = [line for line in ax.lines if line.get_linestyle() == "-"]
    truth = cir_law(data["x"].to_numpy()[:-1], 0.1, **fit.params).mean()
    np.testing.assert_allclose(curve.get_ydata(), truth, rtol=1e-3)
    assert len(ax.collections) == bands


def test_a_square_root_process_is_forecast_though_its_pull_is_in_doubt():
    rng, r = np.random.default_rng(0), [5.0]
    for shock in rng.normal(size=199):
        r.append(r[-1] + 0.1 * (5 - r[-1]) / 12 + 0.3 * np.sqrt(r[-1] / 12) * shock)
    fit = th.fit({"t": np.arange(200) / 12, "r": r}, "d(r) = k*(m - r)*d(t) + s*sqrt(r)*d(W)", seed=1)
    assert fit.params["k"] < 2.5 * fit.se["k"]
    ahead = fit.predict(1, "observation").iloc[0]
    assert ahead["se"] == pytest.approx(fit.params["s"] * np.sqrt(r[-1] / 12), rel=0.1)
    assert fit.predict(kind="observation")["upper"][1:].notna().all()
