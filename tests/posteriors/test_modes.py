"""Modes are found, weighed and reported, with group effects and with many parameters."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th
from thetahat.diagnostics import diagnose
from thetahat.diagnostics.valleys import valleys


def assert_share(fit, name, below, truth):
    """The share's error is the larger of its own and the mean's, which also counts the error of the weights."""
    hits = diagnose(1.0 * (fit.draws[name] < below))
    error = max(hits.mcse_mean, hits.sd * fit.diagnostics["mcse"][name] / fit.se[name])
    assert abs(hits.mean - truth) < 4 * error


def at_odds(groups, share):
    """Return data for which this share of the posterior follows the prior to a tiny scale."""
    z, log_tau = stats.norm.ppf((np.arange(groups) + 0.5) / groups), np.linspace(-14, 4, 9001)

    def low(size):
        likelihood = stats.norm.logpdf(size * z, 0, np.sqrt(1 + np.exp(2 * log_tau[:, None]))).sum(1)
        return special.softmax(likelihood + stats.norm.logpdf(log_tau, -6, 0.7))[log_tau < -2].sum()

    return {"y": optimize.brentq(lambda size: low(size) - share, 1, 9) * z, "g": np.arange(groups)}


AT_ODDS = "y ~ normal(u[g], 1); u[g] ~ normal(0, tau); tau ~ lognormal(-6, 0.7)"


@pytest.mark.parametrize(("groups", "share"), [(10, 0.5), (300, 0.1)])
def test_a_scale_at_odds_with_its_prior_has_two_weighed_modes(groups, share):
    fit = th.fit(at_odds(groups, share), AT_ODDS, seed=0)
    assert_share(fit, "tau", np.exp(-2), share)
    modes = sorted(fit.diagnostics["modes"], key=lambda mode: mode["params"]["tau"])
    assert [mode["weight"] for mode in modes] == pytest.approx(
        [(fit.draws["tau"] < np.exp(-2)).mean(), 1 - modes[0]["weight"]]
    )
    assert modes[0]["params"]["tau"] < 0.01 < 0.3 < modes[1]["params"]["tau"]
    assert "The posterior has 2 modes" in fit.notes[0]


def test_each_series_of_a_batch_has_its_own_weights_and_keeps_them_when_saved(tmp_path):
    parts = [at_odds(10, share) for share in (0.2, 0.7)]
    data = {name: np.concatenate([each[name] for each in parts]) for name in ("y", "g")}
    fits = th.fit(data | {"site": np.repeat(["a", "b"], 10)}, AT_ODDS, by="site", seed=0)
    assert_share(fits["a"], "tau", np.exp(-2), 0.2)
    assert_share(fits["b"], "tau", np.exp(-2), 0.7)
    assert fits.table["note"].str.contains("2 modes").all()
    assert th.load(fits["a"].save(tmp_path / "fit")).diagnostics["modes"] == fits["a"].diagnostics["modes"]


@pytest.mark.parametrize("seed", range(3))
def test_factors_with_no_item_in_common_change_their_signs_separately(seed):
    rng, (person, item) = np.random.default_rng(seed), np.divmod(np.arange(40 * 8), 8)
    y = rng.normal(rng.normal(size=160)[score := 4 * person + item // 2], 0.5)
    model = "y ~ normal(a[item]*f[score], 0.5); f[score] ~ normal(0, 1); a[item] ~ normal(0.2, 1)"
    fit = th.fit({"y": y, "item": item, "score": score}, model, seed=seed)
    # With its scores integrated out, a factor's two items are jointly normal.
    grid = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 200)] * 2), -1).reshape(-1, 2)
    covariance = grid[:, :, None] * grid[:, None] + 0.25 * np.eye(2)
    for first in range(0, 8, 2):
        pair = y.reshape(40, 8)[:, first : first + 2]
        deviance = 40 * np.linalg.slogdet(covariance)[1] + (np.linalg.inv(covariance) * (pair.T @ pair)).sum((1, 2))
        mass = special.softmax(stats.norm.logpdf(grid, 0.2).sum(1) - deviance / 2)
        assert_share(fit, f"a[{first}]", 0, mass[grid[:, 0] < 0].sum())


def lopsided_share(y):
    """Return the mass of the lower root for one observation of b^2 + 0.3*b, which no symmetry gives."""
    b = np.linspace(-5, 5, 20_001)
    return special.softmax(stats.norm.logpdf(y, b**2 + 0.1 * b**3, 0.4) + stats.norm.logpdf(b, 0.3, 1.5))[b < 0].sum()


def test_every_level_may_have_two_modes():
    y = np.linspace(3, 5, 40)
    fit = th.fit({"y": y, "g": np.arange(40)}, "y ~ normal(b[g]^2 + 0.1*b[g]^3, 0.4); b[g] ~ normal(0.3, 1.5)", seed=0)
    for level in range(0, 40, 3):
        assert_share(fit, f"b[{level}]", 0, lopsided_share(y[level]))
    assert "several modes in" in fit.notes[3]


def test_many_separate_parameters_may_each_have_two_modes():
    model = ";".join(f"y{i} ~ normal(b{i}^2 + 0.1*b{i}^3, 0.4); b{i} ~ normal(0.3, 1.5)" for i in range(22))
    fit = th.fit({f"y{i}": [4.0] for i in range(22)}, model, seed=0)
    for i in range(0, 22, 2):
        assert_share(fit, f"b{i}", 0, lopsided_share(4.0))


@pytest.mark.parametrize("parts", [2, 4, 14])
@pytest.mark.parametrize("prior", ["uniform(0, 6.2)", "normal(3, 2)"])
def test_every_subject_has_its_own_alias(parts, prior):
    rng, w = np.random.default_rng(parts), np.linspace(0, 6.2, 8001)
    t = np.arange(12.0) + rng.normal(0, 0.01, (parts, 12))
    y = rng.normal(np.cos(rng.uniform(0.5, 2.5, (parts, 1)) * t), 0.3)
    heights = stats.norm.logpdf(y[..., None], np.cos(t[..., None] * w), 0.3).sum(1)
    shares = special.softmax(heights + ("normal" in prior) * stats.norm.logpdf(w, 3, 2), 1) @ (w < np.pi)
    model = f"y ~ normal(cos(w[g]*t), 0.3); w[g] ~ truncated({prior}, lower=0, upper=6.2)"
    fit = th.fit({"y": y.ravel(), "t": t.ravel(), "g": np.repeat(range(parts), 12)}, model, seed=0)
    for level, share in enumerate(shares):
        assert_share(fit, f"w[{level}]", np.pi, share)


def test_a_spike_and_a_slab_beside_group_effects():
    rng, g = np.random.default_rng(5), np.repeat(range(10), 8)
    x = rng.normal(size=80)
    y = rng.normal(0.4 * x + rng.normal(size=10)[g])
    known = np.eye(80) + (g[:, None] == g)
    spike, slab = (stats.multivariate_normal.logpdf(y, cov=known + v * np.outer(x, x)) for v in (1e-8, 1))
    model = "y ~ normal(b*x + u[g], 1); u[g] ~ normal(0, 1); b ~ mixture(0.5, normal(0, 0.0001), normal(0, 1))"
    hits = diagnose(1.0 * (np.abs(th.fit({"y": y, "x": x, "g": g}, model, seed=0).draws["b"]) < 5e-4))
    assert abs(hits.mean - special.expit(spike - slab)) < 4 * hits.mcse_mean


@pytest.mark.parametrize("options", [{}, {"chains": 2, "draws": 200}, {"draws": 20}], ids=str)
def test_an_ordinary_mixed_model_has_no_modes(options):
    rng, g, x = np.random.default_rng(0), np.repeat(range(12), 8), np.tile(np.linspace(-1, 1, 8), 12)
    data = {"g": g, "x": x, "y": rng.normal(rng.normal(size=12)[g] + rng.normal(1, 0.5, 12)[g] * x, 0.5)}
    assert "modes" not in th.fit(data, "y ~ x + (1 + x | g)", seed=0, **options).diagnostics


def test_modes_that_cannot_be_weighed_are_an_error():
    """Each of twelve frequencies fits as well as the next, and moves all the effects with it."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(70), 6)
    data = {"g": g, "y": rng.normal(rng.normal(0, 1, 70)[g], 0.1), "z": np.full(len(g), 0.5)}
    model = "y ~ normal(u[g] - w, 0.1); z ~ normal(cos(w), 0.3); u[g] ~ normal(w, 1); w ~ uniform(-40, 40)"
    try:
        fit = th.fit(data, model, seed=0)
    except th.FitError as error:
        assert "separate modes" in str(error)
    else:
        assert_share(fit, "w", -20, 0.25)


def test_a_horseshoe_samples_as_it_is_written():
    """The design is orthogonal and the noise known, so each coefficient is a mean with one integral over its scale."""
    x, estimates = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 6)))[0], np.array([6, 3, 1, 0, -0.5, 2])
    priors = "".join(f"coef[x{i}] ~ normal(0, tau*l{i}); l{i} ~ halfcauchy(1);" for i in range(6))
    data = {"y": x @ estimates, **{f"x{i}": x[:, i] for i in range(6)}}
    fit = th.fit(data, f"y ~ 0 + .; {priors} tau ~ halfcauchy(1); scale = 1", seed=0)
    logs = np.linspace(-14, 14, 561)
    prior, variance = 1 / np.cosh(logs), np.exp(2 * (logs[:, None] + logs))[:, :, None]
    mass = prior[:, None] * stats.norm.pdf(estimates, 0, np.sqrt(1 + variance))
    weights, shrunk = prior * mass.sum(1).prod(1), (mass * variance / (1 + variance)).sum(1) / mass.sum(1)
    for i, truth in enumerate(estimates * (weights @ shrunk) / weights.sum()):
        assert abs(fit.params[f"coef[x{i}]"] - truth) < 4 * fit.diagnostics["mcse"][f"coef[x{i}]"]


def test_effects_far_from_zero_mix_as_well_as_those_near_it():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(12), 4)
    y = rng.normal(rng.normal(0, 0.7, 12)[g])
    for shift in (0, 1e4):
        model = f"y ~ normal(u[g], 1); u[g] ~ normal(m, tau); m ~ normal({shift}, 5); tau ~ halfnormal(1)"
        found = th.fit({"y": y + shift, "g": g}, model, seed=0).diagnostics
        assert found["gradients"] < 500_000
        assert "failed" not in found["reason"]


@pytest.mark.parametrize("law", [stats.norm(), stats.uniform(), stats.cauchy(), stats.gamma(0.1), stats.lognorm(3)])
def test_draws_with_one_mode_show_no_valley(law):
    assert not valleys(law.rvs((200, 4000), random_state=0), np.full(200, 4000))


@pytest.mark.parametrize("weights", [[0.5, 0.5], [0.98, 0.02], [0.2, 0.3, 0.5]])
def test_valleys_part_the_modes(weights):
    rng = np.random.default_rng(0)
    labels = rng.choice(len(weights), 4000, p=weights)
    draws = rng.normal(12 * labels - 5)
    assert (np.searchsorted(valleys(draws[None], np.array([4000]))[0], draws) == labels).all()


@pytest.mark.parametrize(
    "name",
    [
        "flip_flop_clearance", "factor_mirrored", "two_factors", "within_between_binary", "within_between_linear",
        "lasso_as_scale_mixture", "one_sign_among_hundreds", "three_normals", "location_prior_far_off",
    ],
)  # fmt: skip
def test_a_slice_of_the_calibration_study(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "studies")
    (record,) = importlib.import_module("calibration.verdicts").judge(name, seed=1)
    assert record["verdict"] == "right", record


def test_groups_far_out_in_a_heavy_tail_do_not_hold_its_scale_back():
    y, model = (
        np.r_[6, -6, stats.norm.ppf((np.arange(28) + 0.5) / 28)],
        "y ~ normal(u[g], 1); u[g] ~ student_t(2, 0, tau)",
    )
    found = th.fit({"y": y, "g": np.arange(30)}, model + "; tau ~ lognormal(-3.5, 0.4)", seed=0)
    # Each effect is integrated out on a grid that is fine near zero and reaches the outliers.
    tau, x = np.exp(np.linspace(-5.5, -1.5, 81)), np.linspace(-10, 10, 4001)
    u = np.sinh(x) * 0.0014
    likelihood = (stats.t.pdf(u, 2, 0, tau[:, None]) * np.cosh(x)) @ stats.norm.pdf(y, u[:, None])
    mass = special.softmax(np.log(likelihood).sum(1) + stats.norm.logpdf(np.log(tau), -3.5, 0.4))
    assert found.params["tau"] == pytest.approx(mass @ tau, abs=4 * found.diagnostics["mcse"]["tau"])
    assert found.diagnostics["gradients"] / found.diagnostics["ess_bulk"]["tau"] < 500
