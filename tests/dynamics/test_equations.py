import numpy as np
import pytest
from dynamics.checks import assert_gradient_matches_differences, assert_recovers, bound, loglik, solution
from scipy import integrate, optimize

import thetahat as th

SEEN = "; y ~ normal(u, sd)"
DECAY = "d(u)/d(t) = -k*u; initial(u) = u0" + SEEN
LOGISTIC = "d(u)/d(t) = r*u*(1 - u/K); initial(u) = u0" + SEEN
PREY = """
    d(u)/d(t) = (a - b*v)*u; d(v)/d(t) = (d*u - c)*v; initial(u) = u0; initial(v) = v0
    y ~ lognormal(log(u), sd); z ~ lognormal(log(v), sd)
"""
PREY_TRUTH = {"a": 0.55, "b": 0.028, "c": 0.8, "d": 0.024, "u0": 34, "v0": 6, "sd": 0.15}
ROBERTSON = """
    d(a)/d(t) = -k1*a + k3*b*c; d(b)/d(t) = k1*a - k3*b*c - k2*b^2; d(c)/d(t) = k2*b^2
    initial(a) = 1; initial(b) = 0; initial(c) = 0; y ~ normal(log(b), sd); z ~ normal(log(a), sd)
"""
RATES = {"k1": 0.04, "k2": 3e7, "k3": 1e4, "sd": 0.02}
ORAL = "d(g)/d(t) = -ka*g; d(u)/d(t) = ka*g - ke*u; initial(g) = 0; initial(u) = 0; dose(g) = F*amount" + SEEN
HUTCHINSON = "d(u)/d(t) = r*u*(1 - u(t - tau)/K); history(u) = u0" + SEEN
HEAT = "d(u)/d(t) = D*d(u, x, x); initial(u) = A*x*(1 - x); boundary(u, 0) = 0; boundary(u, 1) = 0" + SEEN
t = np.linspace(0.25, 12, 48)
amount = np.where(np.arange(48) % 16 == 0, 100, np.nan)
scattered = dict(zip("tx", np.random.default_rng(0).uniform(0.02, 1, (2, 48)), strict=True))


def bateman(since, ka=1.5, ke=0.3):
    return np.where(since > 0, ka / (ka - ke) * (np.exp(-ke * since) - np.exp(-ka * np.abs(since))), 0)


def test_unsorted_and_repeated_times_in_several_series():
    times = np.random.default_rng(0).integers(0, 9, 40).astype(float)
    unit = np.arange(40) % 2
    text, params = DECAY.replace("k", "k[unit]"), {"k[0]": 0.3, "k[1]": 0.9, "u0": 5}
    found = solution(text, params, {"t": times, "unit": unit}, series="unit")
    np.testing.assert_allclose(found, 5 * np.exp(-(0.3 + 0.6 * unit) * times), rtol=1e-5)


def test_a_stiff_system_matches_radau():
    def rates(_, y):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [-slow, slow - fast, fast]

    times = np.logspace(-5, 7, 25)
    truth = integrate.solve_ivp(rates, (0, times[-1]), [1, 0, 0], "Radau", times, rtol=1e-9, atol=1e-18).y[1]
    np.testing.assert_allclose(solution(ROBERTSON, RATES, {"t": times, "z": times}), np.log(truth), atol=2e-5)


def test_a_relaxation_oscillator_matches_lsoda():
    text = "d(u)/d(t) = v; d(v)/d(t) = m*(1 - u^2)*v - u; initial(u) = 2; initial(v) = 0" + SEEN
    times = np.linspace(100, 3000, 12)
    truth = integrate.odeint(
        lambda y, _: [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]],
        [2, 0],
        [0, *times],
        rtol=1e-11,
        atol=1e-11,
        mxstep=10**5,
    )
    np.testing.assert_allclose(solution(text, {"m": 1000}, {"t": times}), truth[1:, 0], atol=2e-4)


def test_doses_in_rows_add_up():
    found = solution(ORAL, {"ka": 1.5, "ke": 0.3, "F": 0.5}, {"t": t, "amount": amount})
    np.testing.assert_allclose(found, sum(50 * bateman(t - given) for given in t[::16]), rtol=1e-5)


def test_doses_and_resets_at_given_times():
    text = ORAL.replace(
        "dose(g) = F*amount", "dose(g, 0) = 10; dose(g, late) = 20; reset(g, 9.1) = 0; reset(u, 9.1) = 1"
    )
    truth = np.where(t < 9.1, 10 * bateman(t) + 20 * bateman(t - 3.3), np.exp(-0.3 * (t - 9.1)))
    np.testing.assert_allclose(solution(text, {"ka": 1.5, "ke": 0.3, "late": 3.3}, {"t": t}), truth, rtol=1e-5)


def test_a_pulse_between_two_rows_is_not_stepped_over():
    text = "d(u)/d(t) = where(5.01 < t < 5.02, k, 0); initial(u) = 1" + SEEN
    np.testing.assert_allclose(solution(text, {"k": 100}, {"t": t}), 1 + (t > 5.02))


def test_forcing_is_held_or_interpolated():
    data, text = {"t": t, "w": np.sin(t)}, "d(u)/d(t) = k*w; initial(u, t) = 0" + SEEN
    np.testing.assert_allclose(solution(text, {"k": 1}, data)[1:], np.cumsum(data["w"][:-1]) / 4, atol=1e-12)
    found = solution(text.replace("*w", "*interpolate(w)"), {"k": 1}, data)
    np.testing.assert_allclose(found, integrate.cumulative_trapezoid(data["w"], t, initial=0), atol=1e-12)


def test_a_delay_equation_matches_the_method_of_steps():
    from scipy.special import factorial

    k = np.arange(14)[:, None]
    truth = ((-0.8 * np.maximum(t - (k - 1) * 1.1, 0)) ** k / factorial(k)).sum(0)
    found = solution("d(u)/d(t) = -a*u(t - tau); history(u) = 1" + SEEN, {"a": 0.8, "tau": 1.1}, {"t": t})
    np.testing.assert_allclose(found, truth, atol=1e-5)


def test_a_history_may_vary_in_time():
    text = "d(u)/d(t) = -u(t - tau); history(u) = cos(t)" + SEEN
    np.testing.assert_allclose(solution(text, {"tau": np.pi / 2}, {"t": t}), np.cos(t), atol=1e-5)


def test_a_jump_in_the_initial_curve_is_put_in_its_place():
    text = "d(u)/d(t) = D*d(u, x, x); initial(u) = x < 0.4; boundary(d(u, x), 0) = 0; boundary(d(u, x), 1) = 0"
    waves = np.pi * np.arange(1, 200)[:, None]
    terms = 2 * np.sin(0.4 * waves) / waves * np.cos(waves * scattered["x"]) * np.exp(-0.2 * waves**2 * scattered["t"])
    np.testing.assert_allclose(solution(text + SEEN, {"D": 0.2}, scattered, 2), 0.4 + terms.sum(0), atol=1e-3)


def test_the_heat_equation_matches_its_series():
    waves = np.pi * np.arange(1, 200, 2)[:, None]
    truth = (8 / waves**3 * np.sin(waves * scattered["x"]) * np.exp(-0.2 * waves**2 * scattered["t"])).sum(0)
    errors = [np.abs(solution(HEAT, {"D": 0.2, "A": 1}, scattered, level) - truth).max() for level in (0, 2)]
    assert errors[1] < 1e-7
    assert errors[1] < errors[0] < 1e-5


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        (
            "d(u)/d(t) = d(k*d(u)/d(x))/d(x) - u; initial(u) = cos(x); boundary(d(u)/d(x), 0) = 0;"
            "boundary(d(u, x), 1) = -sin(1)*exp(-(1 + k)*t)",
            lambda t, x: np.cos(x) * np.exp(-1.4 * t),
        ),
        (
            "d(u)/d(t) = -k*d(u)/d(x); initial(u) = sin(3*x); boundary(u, 0) = -sin(3*k*t)",
            lambda t, x: np.sin(3 * x - 1.2 * t),
        ),
        (
            "d(u)/d(t) = k*d(u)/d(x); initial(u) = sin(x); boundary(u, 1) = sin(1 + k*t)",
            lambda t, x: np.sin(x + 0.4 * t),
        ),
        (
            # Fisher's equation has one travelling wave in closed form (Ablowitz and Zeppetella 1979).
            "d(u)/d(t) = d(u, x, x) + 6*k*u*(1 - u); wave = (1 + exp(sqrt(k)*x - 5*k*t))^-2; initial(u) = wave;"
            "boundary(u, -2) = wave; boundary(u, 3) = wave",
            lambda t, x: (1 + np.exp(np.sqrt(0.4) * x - 2 * t)) ** -2,
        ),
        (
            "d(u)/d(t) = k*d(u, x, x) + v; d(v)/d(t) = -v; initial(u) = 0; initial(v) = sin(pi*x);"
            "boundary(u, 0) = 0; boundary(u, 1) = 0",
            lambda t, x: np.sin(np.pi * x) * (np.exp(-t) - np.exp(-0.4 * np.pi**2 * t)) / (0.4 * np.pi**2 - 1),
        ),
    ],
)
def test_fields_match_closed_forms(text, truth):
    np.testing.assert_allclose(solution(text + SEEN, {"k": 0.4}, scattered), truth(**scattered), atol=1e-5)


@pytest.mark.parametrize(
    ("text", "params", "data"),
    [
        (PREY, PREY_TRUTH, {"t": t, "z": t}),
        (ROBERTSON, RATES | {"sd": 10}, {"t": np.logspace(-4, 4, 48), "z": t}),
        (ORAL, {"ka": 1.5, "ke": 0.3, "F": 0.5}, {"t": t, "amount": amount}),
        (ORAL.replace("dose(g) = F*amount", "dose(g, late) = 9"), {"ka": 1.5, "ke": 0.3, "late": 1.1}, {"t": t}),
        (
            DECAY.replace("-k*u", "where(t < a + b, k, 0) - where(t - a > b, u, 0)"),
            {"k": 2, "u0": 1, "a": 2.5, "b": 1.125},
            {"t": t},
        ),
        (DECAY.replace("k", "exp(m + k[unit])*w"), {"m": -1, "k": 0.3, "u0": 9}, {"t": t, "unit": t < 5, "w": t}),
        (HUTCHINSON, {"r": 0.8, "K": 9, "u0": 2, "tau": 1.7}, {"t": t}),
        (HUTCHINSON + "; initial(u) = 5", {"r": 0.8, "K": 9, "u0": 2, "tau": 1.7}, {"t": t}),
        (HEAT.replace("boundary(u, 1) = 0", "boundary(d(u, x), 1) = q*t"), {"D": 0.2, "A": 3, "q": 2}, scattered),
    ],
)
def test_gradients_match_differences(text, params, data):
    model = bound({"y": 1 + np.sin(t) ** 2, **data}, text, 2, series="unit" if "unit" in data else None)
    assert_gradient_matches_differences(model, {"sd": 1} | params, rtol=3e-5)


def test_a_solution_does_not_depend_on_its_neighbours_in_the_lanes():
    """Stiff, mild and exploding points share registers, with series of several lengths."""
    text = "d(u)/d(t) = -k*(u - cos(t)) + g*u^2; initial(u) = 1; dose(u, at) = 1" + SEEN
    model = bound({"t": t, "y": t, "unit": np.minimum(np.arange(48) % 7, 2)}, text, series="unit")
    rng = np.random.default_rng(0)
    columns = {"k": 10 ** rng.uniform(-1, 6, 21), "g": rng.uniform(0, 2, 21), "at": rng.uniform(0, 12, 21)}
    points = np.stack([columns.get(name, np.ones(21)) for name in model.names], axis=1)[None]
    mean = [model.spec.observations[0].law.loc]
    (together,) = model.evaluate(mean, points)
    assert 0 < np.isnan(together).any(2).sum() < 21
    np.testing.assert_array_equal(together[0], [model.evaluate(mean, points[:, [i]])[0][0, 0] for i in range(21)])


def test_a_dose_that_depends_on_its_estimated_time_has_the_right_slope():
    text = DECAY + "; dose(u, late) = t^2"
    assert_gradient_matches_differences(bound({"t": t, "y": t}, text, 2), {"k": 0.3, "u0": 1, "late": 2.1, "sd": 1})


def test_a_solution_that_blows_up_is_a_rejected_point():
    model = bound({"t": t, "y": t}, "d(u)/d(t) = k*u^2; initial(u) = 1" + SEEN)
    assert loglik(model, {"k": 0.5, "sd": 1}) == -np.inf
    assert np.isfinite(loglik(model, {"k": 0.05, "sd": 1}))


@pytest.mark.parametrize(
    ("text", "truth", "data"),
    [
        (LOGISTIC, {"r": 1e-6, "K": 3e9, "u0": 5e7, "sd": 1e8}, {"t": t * 1e6}),
        (PREY, PREY_TRUTH, {"t": 2 * t}),
        (ROBERTSON, RATES, {"t": np.logspace(-4, 5, 30)}),
        (
            "d(s)/d(t) = -b*s*i; d(i)/d(t) = b*s*i - g*i; initial(s) = 763 - i0; initial(i) = i0; y ~ poisson(i)",
            {"b": 0.0022, "g": 0.45, "i0": 2},
            {"t": t},
        ),
        (ORAL + "; require ka > ke", {"ka": 1.5, "ke": 0.3, "F": 0.5, "sd": 1}, {"t": t, "amount": amount}),
        (HUTCHINSON, {"r": 0.8, "K": 100, "u0": 20, "tau": 1.8, "sd": 5}, {"t": 2 * t}),
        (HEAT, {"D": 0.2, "A": 40, "sd": 0.1}, scattered),
    ],
)
def test_simulated_parameters_are_recovered_with_no_start(text, truth, data):
    assert_recovers(text, truth, data=data)


def test_a_rival_optimum_along_a_valley_is_not_taken_for_the_best():
    text = """
        d(S)/d(t) = -b*S*I/1e6; d(E)/d(t) = b*S*I/1e6 - s*E; d(I)/d(t) = s*E - g*I
        initial(S) = 1e6; initial(E) = 0; initial(I) = i0; y ~ lognormal(log(I), sd)
    """
    truth = {"b": 0.598, "s": 0.389, "g": 0.156, "i0": 12.3, "sd": 0.1}
    data = th.simulate(text, truth, data={"t": 10 * t}, seed=12)
    assert th.fit(data, text).loglik == pytest.approx(th.fit(data, text, start=truth).loglik, abs=1e-3)


def test_each_subject_has_its_own_rate():
    text = "d(u)/d(t) = -k[id]*u; initial(u) = u0; y ~ lognormal(log(u), sd); k[id] ~ lognormal(m, tau)"
    data = {"t": np.tile(t[::8], 12), "id": np.arange(72) // 6}
    assert_recovers(text, {"m": -2, "tau": 0.3, "u0": 200, "sd": 0.1}, data=data, series="id")


def test_intervals_cover_the_truth_as_often_as_they_claim():
    truth, runs = {"r": 0.9, "K": 50, "u0": 2, "sd": 2}, 150
    exact = 50 / (1 + 24 * np.exp(-0.9 * t))
    hits = 0
    for noise in np.random.default_rng(0).normal(0, 2, (runs, len(t))):
        lower, upper = th.fit({"t": t, "y": exact + noise}, LOGISTIC, method="least_squares").interval(level=0.8)["r"]
        hits += lower < truth["r"] < upper
    assert abs(hits / runs - 0.8) < 4 * np.sqrt(0.16 / runs)


def test_outputs_may_be_seen_at_different_times():
    text = "d(u)/d(t) = -k*u; d(v)/d(t) = k*u; initial(u) = u0; initial(v) = 0; y ~ normal(u, sd); z ~ normal(v, sd)"
    data = th.simulate(text, {"k": 0.3, "u0": 10, "sd": 0.2}, data={"t": t}, seed=1)
    data.loc[::2, "y"], data.loc[::3, "z"] = np.nan, np.nan

    def residuals(p):
        errors = np.concatenate([p[1] * np.exp(-p[0] * t) - data["y"], -p[1] * np.expm1(-p[0] * t) - data["z"]])
        return errors[~np.isnan(errors)]

    best = optimize.least_squares(residuals, [1, 1])
    for method, divisor in ("least_squares", 54), ("mle", 56):
        fit = th.fit(data, text, method=method, missing="drop")
        np.testing.assert_allclose(list(fit.params.values()), [*best.x, np.sqrt(2 * best.cost / divisor)], rtol=1e-5)
    model = fit.solution.model
    assert loglik(model, fit.params) == pytest.approx(fit.loglik)


def test_a_dose_stays_when_its_row_has_no_response_and_drives_predictions():
    data = {"t": t, "amount": amount, "y": sum(50 * bateman(t - given) for given in t[::16]) + 0.01 * np.cos(9 * t)}
    data["y"][::16] = np.nan
    fit = th.fit(data, ORAL + "; require ka > ke", missing="drop")
    assert fit.n == 45
    later = np.array([15, 2.1])
    truth = sum(50 * bateman(later - given) for given in t[::16])
    np.testing.assert_allclose(fit.predict({"t": later})["estimate"], truth, rtol=1e-3)
    regimen = fit.predict({"t": [0, 3], "amount": [20, None]})
    assert regimen["estimate"][1] == pytest.approx(10 * bateman(np.array(3)), rel=1e-3)
    assert "took their 'amount' out" in " ".join(
        th.fit(data, DECAY + "; dose(u) = amount", missing="drop", where="t > 1").solution.notes
    )


def test_a_coarse_solve_is_refined_until_it_cannot_bias_the_estimate(tmp_path):
    text = "d(u)/d(t) = -v*d(u)/d(x); pulse = exp(-(x - v*t - 0.3)^2/0.02); initial(u) = pulse; boundary(u, 0) = pulse"
    exact = np.exp(-((scattered["x"] - 0.5 * scattered["t"] - 0.3) ** 2) / 0.02)
    data = scattered | {"y": exact + np.random.default_rng(1).normal(0, 1e-3, 48)}
    closed = th.fit(data, "y ~ normal(exp(-(x - v*t - 0.3)^2/0.02), sd)")
    fit = th.fit(data, text + SEEN, start={"v": 0.45})
    assert fit.diagnostics["refinement"] > 0
    for name in ("v", "sd"):
        assert abs(fit.params[name] - closed.params[name]) < 0.05 * closed.se[name]
    fit.save(tmp_path / "fit.thetahat")
    for each in fit, th.load(tmp_path / "fit.thetahat"):
        np.testing.assert_allclose(each.predict(scattered)["estimate"], closed.predict()["estimate"], atol=1e-4)


def test_a_fit_that_misses_the_pattern_says_so():
    assert "misses much of a pattern" in th.fit({"t": t, "y": 3 + np.sin(t)}, DECAY).solution.notes[0]


def test_new_rows_do_not_bend_an_interpolated_forcing():
    text, data = "d(u)/d(t) = k*(interpolate(w) - u); initial(u) = 1" + SEEN, {"t": t, "w": np.sin(3 * t)}
    fit = th.fit(th.simulate(text, {"k": 0.5, "sd": 0.01}, data=data, seed=1), text)
    assert fit.predict({"t": [11.7, 11.9, 12]})["estimate"][2] == pytest.approx(fit.predict()["estimate"][47], abs=1e-6)


def test_compare_and_predict_on_an_equation_with_a_closed_form():
    data = {"t": t, "y": 5 * np.exp(-0.3 * t) + np.random.default_rng(0).normal(0, 0.1, 48)}
    table, closed = th.compare(data, DECAY, seed=1), th.fit(data, "y ~ normal(u0*exp(-k*t), sd)")
    for method in ("least_squares", "mle", "map", "mcmc"):
        assert abs(table[method].params["k"] - closed.params["k"]) < 0.15 * closed.se["k"]
    for kind in ("mean", "observation"):
        np.testing.assert_allclose(table["mle"].predict(2, kind), closed.predict({"t": [12.25, 12.5]}, kind), atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d(u)/d(t) = -k*u" + SEEN, r"add initial\(u\)"),
        ("d(y)/d(t) = -k*y; initial(y) = 1; y ~ normal(m, sd)", "another name"),
        (DECAY.replace("d(t)", "d(time)"), "column 'time'"),
        (DECAY.replace("d(t)", "d(year)"), r"initial\(u, 1900"),
        (DECAY.replace("initial(u)", "initial(u, 1)"), "before the equations start"),
        (DECAY.replace("k", "k[unit]"), "series="),
        (DECAY.replace("-k*u", "where(u > k, -1, 0)"), "min, max or logistic"),
        (DECAY.replace("-k*u", "-k*u(t + 1)"), "write a delay"),
        (DECAY + "; dose(w) = 1", "state 'w'"),
        (HEAT.replace("; boundary(u, 1) = 0", ""), "at each end"),
        (HEAT.replace("boundary(u, 1)", "boundary(u, 0.5)"), "beyond the boundary"),
    ],
)
def test_slips_are_named(text, message):
    with pytest.raises(th.Error, match=message):
        th.fit({"t": t, "y": np.exp(-t), "year": 1900 + t - t[0], "unit": t < 5, "x": t / 12}, text)
