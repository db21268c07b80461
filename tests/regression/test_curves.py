"""Curves: found with no start, rescued from a poor one, and held to SciPy started at the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th

PEAKS = "a*exp(-(x - m)^2/w^2) + b*exp(-(x - n)^2/v^2) + c*exp(-k*x)"
CURVES = [
    (
        "a + (b - a)/(1 + (x/c)^h)",
        lambda x, a, b, c, h: a + (b - a) / (1 + (x / c) ** h),
        (5, 100, 3e-7, 1.3),
        np.logspace(-9, -4, 40),
        3,
    ),
    (
        "a/(1 + exp(-(x - m)/w))",
        lambda x, a, m, w: a / (1 + np.exp((m - x) / w)),
        (300, 1975, 18),
        np.arange(1900.0, 2020, 5),
        4,
    ),
    (
        "a*exp(-k*x)*sin(w*x + p)",
        lambda x, a, k, w, p: a * np.exp(-k * x) * np.sin(w * x + p),
        (3, 0.3, 9, 1),
        np.linspace(0, 10, 200),
        0.2,
    ),
    (
        "a*sin(2*pi*x/t + p) + b",
        lambda x, a, t, p, b: a * np.sin(2 * np.pi * x / t + p) + b,
        (3, 1, 2, 9),
        np.linspace(1980, 2010, 360),
        0.5,
    ),
    (
        "a*exp(-(x/t)^h) + b",
        lambda x, a, t, h, b: a * np.exp(-((x / t) ** h)) + b,
        (2, 4e-6, 0.6, 0.1),
        np.linspace(1e-7, 4e-5, 100),
        0.02,
    ),
    (
        "a + b*x + c*max(x - t, 0)",
        lambda x, a, b, c, t: a + b * x + c * np.maximum(x - t, 0),
        (1, 0.5, -1.2, 6.3),
        np.linspace(0, 10, 80),
        0.3,
    ),
    (
        "a*exp(-(x - m)^2/w^2) + b",
        lambda x, a, m, w, b: a * np.exp(-((x - m) ** 2) / w**2) + b,
        (2, 6563, 2, 10),
        np.linspace(6400, 6800, 4000),
        0.3,
    ),
    (
        PEAKS,
        lambda x, a, m, w, b, n, v, c, k: (
            a * np.exp(-((x - m) ** 2) / w**2) + b * np.exp(-((x - n) ** 2) / v**2) + c * np.exp(-k * x)
        ),
        (100, 112, 23, 74, 148, 20, 99, 0.011),
        np.arange(1.0, 251),
        2.3,
    ),
]


def least_squares(function, x, y, start):
    found = optimize.least_squares(lambda p: function(x, *p * start) - y, np.ones(len(start)), method="lm", xtol=1e-14)
    return 2 * found.cost


@pytest.mark.parametrize(("curve", "function", "truth", "x", "sd"), CURVES, ids=[case[0] for case in CURVES])
def test_no_start_is_needed(curve, function, truth, x, sd):
    y = function(x, *truth) + sd * np.random.default_rng(1).normal(size=len(x))
    fit = th.fit({"x": x, "y": y}, f"y ~ normal({curve}, sd)", method="least_squares")
    assert fit.params["sd"] ** 2 * (len(x) - len(truth)) <= (1 + 1e-6) * least_squares(function, x, y, np.array(truth))


def decay(x, a, k):
    return a * np.exp(-k * x)


@pytest.fixture(scope="module")
def data():
    rng, x = np.random.default_rng(2), np.linspace(0, 8, 40)
    err = rng.uniform(0.05, 0.3, 40)
    return {
        "x": x,
        "err": err,
        "y": decay(x, 3, 0.5) + err * rng.normal(size=40),
        "u": 3 - decay(x, 3, 0.5) + 0.1 * rng.normal(size=40),
    }


@pytest.mark.parametrize(("sd", "absolute"), [("err", True), ("s*err", False)])
def test_known_error_bars_are_not_rescaled(data, sd, absolute):
    fit = th.fit(data, f"y ~ normal(a*exp(-k*x), {sd})", method="least_squares")
    best, covariance = optimize.curve_fit(
        decay, data["x"], data["y"], (3, 0.5), data["err"], absolute, xtol=1e-13, ftol=1e-13
    )
    assert_allclose(
        [fit.params["a"], fit.params["k"], fit.se["a"], fit.se["k"]], [*best, *np.sqrt(np.diag(covariance))], rtol=1e-5
    )


def test_the_direct_maximum_is_that_of_the_general_search(data):
    direct, general = (
        th.fit(data, f"log(y + 1) ~ normal(a*exp(-k*x), sqrt(v)){more}") for more in ("", "; require a > 0")
    )
    assert direct.loglik == pytest.approx(general.loglik, abs=1e-8)
    assert direct.params == pytest.approx(general.params, rel=1e-6)
    assert direct.se == pytest.approx(general.se, rel=1e-4)


@pytest.mark.parametrize(("method", "second_sd"), [("least_squares", "s"), ("mle", "s"), ("mle", "t")])
def test_responses_share_parameters(data, method, second_sd):
    fit = th.fit(data, f"y ~ normal(a*exp(-k*x), s); u ~ normal(b - a*exp(-k*x), {second_sd})", method=method)

    def loss(p):
        curve, scales = decay(data["x"], *p[:2]), np.exp([p[3], p[3 + (second_sd == "t")]])
        return -stats.norm.logpdf([data["y"] - curve, data["u"] - p[2] + curve], 0, scales[:, None]).sum()

    peer = optimize.minimize(loss, [3, 0.5, 3, -2, -2])
    assert_allclose([fit.params[name] for name in "akb"], peer.x[:3], atol=1e-5)
    assert fit.loglik == pytest.approx(-peer.fun, abs=1e-7)


@pytest.mark.parametrize("rows", [100, 3000])
@pytest.mark.parametrize("family", ["normal({}, sd)", "student_t(5, {}, sd)"])
def test_a_start_chooses_among_equal_fits_and_a_poor_one_is_rescued(rows, family):
    x = np.linspace(0, 10, rows)
    data = {"x": x, "y": 2 * np.sin(7 * x) + 0.3 * np.random.default_rng(0).normal(size=rows)}
    model = "y ~ " + family.format("a*sin(w*x)")
    assert th.fit(data, model, start={"a": -1, "w": -7.05}).params["w"] == pytest.approx(-7, abs=0.05)
    assert abs(th.fit(data, model, start={"a": 1, "w": 2}).params["w"]) == pytest.approx(7, abs=0.05)


def test_like_terms_come_in_order():
    x = np.linspace(0, 3, 60)
    y = decay(x, 1, 6) + decay(x, 2, 0.7) + 0.002 * np.random.default_rng(0).normal(size=60)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(a*exp(-k*x) + b*exp(-r*x), sd)")
    assert (fit.params["k"], fit.params["r"]) == pytest.approx((0.7, 6), rel=0.05)


def test_an_exact_fit_is_a_boundary_of_the_likelihood():
    x = np.arange(10.0)
    for curve, y in (("a + k*x", 3 + 0.5 * x), ("a*exp(-k*x)", decay(x, 3, 0.5))):
        squares, likelihood = (
            th.fit({"x": x, "y": y}, f"y ~ normal({curve}, sd)", method=m) for m in ("least_squares", "mle")
        )
        assert (squares.status, likelihood.status) == ("ok", "boundary")
        assert squares.params == pytest.approx({"a": 3, "k": 0.5, "sd": 0}, abs=1e-13)


def test_each_series_of_a_batch_gets_its_own_start():
    x, rates = np.linspace(0, 1, 30), [0.8, 6, 25]
    y = np.concatenate([decay(x, 2, k) for k in rates]) + 0.01 * np.random.default_rng(0).normal(size=90)
    data, model = {"x": np.tile(x, 3), "y": y, "run": np.repeat(["a", "b", "c"], 30)}, "y ~ normal(a*exp(-k*x), sd)"
    for i, fit in enumerate(th.fit(data, model, by="run").values()):
        assert fit.params == pytest.approx(th.fit({"x": x, "y": y[30 * i : 30 * i + 30]}, model).params, rel=1e-7)


@pytest.mark.parametrize(
    ("curve", "message"),
    [("a*exp(c - k*x)", "a and c separately"), ("a*b*x", "a and b separately"), ("a + b*(x > t)", "Smooth the step")],
)
def test_what_the_data_cannot_identify_is_named(data, curve, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(data, f"y ~ normal({curve}, sd)", method="least_squares")


def test_an_inverse_power_law_of_life_equals_its_linear_form():
    rng = np.random.default_rng(1)
    volts = rng.choice([330.0, 360, 400], 300)
    life = 1500 * (volts / 360) ** -18 * rng.lognormal(0, 0.6, 300)
    data = {"volts": volts, "t": life.clip(0, 3000), "failed": life < 3000}
    linear = th.fit(data, "survival(t, failed) ~ log(volts)", family="lognormal")
    n, error = -linear.params["coef[log(volts)]"], linear.se["coef[log(volts)]"]
    model = "survival(t, failed) ~ lognormal(log(A/volts^n), sd)"
    assert_allclose(th.fit(data, model).params["n"], n, rtol=1e-6)
    assert abs(th.fit(data, model, method="mcmc", seed=1).params["n"] - n) < 0.3 * error


def test_the_mean_at_a_new_point_needs_no_error_bar():
    x = np.linspace(0, 1, 9)
    fit = th.fit({"x": x, "y": 2 * x + np.cos(9 * x) / 9, "err": 0.1 + x / 9}, "y ~ normal(a*x, err)")
    found = fit.predict({"x": 2})
    assert_allclose([found["estimate"][0], found["se"][0]], [2 * fit.params["a"], 2 * fit.se["a"]], rtol=1e-6)
    with pytest.raises(th.DataError, match="lack 'err'"):
        fit.predict({"x": 2}, kind="observation")


@pytest.mark.parametrize("method", ["map", "mcmc"])
def test_default_priors_keep_to_one_mirror_image_of_a_dose_response_curve(method):
    dose = np.geomspace(1e3, 1e8, 16)
    y = 5 + 95 / (1 + (dose / 2e5) ** 1.3) + 3 * np.random.default_rng(0).normal(size=16)
    model = "y ~ normal(low + (high - low)/(1 + exp(hill*(log(dose) - log(half)))), sd)"
    best, fit = (th.fit({"dose": dose, "y": y}, model, method=each, seed=1) for each in ("least_squares", method))
    for name in ("low", "high", "hill", "half"):
        assert abs(fit.params[name] - best.params[name]) < 0.5 * best.se[name]


def test_default_priors_keep_like_terms_in_order():
    t = np.linspace(0, 10, 60)
    data = {"t": t, "y": 3 * np.exp(-2 * t) + 2 * np.exp(-0.2 * t) + 0.03 * np.random.default_rng(0).normal(size=60)}
    model = "y ~ normal(a*exp(-k*t) + b*exp(-m*t), sd)"
    best, fit = (th.fit(data, model, method=each, seed=1) for each in ("least_squares", "mcmc"))
    assert (fit.draws["k"] < fit.draws["m"]).all()
    for name in "akbm":
        assert abs(fit.params[name] - best.params[name]) < 0.5 * best.se[name]


@pytest.mark.parametrize("seed", range(12))
def test_a_phase_stays_within_a_cycle(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 30)
    truth = np.array([2, rng.uniform(6, 11), 1, 1, rng.uniform(13, 18), 2])

    def waves(x, a, w, p, b, v, q):
        return a * np.sin(w * x + p) + b * np.sin(v * x + q)

    y = waves(x, *truth) + 0.2 * rng.normal(size=30)
    fit = th.fit({"x": x, "y": y}, "y ~ normal(a*sin(w*x + p) + b*sin(v*x + q), sd)")
    assert max(abs(fit.params["p"]), abs(fit.params["q"])) < np.pi + 0.1
    assert fit.params["sd"] ** 2 * 30 == pytest.approx(least_squares(waves, x, y, truth), rel=1e-6)


ROBUST = {
    "a*x/(k + x)": lambda x, a=3, k=2: a * x / (k + x),
    "a*exp(-((x - m)/w)^2)": lambda x, a=3, m=4, w=1.5: a * np.exp(-(((x - m) / w) ** 2)),
    "a*sin(w*x + p)": lambda x, a=2, w=1.7, p=0.5: a * np.sin(w * x + p),
}


@pytest.mark.parametrize("curve", ROBUST)
@pytest.mark.parametrize("size", [3, 30, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_outliers_do_not_lead_a_heavy_tailed_curve_to_another_maximum(curve, size, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 60)
    errors = 0.05 * rng.standard_t(3, 60) + size * rng.normal(1, 1, 60) * (np.arange(60) < 8)
    fit = th.fit({"x": x, "y": ROBUST[curve](x) + errors}, f"y ~ student_t(df=3, loc={curve}, scale=s)")
    assert fit.loglik > max(stats.t.logpdf(errors, 3, 0, scale).sum() for scale in np.geomspace(0.01, 3, 50))


def test_a_bivariate_normal_written_by_conditioning_has_the_sample_correlation():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, 200)
    y = rng.normal(34 + 12 * x, 6)
    model = "x ~ normal(m1, s1); y ~ normal(m2 + rho*s2/s1*(x - m1), s2*sqrt(1 - rho^2))"
    fit = th.fit({"x": x, "y": y}, model)
    assert (fit.params["rho"], fit.params["s2"]) == pytest.approx((np.corrcoef(x, y)[0, 1], y.std()), rel=1e-5)


def test_a_start_may_fix_part_of_what_a_linear_unknown_multiplies():
    rng = np.random.default_rng(0)
    t, tree = np.tile(np.linspace(100, 1600, 7), 5), np.repeat(list("abcde"), 7)
    y = np.repeat(rng.normal(190, 30, 5), 7) / (1 + np.exp(-(t - 720) / 350)) + rng.normal(0, 8, 35)
    model = "y ~ normal((a + u[tree])/(1 + exp(-(t - mid)/width)), sd); u[tree] ~ normal(0, tau)"
    fit = th.fit({"t": t, "tree": tree, "y": y}, model, method="mle", start={"mid": 700})
    p = fit.params
    shape = 1 / (1 + np.exp(-(t[:7] - p["mid"]) / p["width"]))
    marginal = stats.multivariate_normal(
        p["a"] * shape, p["tau"] ** 2 * np.outer(shape, shape) + p["sd"] ** 2 * np.eye(7)
    )
    assert fit.loglik == pytest.approx(marginal.logpdf(y.reshape(5, 7)).sum())
    assert abs(p["mid"] - 720) < 4 * fit.se["mid"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("from_truth", [False, True])
def test_a_lag_on_a_sampling_time_is_a_maximum_whatever_the_units(seed, from_truth):
    truth = {"ka": 2, "ke": 0.15, "V": 5e4, "lag_time": 0.75, "add": 2e-5, "prop": 0.08}
    t = np.repeat([0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 36], 2)

    def law(ka, ke, V, lag_time, add, prop):
        s = np.maximum(t - lag_time, 0)
        mean = 250 * ka / (V * (ka - ke)) * (np.exp(-ke * s) - np.exp(-ka * s))
        return stats.norm(mean, np.hypot(add, prop * mean))

    y = law(**truth).rvs(random_state=seed)
    # Low values at the third time push the lag up to it, and early rises after it push the lag back.
    y[4:6], y[6:8] = -np.abs(y[4:6]), 1.1 * y[6:8]
    model = """y ~ normal(f, sqrt(add^2 + (prop*f)^2)); s = max(t - lag_time, 0)
        f = 250*ka/(V*(ka - ke))*(exp(-ke*s) - exp(-ka*s)); require ka > ke"""
    fit = th.fit({"t": t, "y": y}, model, start=truth if from_truth else None)
    best = optimize.minimize(
        lambda x: -law(*x * np.array([*truth.values()])).logpdf(y).sum(), np.ones(6), method="Nelder-Mead"
    )
    assert fit.status == "ok"
    assert law(**fit.params).logpdf(y).sum() == pytest.approx(fit.loglik)
    assert fit.loglik > -best.fun - 1e-4
