"""Models with many levels: a covariance that is kept as factors, and work that grows no faster than the levels."""

import pickle

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.estimators.laplace import marginal
from thetahat.precision import covariance


def crossed(levels, rows, seed=0):
    rng = np.random.default_rng(seed)
    g, h, x = np.arange(rows) % levels, rng.integers(7, size=rows), rng.normal(size=rows)
    eta = 0.3 + 0.5 * x + rng.normal(size=levels)[g] + 0.6 * rng.normal(size=levels)[g] * x + rng.normal(size=7)[h]
    return pd.DataFrame({"g": g, "h": h, "x": x, "y": rng.normal(eta), "k": rng.poisson(np.exp(eta / 3))})


@pytest.fixture
def factored(monkeypatch):
    monkeypatch.setattr(covariance, "MOST_DENSE", 0)


def test_the_factors_give_hendersons_covariance(factored):
    data = crossed(30, 240)
    laws = "u[g] ~ normal(0, 1); w[g] ~ normal(0, 0.6); v[h] ~ normal(0, 2)"
    fit = th.fit(data, f"y ~ normal(a + b*x + u[g] + w[g]*x + v[h], 1); {laws}", method="mle")
    g, h, x = np.eye(30)[data.g], np.eye(7)[data.h], data.x.to_numpy()[:, None]
    design = np.hstack([x**0, x, g, g * x, h])
    truth = np.linalg.inv(design.T @ design + np.diag(np.repeat([0, 1, 1 / 0.36, 0.25], [2, 30, 30, 7])))
    found = fit.solution.estimate.covariance
    assert isinstance(found, covariance.Factored)
    rows, columns = np.random.default_rng(0).integers(69, size=(2, 500))
    np.testing.assert_allclose(fit.cov, truth, atol=1e-7)
    np.testing.assert_allclose(found.diagonal(), truth.diagonal(), atol=1e-7)
    np.testing.assert_allclose(found[rows, columns], truth[rows, columns], atol=1e-7)
    np.testing.assert_allclose(found[rows[:40, None], columns[:9]], truth[rows[:40, None], columns[:9]], atol=1e-7)
    np.testing.assert_allclose(covariance.times(design, found), design @ truth, atol=1e-6)
    np.testing.assert_array_equal(covariance.dense(pickle.loads(pickle.dumps(found))), fit.cov)


def test_a_scale_at_its_limit_has_no_error_in_the_factors(factored):
    data = crossed(30, 240)
    data["y"] -= data.groupby("h").y.transform("mean")
    fit = th.fit(data, "y ~ (1 | g) + (1 | h)", method="mle")
    (held,) = fit.solution.estimate.limits
    assert [name for name, se in fit.se.items() if np.isnan(se)] == [held]
    assert np.isnan(fit.cov[list(fit.params).index(held)]).all() and np.isnan(fit.cov).sum() == 2 * len(fit.cov) - 1


def test_a_large_fit_is_saved_as_factors_and_opens_whole(tmp_path):
    data = crossed(1000, 4000)
    fit = th.fit(data, "y ~ x + (1 | g) + (1 | h)", method="mle")
    fit.save(path := tmp_path / "fit.thetahat")
    loaded = th.load(path)
    assert path.stat().st_size < fit.cov.nbytes / 10
    np.testing.assert_array_equal(loaded.cov, fit.cov)
    pd.testing.assert_frame_equal(loaded.predict(data[:5]), fit.predict(data[:5]))


def test_a_batch_keeps_the_factors_of_each_series(tmp_path):
    data = pd.concat([crossed(n, 4 * n, n).assign(site=n) for n in (20, 250, 300)])
    fits = th.fit(data, "y ~ x + (1 | g)", method="mle", by="site")
    fits.save(path := tmp_path / "fits.thetahat")
    for site, rows in data.groupby("site"):
        alone = th.fit(rows, "y ~ x + (1 | g)", method="mle")
        assert fits.se.loc[site].dropna().to_dict() == pytest.approx(alone.se, rel=1e-4)
        np.testing.assert_allclose(th.load(path)[site].cov, alone.cov, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ normal(a + b*x + u[g] + v[h], exp(c + d*x)); u[g] ~ normal(0, s); v[h] ~ normal(0, t)", {}),
        ("k ~ x + (1 + x | g) + (1 | h)", {"family": "poisson"}),
    ],
)
def test_machine_code_and_numpy_agree(model, options):
    data = crossed(700, 2101)
    compiled, plain = (th.fit(data, model, method="mle", backend=each, **options) for each in ("auto", "numpy"))
    assert compiled.status == plain.status == "ok"
    assert compiled.params == pytest.approx(plain.params, abs=1e-6) and compiled.se == pytest.approx(plain.se, rel=1e-5)


def test_nested_levels_need_no_dense_matrix(tmp_path):
    """In a balanced design the restricted likelihood peaks at the estimates of the analysis of variance."""
    rng, (schools, classes, pupils) = np.random.default_rng(0), (13_000, 3, 2)
    y = sum(rng.normal(size=shape) for shape in [(schools, 1, 1), (schools, classes, 1), (schools, classes, pupils)])
    school, room, _ = np.indices(y.shape).reshape(3, -1)
    fit = th.fit({"y": y.ravel(), "school": school, "room": room}, "y ~ (1 | school/room)", method="reml")
    within, rooms, between = y.var(2, ddof=1).mean(), y.mean(2).var(1, ddof=1).mean(), y.mean((1, 2)).var(ddof=1)
    found = [x for name, x in fit.params.items() if name == "scale" or name.startswith("sd_")]
    assert np.square(found) == pytest.approx([within, between - rooms / classes, rooms - within / pupils], rel=1e-6)
    fit.save(path := tmp_path / "fit.thetahat")
    assert th.load(path).se["coef[Intercept]"] == pytest.approx(np.sqrt(between / schools), rel=1e-6)


@pytest.mark.parametrize("second_sd", [0, 0.5, 30])
def test_a_large_crossed_fit_matches_the_analysis_of_variance(monkeypatch, second_sd):
    """Its Hessians are updated along the way. The standard errors and a variance of zero must still be exact."""
    monkeypatch.setattr(marginal, "_LARGE", 0)
    rng, levels = np.random.default_rng(1), 120
    noise = rng.normal(size=(levels, levels))
    noise -= noise.mean(0) * (second_sd == 0)
    y = noise + 0.3 * rng.normal(size=(levels, 1)) + second_sd * rng.normal(size=levels)
    g, h = np.indices(y.shape).reshape(2, -1)
    fit = th.fit({"y": y.ravel(), "g": g, "h": h}, "y ~ (1 | g) + (1 | h)", method="reml")
    # Each mean square is its expectation times a chi-square over its degrees of freedom.
    freedom = (levels - 1) * (levels - 1 if second_sd else levels)
    within = np.square(y - y.mean(0) - y.mean(1, keepdims=True) + y.mean()).sum() / freedom
    between = y.mean(1).var(ddof=1)
    variance, doubt = between - within / levels, 2 * between**2 / (levels - 1) + 2 * (within / levels) ** 2 / freedom
    assert fit.params["sd_g"] == pytest.approx(np.sqrt(variance), rel=1e-6)
    assert fit.se["sd_g"] == pytest.approx(np.sqrt(doubt / variance) / 2, rel=1e-3)
    assert (fit.status, fit.params["sd_h"] == 0) == (("ok", False) if second_sd else ("boundary", True))
