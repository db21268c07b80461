"""Mistakes in the data or the discretisation that once passed unseen."""

import numpy as np
import pytest
from dynamics.checks import bound, solution
from scipy.special import erfc

import thetahat as th
from thetahat.estimators.base import Options
from thetahat.estimators.setup import checked_guess

EXACT = "; y ~ normal(u, 1e-12)"
DECAY = "d(u)/d(t) = -k*u; initial(u) = 0; "
ROD = "d(u)/d(t) = D*d(u, x, x); initial(u) = 0; boundary(u, 0) = 1; boundary(u, 1) = 0"
GARCH = "r ~ normal(mu, sqrt(h)); h = w + a*lag(r - mu)^2 + b*lag(h); initial(h) = 1"
ORAL = """d(gut)/d(t) = -ka*gut; d(body)/d(t) = ka*gut - ke*body; initial(gut) = 0; initial(body) = 0
    dose(gut) = amount; y ~ lognormal(log(body/V), sd)"""


def solved(text, params, **data):
    return th.simulate(text + EXACT, params, data=data, seed=1)["y"].to_numpy()


def noted(fit, words):
    return any(words in note for note in fit.notes)


@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("max(0, 1 - abs(t - 50))", 1),
        ("(abs(t - 50) < 1)", 2),
        ("(sin(t) > 0.99)", 32 * np.arccos(0.99)),
        ("(abs(t - at) < 1e-4)", 2e-4),
        ("exp(-((t - at)/1e-5)^2)", 1e-5 * np.sqrt(np.pi)),
        ("exp(-(log(t/at)/1e-6)^2)", 37.3e-6 * np.sqrt(np.pi)),
        ("(logistic((t - at)*1e5) - logistic((t - at - 1e-3)*1e5))", 1e-3),
        ("(1 + ((t - at)/1e-6)^2)^-1.5", 2e-6),
        ("max(t - at, 0)*exp(-abs(t - at)/1e-3)", 1e-6),
        ("exp(-1e8*cos(t/4)^2)", 32e-4 * np.sqrt(np.pi)),
    ],
)
@pytest.mark.parametrize("stiff", ["", "; d(v)/d(t) = 1e6*(1 - v); initial(v) = 0"])
def test_a_brief_input_between_rows_is_not_stepped_over(pulse, area, stiff):
    text = f"d(u)/d(t) = k*{pulse}; initial(u) = 1{stiff}; y ~ normal(u, sd)"
    assert solution(text, {"k": 1 / area}, {"t": [100.0], "at": [37.3]}) == pytest.approx(2, rel=1e-4)


def test_a_column_that_is_on_for_an_instant_is_felt():
    found = solved("d(u)/d(t) = k*w; initial(u) = 0", {"k": 1}, t=[0, 50, 50 + 1e-6, 100], w=[0, 1e6, 0, 0])
    assert found[-1] == pytest.approx(1)


def test_simulate_refines_the_grid():
    x = np.array([0.01, 0.02, 0.05, 0.1])
    np.testing.assert_allclose(solved(ROD, {"D": 1e-3}, t=np.ones(4), x=x), erfc(x / 2 / 1e-3**0.5), atol=2e-4)


def test_predict_refines_the_grid_for_an_earlier_time():
    data = {"t": np.repeat([1.0, 2, 3, 4], 4), "x": np.tile([0.2, 0.4, 0.6, 0.8], 4)}
    text, x = ROD + "; y ~ normal(u, 0.01)", np.array([0.005, 0.01, 0.03])
    fit = th.fit(th.simulate(text, {"D": 0.1}, data=data, seed=1), text)
    found = fit.predict({"t": np.full(3, 1e-3), "x": x})["estimate"]
    np.testing.assert_allclose(found, erfc(x / 2 / np.sqrt(1e-3 * fit.params["D"])), atol=2e-3)


def test_simulate_names_a_solution_that_blows_up():
    with pytest.raises(th.ModelError, match="blows up"):
        solved("d(u)/d(t) = k*u^2; initial(u) = 1", {"k": 1}, t=[0.5, 2])


def test_a_diffusion_is_drawn_in_short_steps_over_a_long_span():
    text, count = "d(y) = r*y*(1 - y/10)*d(t) + s*y*d(W); initial(y) = 1", 2000
    data = {"t": np.tile([0, 20.0], count), "path": np.arange(2 * count) // 2}
    ends = th.simulate(text, {"r": 2, "s": 0.5}, data=data, series="path", seed=1)["y"].to_numpy()[1::2]
    # The stationary law is a gamma, of shape 2r/s² - 1 and scale Ks²/2r.
    assert abs(ends.mean() - 15 * 0.625) < 4 * 0.625 * np.sqrt(15 / count)


@pytest.mark.parametrize(
    ("dose", "words"),
    [("dose(u, -1) = 5", "would be lost"), ("dose(u, at) = 5", "one value of 'at'"), ("dose(u) = mg*kg", "'kg' is")],
)
def test_a_dose_that_would_be_lost_is_refused(dose, words):
    with pytest.raises(th.DataError, match=words):
        solved(DECAY + dose, {"k": 1}, t=[0, 1, 2], at=[0, 0, 2], mg=[1, np.nan, np.nan], kg=[np.nan, 2, 2])


def test_a_dose_by_weight_may_have_empty_cells():
    found = solved(DECAY + "dose(u) = mg*kg", {"k": 1}, t=[0, 1, 2], mg=[1, np.nan, np.nan], kg=[2, 2, 2])
    np.testing.assert_allclose(found, 2 * np.exp(-np.arange(3)), rtol=1e-4)


def test_copied_doses_and_pooled_subjects_are_noted():
    text, t = DECAY + "dose(u) = amount; y ~ normal(u, sd)", np.tile(np.arange(8.0), 2)
    for amount, words in (np.ones(16), "in every row"), (np.where(t, np.nan, 1), "give series="):
        data = th.simulate(text, {"k": 0.5, "sd": 0.05}, data={"t": t, "amount": amount}, seed=1)
        assert noted(th.fit(data, text), words)


def test_the_twin_of_an_oral_dose_is_named_and_its_blank_row_is_harmless():
    t = np.array([0, 0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24])
    y = 100 / 30 * 1.5 / 1.35 * (np.exp(-0.15 * t) - np.exp(-1.5 * t)) * np.random.default_rng(1).lognormal(0, 0.05, 11)
    data = {"t": t, "amount": np.where(t, np.nan, 100), "y": np.where(t, y, np.nan), "subject": np.zeros(11)}
    assert noted(th.fit(data, ORAL, missing="drop", series="subject"), "equally well")
    fit = th.fit(data, ORAL + "; require ka > ke", missing="drop")
    assert not noted(fit, "equally well")
    assert "R-squared -" not in str(fit.summary())


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"year": np.r_[1900:1930, 1950:1980]}, "skips ahead at row 31, so lags start afresh"),
        ({"year": np.arange(60) // 3, "firm": np.arange(60) % 3}, "give series="),
        ({"year": np.arange(60) // 12, "month": np.arange(60) % 12}, None),
    ],
)
def test_lags_across_a_gap_or_a_panel_are_noted(columns, words):
    fit = th.fit({"y": np.random.default_rng(1).normal(size=60), **columns}, "y ~ lag(y)")
    assert noted(fit, words) if words else not noted(fit, "Lags")


def test_garch_takes_a_start_for_every_weight_and_notes_a_first_variance_in_other_units():
    weights = {"w": 0.05, "a": 0.1, "b": 0.85}
    returns = th.simulate(GARCH, {"mu": 0, **weights}, n=1000, seed=1)
    fit = th.fit(returns, GARCH, start=weights)
    assert fit.loglik == pytest.approx(th.fit(returns, GARCH).loglik)
    assert not fit.notes
    assert noted(th.fit(returns / 100, GARCH), "units of the data")


def test_rows_with_only_a_dose_leave_each_subject_its_own_start():
    """From a common value the sampler took the wrong centring, or stayed where ka and ke had swapped."""
    t, subject = np.repeat([0, 0.5, 1, 2, 4, 8, 12, 24], 4), np.tile(np.arange(4), 8)
    ke = np.array([0.1, 0.13, 0.16, 0.19])
    y = 5 / (1.5 - ke[subject]) * (np.exp(-ke[subject] * t) - np.exp(-1.5 * t))
    y = np.where(t, y * np.random.default_rng(1).lognormal(0, 0.05, 32), np.nan)
    data = {"t": t, "subject": subject, "amount": np.where(t, np.nan, 100), "y": y}
    text = ORAL.replace("ke*", "ke[subject]*") + "; ke[subject] ~ lognormal(typical, spread)"
    model = bound(data, text, series="subject", missing="drop")
    start = dict(zip(model.names, checked_guess(model, Options(seed=1), False).starts[0, 0], strict=True))
    np.testing.assert_allclose([start[f"ke[{i}]"] for i in range(4)], ke, rtol=0.1)
    assert start["sd"] < 0.1


def test_a_history_may_end_at_the_first_row_of_each_series():
    since = np.tile(np.linspace(0, 2, 9), 2)
    data = {"t": since + np.repeat([100, 7], 9), "id": np.repeat([0, 1], 9)}
    by_steps = 1 - since + np.maximum(since - 1, 0) ** 2 / 2
    for delay, params in ("1", {"a": 1}), ("tau", {"a": 1, "tau": 1}):
        text = f"d(u)/d(t) = -a*u(t - {delay}); history(u, t) = 1; y ~ normal(u, 1)"
        np.testing.assert_allclose(solution(text, params, data, series="id"), by_steps, atol=1e-5)


def test_a_prediction_starts_at_the_first_fitted_row_and_not_at_its_own():
    since = np.tile(np.arange(6), 2)
    data = {"t": since + np.repeat([100, 103], 6), "id": np.repeat(["a", "b"], 6)}
    data["y"] = 6 * np.exp(-0.3 * since) + 0.01 * np.cos(np.arange(12))
    fit = th.fit(data, "d(u)/d(t) = -k*u; initial(u, t) = u0; y ~ normal(u, sd)", series="id")
    new = {"t": [105, 105, 50, 51], "id": ["a", "b", "new", "new"]}
    for rows, spans in (new, [5, 2, 0, 1]), (1, [6, 6]):
        truth = fit.params["u0"] * np.exp(-fit.params["k"] * np.array(spans))
        np.testing.assert_allclose(fit.predict(rows)["estimate"], truth, rtol=1e-5)
    with pytest.raises(th.DataError, match="before the first fitted row at 103"):
        fit.predict({"t": [101], "id": "b"})


def test_later_doses_add_to_the_fitted_ones_and_a_new_series_needs_its_own():
    t = np.arange(6)
    data = {"t": t, "id": ["a"] * 6, "amount": [10] + [np.nan] * 5, "y": 10 * np.exp(-0.1 * t) + 0.01 * np.cos(t)}
    fit = th.fit(data, DECAY + "dose(u) = amount; y ~ normal(u, sd)", series="id")
    found = fit.predict({"t": [8, 9, 8, 9], "id": ["a", "a", "new", "new"], "amount": [4, None] * 2})["estimate"]
    left = np.exp(-fit.params["k"])
    np.testing.assert_allclose(found, [10 * left**8 + 4, 10 * left**9 + 4 * left, 4, 4 * left], rtol=1e-5)
    with pytest.raises(th.DataError, match="never saw 'new' in 'id', so the new data need 'amount'"):
        fit.predict({"t": [1], "id": "new"})


def test_series_whose_rates_lie_decades_apart_each_start_near_their_own():
    spans = np.array([3, 300, 10, 30, 1000, 2])
    t, ids = np.outer(spans, np.linspace(0.1, 1, 10)).ravel(), np.arange(60) // 10
    data = {"t": t, "id": ids, "y": 10 * np.exp(-4 * t / spans[ids]) + 0.05 * np.cos(np.arange(60))}
    fit = th.fit(data, "d(u)/d(t) = -k[id]*u; initial(u) = 10; y ~ normal(u, sd)", series="id")
    np.testing.assert_allclose([fit.params[f"k[{i}]"] for i in range(6)], 4 / spans, rtol=0.03)


@pytest.mark.parametrize("method", ["mle", "least_squares"])
def test_swapped_rates_are_named_under_normal_errors_too(method):
    t = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    data = {"t": t, "y": 10 * (np.exp(-0.1 * t) - np.exp(-1.5 * t)) + 0.1 * np.cos(7 * t)}
    text = "d(g)/d(t) = -ka*g; d(b)/d(t) = ka*g - ke*b; initial(g) = 320; initial(b) = 0; y ~ normal(b/V, sd)"
    fit = th.fit(data, text, method=method)
    assert noted(fit, f"equally well with ka = {fit.params['ke']:.4g}")
    assert not th.fit(data, text.replace("V", "34"), method=method).notes


@pytest.mark.parametrize(
    ("pulse", "area"),
    [("exp(-((u - 17)/0.05)^2)", 0.05 * np.pi**0.5), ("max(0, 1 - ((u - 17)/0.1)^2)", 0.4 / 3)],
)
def test_a_pulse_that_a_state_triggers_is_not_stepped_over(pulse, area):
    text = f"d(u)/d(t) = r; d(v)/d(t) = {pulse}; initial(u) = 0; initial(v) = 0; y ~ normal(v, 1e-9)"
    assert th.simulate(text, {"r": 2}, data={"t": [0, 10, 20]}, seed=1).y.iloc[-1] == pytest.approx(area / 2, rel=1e-3)
