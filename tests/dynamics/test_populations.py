"""Group effects inside equations, lags and recursions."""

import numpy as np
import pytest
from dynamics.checks import assert_recovers, bound
from scipy import optimize, special, stats

import thetahat as th
from thetahat.estimators.base import Options
from thetahat.estimators.methods import mle
from thetahat.estimators.strategies import SEARCH

TIMES = [0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]
ORAL = """d(g)/d(t) = -ka[id]*g; d(b)/d(t) = ka[id]*g - cl[id]/v[id]*b; initial(g) = 320; initial(b) = 0
    y ~ normal(b/v[id], sd)"""
CLOSED = "k = cl[id]/v[id]; y ~ normal(320*ka[id]/(v[id]*(ka[id] - k))*(exp(-k*t) - exp(-ka[id]*t)), sd)"
EFFECTS = "; ka[id] ~ lognormal(mka, ska); cl[id] ~ lognormal(mcl, scl); v[id] ~ lognormal(mv, sv)"
KINETICS = {"mka": 0.4, "ska": 0.6, "mcl": 1, "scl": 0.27, "mv": 3.5, "sv": 0.15, "sd": 0.5}
DECAY = "d(u)/d(t) = -k[id]*u; initial(u) = 0; dose(u) = amount; y ~ normal(u, sd); k[id] ~ lognormal(m, s)"
AR = "y ~ normal(mu[id] + phi*lag(y - mu[id]), sd); mu[id] ~ normal(m, s)"


def design(times, subjects):
    return {"t": np.tile(times, subjects), "id": np.arange(len(times) * subjects) // len(times)}


def assert_alike(fit, other, error=2e-3):
    assert fit.status == other.status == "ok"
    assert fit.loglik == pytest.approx(other.loglik, abs=error)
    for name, value in other.params.items():
        assert abs(fit.params[name] - value) < error * other.se[name], name
        assert fit.se[name] == pytest.approx(other.se[name], rel=error), name


@pytest.fixture(scope="module")
def decays():
    data = design([0.0, 1, 2, 4, 8], 30)
    data["amount"] = np.where(data["t"] == 0, 10, np.nan)
    return th.simulate(DECAY, {"m": -1.5, "s": 0.4, "sd": 0.3}, data=data, series="id", seed=1)


@pytest.mark.parametrize("method", ["mle", "map"])
def test_three_effects_in_an_equation_match_its_closed_form(method):
    data = th.simulate(CLOSED + EFFECTS, KINETICS, data=design(TIMES, 12), seed=1).sample(frac=1, random_state=0)
    priors = {name: "normal(1, 3)" if name[0] == "m" else "halfnormal(1)" for name in KINETICS}
    fit = th.fit(data, ORAL + EFFECTS, series="id", method=method, priors=priors)
    assert_alike(fit, th.fit(data, CLOSED + EFFECTS, method=method, priors=priors, start=KINETICS))


def test_the_marginal_likelihood_is_near_that_of_quadrature(decays):
    z = np.linspace(-6, 6, 601)[:, None, None]
    t, y = (decays[name].to_numpy().reshape(30, 5) for name in "ty")

    def cost(p):
        rows = stats.norm.logpdf(y, 10 * np.exp(-np.exp(p[0] + p[1] * z) * t), p[2]).sum(2)
        return -special.logsumexp(rows + stats.norm.logpdf(z[:, 0]), 0, b=0.02).sum()

    best = optimize.minimize(cost, [-1.5, 0.4, 0.3], method="Nelder-Mead", options={"xatol": 1e-6})
    fit = th.fit(decays, DECAY, series="id", method="mle")
    # Laplace's own error is of the order of each subject's squared doubt in log k, 0.002.
    assert fit.loglik == pytest.approx(-best.fun, abs=30 * 0.002)
    for name, value in zip(("m", "s", "sd"), best.x, strict=True):
        assert abs(fit.params[name] - value) < 0.03 * fit.se[name]


def test_lags_and_recursions_match_the_same_model_without_them():
    text = "y ~ normal(a, sd); a = r[id]*lag(a) + c[id]; initial(a) = 0"
    effects, truth = "; r[id] ~ normal(m, s); c[id] ~ lognormal(mc, sc)", {"m": 0.6, "s": 0.1, "mc": 1, "sc": 0.3}
    data = th.simulate(text + effects, truth | {"sd": 0.2}, data=design(range(12), 15), series="id", seed=1)
    closed = th.fit(data, "y ~ normal(c[id]*(1 - r[id]^t)/(1 - r[id]), sd)" + effects, method="mle", start=truth)
    assert_alike(th.fit(data, text + effects, series="id", method="mle"), closed, 1e-4)

    truth = {"m": 3, "s": 2, "phi": 0.5, "sd": 1}
    data = th.simulate(AR, truth, data=design(range(25), 15), series="id", seed=1)
    shifted = data.assign(before=data.groupby("id")["y"].shift()).dropna()
    plain = th.fit(shifted, AR.replace("lag(y - mu[id])", "(before - mu[id])"), method="mle", start=truth)
    assert_alike(th.fit(data, AR, series="id", method="mle"), plain, 1e-4)


@pytest.mark.parametrize(
    ("text", "truth", "times"),
    [
        (
            "d(u)/d(t) = r*u*(1 - u(t - k[id])/100); history(u) = 20; y ~ normal(u, sd)",
            {"r": 0.8, "sd": 4, "m": 0.4, "s": 0.12},
            np.arange(1, 21) / 2,
        ),
        (
            "d(u)/d(t) = -r*u; initial(u) = 0; dose(u, k[id]) = 9; y ~ normal(u + w[t], sd); w[t] ~ normal(0, 0.1)",
            {"r": 0.3, "sd": 0.05, "m": -1, "s": 0.3},
            np.arange(2, 8),
        ),
        (
            "d(y) = k[id]*(c - y)*d(t) + sd*d(W); initial(y) = 1",
            {"c": 3, "sd": 0.3, "m": 0.5, "s": 0.4},
            np.arange(30) / 5,
        ),
        (
            "d(y) = r*y*(1 - y/k[id])*d(t) + sd*y*d(W); initial(y) = 1",
            {"r": 1, "sd": 0.15, "m": 2, "s": 0.4},
            np.arange(10) / 2,
        ),
    ],
)
def test_simulated_populations_are_recovered(text, truth, times):
    """A spread's standard error is itself unsteady with few subjects."""
    assert_recovers(text + "; k[id] ~ lognormal(m, s)", truth, method="mle", data=design(times, 40), series="id")


def test_the_marginal_gradient_matches_differences_with_effects_inside_and_outside():
    text = DECAY.replace("normal(u,", "normal(u*exp(w[t]),") + "; w[t] ~ normal(0, sw)"
    data = design([0.0, 1, 2, 4, 8], 6) | {"amount": np.tile([10, *[np.nan] * 4], 6)}
    data = th.simulate(text, {"m": -1.5, "s": 0.4, "sd": 0.3, "sw": 0.2}, data=data, series="id", seed=1)
    target = mle.target(bound(data, text, series="id"), Options(seed=1), SEARCH)
    target.kernel.each[0].correction = None
    point, steps = target.proposer.starts[:, :1], 1e-3 * np.eye(4)
    differences = (target.log_density(point + steps) - target.log_density(point - steps)) / 2e-3
    np.testing.assert_allclose(target.kernel.value_and_gradient(point)[1][0], differences, atol=1e-3)


def test_a_lag_that_could_stand_in_for_the_effects_does_not_hide_the_best_fit():
    for seed in range(8):
        data = th.simulate(
            AR, {"m": 3, "s": 2, "phi": 0.5, "sd": 1}, data=design(range(12), 15), series="id", seed=seed
        )
        held = th.fit(data, AR, series="id", method="mle", fixed={"phi": 0.5})
        assert th.fit(data, "y ~ lag(y) + (1 | id)", series="id", method="mle").loglik > held.loglik - 1e-6


def test_an_effect_that_changes_within_a_series_cannot_be_integrated_through_a_lag():
    data = design(range(12), 5) | {"y": np.random.default_rng(1).normal(size=60)}
    with pytest.raises(th.Error, match="earlier rows that have other levels"):
        th.fit(data, AR.replace("[id]", "[t]"), series="id", method="mle")


def test_a_dose_time_for_each_subject_among_its_rows_is_left_to_mcmc():
    text = """d(g)/d(t) = -1.5*g; d(b)/d(t) = 1.5*g - b/10; initial(g) = 0; initial(b) = 0; dose(g, late[id]) = 3
        y ~ normal(b, sd); late[id] ~ lognormal(m, s)"""
    data = th.simulate(text, {"m": -0.7, "s": 0.4, "sd": 0.1}, data=design(TIMES, 25), series="id", seed=1)
    with pytest.raises(th.Error, match="no smooth mode"):
        th.fit(data, text, series="id", method="mle")


def test_compare_has_every_method_that_applies(decays):
    table = th.compare(decays, DECAY, series="id", seed=1)
    assert list(table) == ["mle", "map", "mcmc"]
    for method in "map", "mcmc":
        assert abs(table[method].params["m"] - table["mle"].params["m"]) < 0.2 * table["mle"].se["m"]
    with pytest.raises(th.Error, match="linear and normal"):
        th.fit(decays, DECAY, series="id", method="least_squares")


def test_fixed_parameters_for_each_subject_work_with_every_method(decays):
    data, text = decays[:20], DECAY.rpartition(";")[0]
    own = optimize.curve_fit(lambda t, k: 10 * np.exp(-k * t), data["t"][:5], data["y"][:5], [0.2])[0][0]
    table = th.compare(data, text, series="id", seed=1)
    for method in "least_squares", "mle", "map", "mcmc":
        assert abs(table[method].params["k[0]"] - own) < 0.2 * table[method].se["k[0]"]


@pytest.mark.parametrize("curve", [ORAL, CLOSED], ids=["equations", "closed form"])
def test_the_better_of_two_modes_that_tie_without_the_effects_is_found(curve):
    text, series = curve.replace("v[id]", "v") + EFFECTS.rpartition(";")[0], "id" if curve is ORAL else None
    truth = {name: KINETICS[name] for name in ("mka", "ska", "mcl", "scl", "sd")} | {"v": 32}
    for seed in range(3):
        data = th.simulate(text, truth, data=design(TIMES, 20), series=series, seed=seed)
        assert th.fit(data, text, series=series, method="mle").params["v"] == pytest.approx(32, rel=0.1)


def test_mirrored_modes_are_named():
    text = ORAL.replace("ka[id]", "ka").replace("cl[id]/v[id]", "ke") + "; v[id] ~ lognormal(mv, sv)"
    truth = {"ka": 1.5, "ke": 0.1, "sd": 0.4, "mv": 3.4, "sv": 0.2}
    data = th.simulate(text, truth, data=design(TIMES, 4), series="id", seed=1)
    assert "equally well" in th.fit(data, text, series="id", method="mle").notes[0]
    alike = th.fit(data[:10].merge(data[["id"]][::10], "cross", suffixes=("0", "")), text, series="id", method="mle")
    assert alike.status == "boundary"
    assert any("equally well" in note for note in alike.notes)
    fit = th.fit(data, text, series="id", seed=1, priors=dict.fromkeys(("ka", "ke"), "lognormal(-1, 2)"))
    assert any("separate modes" in note for note in fit.notes)
    assert 0.05 < (fit.draws["ka"] > fit.draws["ke"]).mean() < 0.95


@pytest.mark.parametrize("method", ["mle", "map", "mcmc"])
def test_a_new_subject_gets_the_band_of_the_population(decays, method):
    fit = th.fit(decays, DECAY, series="id", method=method, seed=1)
    rng, (m, s, sd) = np.random.default_rng(1), (fit.params[name] for name in ("m", "s", "sd"))
    curves = 5 * np.exp(-3 * np.exp(rng.normal(m, np.hypot(s, fit.se["m"]), 100_000)))
    new = {"t": [0, 3, 0, 3], "id": ["new", "new", 0, 0], "amount": [5, None, 5, None]}
    for kind, values in ("mean", curves), ("observation", rng.normal(curves, sd)):
        found = fit.predict(new, kind)
        truth = [values.mean(), values.std(), *np.quantile(values, [0.025, 0.975])]
        np.testing.assert_allclose(found.iloc[1], truth, atol=0.2 * values.std())
        assert found["estimate"][3] == pytest.approx(5 * np.exp(-3 * fit.params["k[0]"]), rel=0.01)


@pytest.mark.parametrize("method", ["mle", "mcmc"])
def test_a_new_series_is_forecast_towards_a_mean_from_the_population(method):
    data = th.simulate(AR, {"m": 3, "s": 2, "phi": 0.5, "sd": 1}, data=design(range(20), 100), series="id", seed=1)
    fit = th.fit(data, AR, series="id", method=method, seed=1)
    m, s, phi, sd = (fit.params[name] for name in ("m", "s", "phi", "sd"))
    estimate, se, *_ = fit.predict({"id": "new", "y": [9, None, None]}, "observation").iloc[2]
    assert se == pytest.approx(
        np.sqrt(((1 - phi**2) * s) ** 2 + sd**2 * (1 + phi**2)), rel=0.1 if method == "mcmc" else 0.06
    )
    assert estimate == pytest.approx(m + phi**2 * (9 - m), abs=0.03 * se)


def test_simulate_keeps_the_fitted_subjects_and_draws_new_ones(decays):
    params = th.fit(decays, DECAY, series="id", method="mle").params | {"sd": 1e-9}
    data = {"t": np.tile([0, 1], 400), "id": np.arange(800) // 2 + 29, "amount": np.tile([1, np.nan], 400)}
    logs = np.log(-np.log(th.simulate(DECAY, params, data=data, series="id", seed=1)["y"].to_numpy()[1::2]))
    assert logs[0] == pytest.approx(np.log(params["k[29]"]), abs=1e-4)
    assert stats.kstest(logs[1:], stats.norm(params["m"], params["s"]).cdf).pvalue > 1e-4
