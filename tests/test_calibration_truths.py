"""The calibration study's own truths and its test of draws, against second methods."""

import importlib
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, special, stats

import thetahat as th

STUDIES = Path(__file__).parents[1] / "studies"


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    names = ("accuracy", "inner", "kinds", "outer", "small", "truth", "verdicts")
    return SimpleNamespace(**{name: importlib.import_module(f"calibration.{name}") for name in names})


def assert_close(study, found, exact):
    assert max(study.accuracy.distances(found, exact).values()) < study.accuracy.TOLERANCE


def uniforms(points, copies=20_000):
    evenly = np.tile((np.arange(copies) + 0.5) / copies, (points, 1))
    return np.stack([evenly, np.random.default_rng(0).permuted(evenly, axis=1)])


@pytest.mark.parametrize("name", ["location_prior_far_off", "outlying_groups", "wide_regression"])
def test_a_truth_agrees_with_a_finer_one(study, name):
    assert study.accuracy.truth_error(name, 0)[0] < study.accuracy.TOLERANCE


def test_sobol_points_weigh_two_modes_as_a_grid_does(study):
    kind = study.kinds.find("mixture_labels_free")
    grid = kind(np.random.default_rng(0))

    def likelihood(a, b):
        return kind.row(grid.data, a, b).sum(1)

    priors = "a ~ normal(0, 4); b ~ normal(1, 4)"
    found = study.outer.posterior(grid.data, kind.model, priors, likelihood, "a b", [], power=14)
    assert 0.02 < grid.truth["a"].cdf(0) < 0.98
    for name in "ab":
        assert_close(study, found.truth[name], grid.truth[name])


def test_mirrored_loadings_have_the_odds_that_their_priors_give(study):
    """The likelihood is even, so the ratio of the masses at -x and x is the prior's, exp(-2*x*mean/sd^2)."""
    y = np.random.default_rng(0).normal(size=(200, 1)) * 2

    def likelihood(loading):
        return study.inner.linear_effects(y, 0, [loading], np.ones_like(loading))[0]

    found = study.outer.posterior({}, "", "x ~ normal(0.5, 1)", likelihood, "x", [(2,), (-2,)], power=12).truth["x"]
    positive = found.quantile(np.linspace(found.cdf(0), 1, 2002)[1:-1])
    assert found.cdf(0) / (1 - found.cdf(0)) == pytest.approx(np.exp(-positive).mean(), rel=0.01)


def test_the_closed_forms_agree_with_a_dense_normal(study):
    rng, inner = np.random.default_rng(0), study.inner
    (y, x), (a, b, tau, sd) = rng.normal(size=(2, 4, 3)), rng.uniform(0.5, 2, (4, 2, 1))
    groups, wide = np.kron(np.eye(4), np.ones((3, 1))), rng.normal(size=(12, 20))
    slopes = np.hstack([groups, groups * np.tile(x[0], 4)[:, None]])
    value, effect = inner.random_intercepts(y, x, a, b, tau, sd)
    both, z = inner.linear_effects(y, a + b * x[0], [tau, tau * x[0]], sd)
    ridge, coefficient = inner.ridge(wide, y.ravel())(tau, sd)
    for found, draws, mean, design in [
        (value, effect(0, uniforms(2)), a + b * x.ravel(), groups),
        (both, tau * z(0, uniforms(2)), a + b * np.tile(x[0], 4), slopes),
        (ridge, coefficient(0, uniforms(2)), np.zeros((2, 12)), wide),
    ]:
        dense = []
        for k in range(2):
            cov, shared = tau[k] ** 2 * design @ design.T + sd[k] ** 2 * np.eye(12), tau[k] ** 2 * design[:, 0]
            dense.append(stats.multivariate_normal(mean[k], cov).logpdf(y.ravel()))
            gain = np.linalg.solve(cov, shared)
            assert draws[k].mean() == pytest.approx(gain @ (y.ravel() - mean[k]))
            assert draws[k].var() == pytest.approx(tau[k, 0] ** 2 - gain @ shared, rel=1e-3)
        assert np.diff(found) == pytest.approx(np.diff(dense))  # The closed forms leave out constants.


@pytest.mark.parametrize("model", ["binary", "counts", "student"])
def test_the_integral_over_a_group_agrees_with_adaptive_quadrature(study, model):
    inner, y, tau = study.inner, np.array([[1, 1, 0, 1]]), np.repeat([[0.3], [1.2]], 200, 0)
    if model == "student":
        value, draw = inner.scale_mixture(np.array([4.0]), 1, 0, tau, inner.student_scale(2), (-2, 8))
    else:
        value, draw = inner.any_effects(getattr(inner, model), y, lambda z: tau * z + np.zeros(4))

    def density(u, scale, power):
        if model == "student":
            return u**power * stats.t.pdf(u, 2, 0, scale) * np.exp(-((4 - u) ** 2) / 2)
        rows = special.expit((2 * y - 1) * u) if model == "binary" else np.exp(y * u - np.exp(u))
        return u**power * rows.prod() * np.exp(-((u / scale) ** 2) / 2) / scale

    mass, moment = ([integrate.quad(density, -12, 12, (s, k), points=[0])[0] for s in (0.3, 1.2)] for k in (0, 1))
    assert value[-1] - value[0] == pytest.approx(np.log(mass[1] / mass[0]), abs=1e-3)
    draws = draw(0, uniforms(400, 200)) * (1 if model == "student" else tau)
    assert draws.reshape(2, -1).mean(1) == pytest.approx(np.divide(moment, mass), abs=0.02)


@pytest.mark.parametrize("light", [0.025, 0.05, 0.3])
def test_exact_draws_of_two_modes_pass_and_draws_of_one_do_not(study, light):
    def density(x):
        return np.logaddexp(np.log(light) - (x + 20) ** 2 / 2, np.log1p(-light) - x**2 / 2)

    truth, rng = study.truth.Marginal.of_density(density, -30, 10), np.random.default_rng(0)
    # A run fails by chance about 3 times in 1,000, so two failures in 40 would be a 1 in 150 event.
    assert sum(bool(study.verdicts.misses(truth.quantile(rng.random((4, 1000))), truth)) for _ in range(40)) < 2
    assert "2.5%" in study.verdicts.misses(rng.normal(size=(4, 1000)), truth)


def test_a_shift_is_wrong_unless_the_reported_error_covers_it(study):
    truth = study.truth.Marginal.of_density(stats.norm.logpdf, -8, 8)
    draws = np.random.default_rng(0).normal(0.2, 1, (4, 1000))
    assert study.verdicts.misses(draws, truth)["mean"] == pytest.approx(0.2, abs=0.06)
    assert "mean" not in study.verdicts.misses(draws, truth, mcse=0.1)


def test_refusals_and_crashes_are_counted_apart(study, monkeypatch):
    problem = study.truth.Sample({"y": np.array([-1.0, 2, 3])}, "y ~ lognormal", {})
    assert study.verdicts.run(problem, 0)["verdict"] == "refused"
    monkeypatch.setattr(th, "fit", lambda *_, **__: np.log(np.zeros(1)))
    assert study.verdicts.run(problem, 0)["message"].startswith("RuntimeWarning")


def test_the_study_runs_on_the_engine_as_it_is():
    command = [sys.executable, "calibration", "--only", "poisson_all_zeros", "--seeds", "0"]
    assert "right 100.00%" in subprocess.run(command, cwd=STUDIES, capture_output=True, text=True, check=True).stdout
