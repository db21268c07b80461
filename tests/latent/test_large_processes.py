"""A process at many points is approximated over regions. With the limit lowered, the exact fit is there to compare."""

import numpy as np
import pandas as pd
import pytest
from latent.kernels import covariance, drawn

import thetahat as th


@pytest.fixture(scope="module")
def field():
    rng = np.random.default_rng(0)
    a, b = points = 10 * rng.random((2, 500))
    f = drawn(rng, covariance("matern52", points, points, 1, 2))
    return pd.DataFrame({"a": a, "b": b, "y": rng.normal(f, 0.3), "n": rng.poisson(np.exp(3 + f))})


def lower_the_limit(monkeypatch, most=100):
    for module in ("families.gaussian_process", "model.latent.points", "inference.prediction.kriging"):
        monkeypatch.setattr(f"thetahat.{module}.MOST_EXACT", most)


@pytest.mark.parametrize(
    ("model", "family"),
    [("y ~ gp(a, b)", None), ('y ~ a + gp(a, b, kernel="matern32")', None), ("n ~ gp(a, b)", "poisson")],
)
def test_the_approximation_is_within_a_fifth_of_a_standard_error(field, model, family, monkeypatch, tmp_path):
    new = {"a": [1, 5.5, 11], "b": [2, 5, 3]}
    exact = th.fit(field, model, method="mle", family=family)
    expected = exact.predict(new)
    lower_the_limit(monkeypatch)
    fit = th.fit(field, model, method="mle", family=family)
    assert fit.status == "ok"
    assert 0 < fit.diagnostics["approximation_shift"] <= 0.2
    for name in (each for each in fit.params if not each.startswith("gp")):
        assert abs(fit.params[name] - exact.params[name]) < 0.2 * exact.se[name]
        assert fit.se[name] == pytest.approx(exact.se[name], rel=0.1)
    found = fit.predict(new)
    assert (abs(found.estimate - expected.estimate) < 0.3 * expected.se).all()
    assert found.se.to_numpy() == pytest.approx(expected.se, rel=0.1)
    fit.save(path := tmp_path / "fit.thetahat")
    pd.testing.assert_frame_equal(th.load(path).predict(new), found)


def test_data_too_precise_for_the_approximation_are_refused(field, monkeypatch):
    lower_the_limit(monkeypatch)
    precise = field.assign(y=np.sin(field.a) + 1e-5 * np.random.default_rng(1).normal(size=500))
    with pytest.raises(th.FitError):
        th.fit(precise[:105], "y ~ gp(a)", method="mle")


def test_the_posterior_is_that_of_the_exact_process(field, monkeypatch):
    model, rows = 'y ~ gp(a, b, kernel="matern52")', field[:80]
    exact = th.fit(rows, model, seed=1)
    lower_the_limit(monkeypatch, 70)  # A region has 64 knots, which would be exact for fewer points.
    fit = th.fit(rows, model, seed=1)
    for name in ("scale", "length_gp_a_b"):
        error = np.hypot(*(each.diagnostics["mcse"][name] for each in (fit, exact)))
        assert abs(fit.params[name] - exact.params[name]) < 0.2 * exact.se[name] + 4 * error
