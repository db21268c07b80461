"""Hidden states, against the dense normal distribution of the data."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from latent.kernels import drawn, loglik, newton
from scipy import linalg, signal

import thetahat as th
from thetahat.cli import main

LEVEL = "y ~ normal(level[t], sd); level[t] ~ normal(lag(level[t]), tau)"
TREND = """y ~ normal(level[t], sd); level[t] ~ normal(lag(level[t]) + lag(slope[t]), tau)
    slope[t] ~ normal(lag(slope[t]), eta)"""
T = np.arange(120)


@pytest.fixture(scope="module")
def walk():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"t": T, "y": rng.normal(50 + 0.6 * rng.normal(size=120).cumsum())})


def level_matrix(t, sd, tau):
    return tau**2 * np.minimum.outer(t, t) + sd**2 * np.eye(len(t))


def of_differences(y, matrix, order=1):
    """A flat first value leaves the likelihood of the differences."""
    contrasts = np.diff(np.eye(len(y)), order, 0)
    return loglik(contrasts @ y, contrasts @ matrix @ contrasts.T)


def check(function, fit, names):
    value, step, se = newton(function, fit, names)
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(value, abs=1e-5))
    assert np.abs(step).max() < 0.01
    assert [fit.se[name] for name in names] == pytest.approx(se, rel=0.02)


def kriged(y, matrix, across, prior):
    """Return the mean and sd of new values, where all share a constant with a flat prior."""
    inverse = np.linalg.inv(matrix)
    weights, mean = across @ inverse, inverse.sum(0) @ y / inverse.sum()
    variance = prior - np.vecdot(weights, across) + (1 - weights.sum(1)) ** 2 / inverse.sum()
    return np.array([mean + weights @ (y - mean), np.sqrt(variance)])


@pytest.mark.parametrize("gap", ["none", "blank", "absent"])
def test_a_local_level_has_the_dense_likelihood_smoother_and_forecast(walk, gap):
    seen = np.ones(120, bool) if gap == "none" else (T < 40) | (T > 49)
    data = walk[seen] if gap == "absent" else walk.assign(y=walk.y.where(seen))
    t, y = T[seen], walk.y[seen].to_numpy()
    fit = th.fit(data.sample(frac=1, random_state=0), LEVEL, method="mle")
    check(lambda sd, tau: of_differences(y, level_matrix(t, sd, tau)), fit, ["sd", "tau"])

    sd, tau, times = fit.params["sd"], fit.params["tau"], np.arange(123)
    expected = kriged(y, level_matrix(t, sd, tau), tau**2 * np.minimum.outer(times, t), tau**2 * times)
    states = fit.states(3)
    assert states.t.tolist() == times.tolist()
    assert pytest.approx(expected, rel=1e-4) == states[["estimate", "se"]].to_numpy().T
    assert pytest.approx(expected[:, -3:], rel=1e-4) == fit.predict(3)[["estimate", "se"]].to_numpy().T
    assert fit.predict({"t": [122]}).se.item() == pytest.approx(expected[1, -1], rel=1e-4)


def test_the_nile_has_its_published_variances(shared):
    data = pd.read_csv(shared / "real" / "nile.csv").set_axis(["t", "y"], axis=1)
    fit = th.fit(data, LEVEL, method="mle")
    assert [fit.params["tau"] ** 2, fit.params["sd"] ** 2] == pytest.approx([1469.1, 15098.6], rel=1e-3)


def test_a_local_trend():
    rng = np.random.default_rng(1)
    y = rng.normal((2 * rng.normal(size=120) + 0.4 * rng.normal(size=120).cumsum()).cumsum(), 1.5)
    twice = np.maximum(np.subtract.outer(T, T), 0)

    def dense(sd, tau, eta):
        return of_differences(y, level_matrix(T, sd, tau) + eta**2 * twice @ twice.T, 2)

    check(dense, th.fit({"t": T, "y": y}, TREND, method="mle"), ["sd", "tau", "eta"])


def test_a_noisy_autoregression_that_starts_at_its_stationary_law():
    rng = np.random.default_rng(2)
    y = rng.normal(3 + signal.lfilter([1], [1, -0.8], rng.normal(size=120)), 0.8)
    model = """y ~ normal(u[t], sd); u[t] ~ normal(m + phi*(lag(u[t]) - m), tau)
        initial(u) ~ normal(m, tau/sqrt(1 - phi^2))"""

    def dense(m, phi, tau, sd):
        return loglik(y - m, tau**2 / (1 - phi**2) * linalg.toeplitz(phi**T) + sd**2 * np.eye(120))

    check(dense, th.fit({"t": T, "y": y}, model, method="mle"), ["m", "phi", "tau", "sd"])


def test_a_diffusion_seen_with_noise_at_uneven_times():
    rng = np.random.default_rng(3)
    t = rng.exponential(size=120).cumsum()

    def matrix(k, s, sd):
        return s**2 / (2 * k) * np.exp(-k * np.abs(np.subtract.outer(t, t))) + sd**2 * np.eye(120)

    y = 5 + drawn(rng, matrix(0.3, 1, 0.5))
    model = "d(u) = k*(m - u)*d(t) + s*d(W); y ~ normal(u, sd); initial(u) ~ normal(m, s/sqrt(2*k))"
    fit = th.fit({"t": t, "y": y}, model, method="mle")
    check(lambda m, *rest: loglik(y - m, matrix(*rest)), fit, ["m", "k", "s", "sd"])


def test_a_position_that_integrates_a_wandering_velocity():
    rng = np.random.default_rng(4)
    t = np.append(0, rng.uniform(0.5, 1.5, 79).cumsum())
    low, high = np.minimum.outer(t, t), np.maximum.outer(t, t)

    def matrix(s, sd):
        return s**2 * low**2 * (3 * high - low) / 6 + 4 + np.outer(t, t) + sd**2 * np.eye(80)

    y = drawn(rng, matrix(0.4, 1))
    model = """d(x) = v*d(t); d(v) = s*d(W); y ~ normal(x, sd)
        initial(x) ~ normal(0, 2); initial(v) ~ normal(0, 1)"""
    check(lambda s, sd: loglik(y, matrix(s, sd)), th.fit({"t": t, "y": y}, model, method="mle"), ["s", "sd"])


def test_each_series_starts_afresh(walk):
    data = walk.assign(t=T % 40, site=T // 40)
    fit, parts = th.fit(data, LEVEL, method="mle", series="site"), walk.y.to_numpy().reshape(3, 40)
    check(lambda *sds: sum(of_differences(y, level_matrix(T[:40], *sds)) for y in parts), fit, ["sd", "tau"])
    assert fit.states(1).groupby("site").t.max().tolist() == [40, 40, 40]


def test_dates_units_and_origins_change_nothing(walk):
    dated = walk.assign(t=pd.date_range("2015-01-01", periods=120, freq="MS"), y=1e4 * walk.y - 3e6)
    plain, fit = (th.fit(each, LEVEL, method="mle") for each in (walk, dated))
    assert fit.params["tau"] == pytest.approx(1e4 * plain.params["tau"], rel=1e-4)
    assert fit.states(1).t.iloc[-1] == pd.Timestamp("2025-01-01")


def test_a_level_that_never_moves_is_a_limit():
    fit = th.fit({"t": T, "y": np.tile([1.0, -1, 0.5, -0.5], 30)}, LEVEL, method="mle")
    assert (fit.status, fit.params["tau"]) == ("boundary", 0)


def test_the_posterior_of_a_local_level_is_that_on_a_grid(walk):
    y, sds = walk.y.to_numpy(), np.linspace(0.2, 1.6, 36)
    fit = th.fit(walk, LEVEL + "; sd ~ halfnormal(2); tau ~ halfnormal(2)", seed=1)
    logs = np.array([[of_differences(y, level_matrix(T, a, b)) - (a * a + b * b) / 8 for b in sds] for a in sds])
    weights = np.exp(logs - logs.max())
    for axis, name in enumerate(["tau", "sd"]):
        mean = np.average(sds, weights=weights.sum(axis))
        assert fit.params[name] == pytest.approx(mean, abs=4 * fit.diagnostics["mcse"][name])


@pytest.mark.parametrize("method", ["mle", "mcmc"])
def test_a_saved_fit_has_the_same_states(walk, method, tmp_path):
    (fit := th.fit(walk, LEVEL, method=method, seed=1)).save(path := tmp_path / "fit.thetahat")
    pd.testing.assert_frame_equal(th.load(path).states(2), fit.states(2))


def test_the_command_line_gives_the_states(walk, tmp_path):
    walk.to_csv(path := tmp_path / "walk.csv", index=False)
    result = CliRunner().invoke(
        main, ["fit", str(path), LEVEL, "--method", "mle", "--states", "--ahead", "2", "--json"]
    )
    assert result.exit_code == 0, result.output
    assert len(json.loads(result.stdout)["states"]) == 122


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("y ~ normal(u[t], sd); u[t] ~ normal(u[t - 1], tau)", r"write lag\(u\[t\]\)"),
        ("y ~ normal(u[t], sd); u[t] ~ normal(u[t] + lag(u[t]), tau)", "itself"),
        ("y ~ normal(lag(u[t]), sd); u[t] ~ normal(lag(u[t]), tau)", "their own time"),
        ("y ~ normal(u, sd); d(u) = s*d(W)", "names no column as its time"),
        (LEVEL + "; initial(levl) ~ normal(0, 1)", "level"),
        (LEVEL + "; initial(level) ~ poisson(3)", "continuous"),
    ],
)
def test_a_fault_is_named(walk, model, cause):
    with pytest.raises(th.Error, match=cause):
        th.fit(walk, model, method="mle")


@pytest.mark.parametrize(
    ("line", "flat"),
    [
        ("y ~ normal(u[t], sd)", 1),
        ("log(y) ~ normal(u[t], sd)", 1),
        ("y ~ lognormal(u[t], sd)", 1),
        ("y ~ gamma(k, exp(u[t])/k)", 1),
        ("y ~ weibull(k, exp(u[t]))", 1),
        ("log(y) ~ normal(u[t] + v[t], sd); v[t] ~ normal(-lag(v[t]), 0.01)", 2),
    ],
)
def test_the_rows_that_are_conditioned_on_have_no_units(line, flat):
    rng = np.random.default_rng(3)
    y, t = np.exp(3 + rng.normal(0, 0.05, 80).cumsum() + rng.normal(0, 0.1, 80)), np.arange(80)
    y[0] = np.nan
    model = f"{line}; u[t] ~ normal(lag(u[t]), tau)"
    small, large = (th.fit({"y": c * y, "t": t % 40, "g": t // 40}, model, series="g", method="mle") for c in (1, 1000))
    assert small.loglik - large.loglik == pytest.approx((79 - 2 * flat) * np.log(1000), abs=0.3)


@pytest.mark.parametrize("line", ["log(y) ~ normal(u[t], sd)", "y ~ lognormal(u[t], sd)"])
def test_the_forecast_of_a_state_on_a_log_scale_holds_its_variance(line):
    rng = np.random.default_rng(5)
    rows = {"y": np.exp(rng.normal(0, 0.15, 100).cumsum() + rng.normal(0, 0.1, 100)), "t": np.arange(100)}
    fit = th.fit(rows, f"{line}; u[t] ~ normal(lag(u[t]), tau)", method="mle", seed=1)
    state = fit.states(20).iloc[-1]
    expected = np.exp(state["estimate"] + (state["se"] ** 2 + fit.params["sd"] ** 2) / 2)
    # The mean of 8,000 draws whose sd is under their mean.
    assert fit.predict(20)["estimate"].iloc[-1] == pytest.approx(expected, rel=4 / np.sqrt(8000))
