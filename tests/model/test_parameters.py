"""What may be a parameter, and which sign it has."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th

X = np.random.default_rng(1).normal(5, 1, 40)


@pytest.mark.parametrize(
    "model",
    [
        "normal(mu, lognormal)",
        "normal(uniform, 1)",
    ],
)
def test_a_family_is_never_a_parameter(model):
    with pytest.raises(th.ModelError, match="is a family"):
        th.fit(X, model)


def test_greek_letters_are_parameters():
    assert th.fit(X, "normal(beta, gamma)").params == pytest.approx({"beta": X.mean(), "gamma": X.std()})


def studies(seed, tau):
    rng = np.random.default_rng(seed)
    v = rng.uniform(0.02, 0.3, 15)
    return {"y": rng.normal(0.5, np.sqrt(v + tau**2)), "v": v}


def deviance(tau, y, v):
    weights = 1 / (v + tau**2)
    return -stats.norm.logpdf(y, weights @ y / weights.sum(), weights**-0.5).sum()


@pytest.mark.parametrize("start", [None, {"tau": -0.3}])
@pytest.mark.parametrize("seed", range(8))
def test_a_parameter_that_is_only_squared_is_positive(seed, start):
    data = studies(seed, 0.15 * (seed % 4))
    right = optimize.minimize_scalar(deviance, bounds=(0, 3), args=tuple(data.values()), options={"xatol": 1e-9}).x
    fit = th.fit(data, "y ~ normal(mu, sqrt(v + tau^2))", start=start)
    assert fit.params["tau"] == pytest.approx(right, abs=1e-4)
    assert fit.status == ("boundary" if right < 1e-4 else "ok")
    assert fit.interval("tau").lower >= 0


def test_its_posterior_is_that_of_its_size():
    data, grid = studies(3, 0.45), np.linspace(0, 4, 4001)
    weights = 1 / (data["v"] + grid[:, None] ** 2)
    density = np.exp([-deviance(tau, **data) for tau in grid]) / np.sqrt(weights.sum(1)) * stats.norm.pdf(grid)
    fit = th.fit(data, "y ~ normal(mu, sqrt(v + tau^2)); tau ~ normal(0, 1); mu ~ flat", seed=1)
    assert fit.params["tau"] == pytest.approx(grid @ density / density.sum(), abs=4 * fit.diagnostics["mcse"]["tau"])


@pytest.mark.parametrize("shape", ["exp(-(x - m)^2/(2*w^2))", "1/(1 + ((x - m)/w)^2)", "exp(-abs((x - m)/w))"])
def test_a_width_is_positive_from_any_start(shape):
    model = f"y ~ normal(a*{shape}, sd)"
    data = th.simulate(model, {"a": 3, "m": 4, "w": 1.5, "sd": 0.1}, data={"x": np.linspace(0, 10, 60)}, seed=2)
    fit = th.fit(data, model, start={"a": 2, "m": 4.2, "w": -1})
    assert fit.params["w"] == pytest.approx(1.5, abs=4 * fit.se["w"])


def test_a_sign_that_matters_stays_free():
    data = th.simulate("y ~ normal(b*x + b^2, 0.1)", {"b": -2}, data={"x": np.linspace(0, 5, 30)}, seed=3)
    assert th.fit(data, "y ~ normal(b*x + b^2, sd)").params["b"] == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_an_interval_lets_a_squared_parameter_leave_zero(seed):
    data = {name: x[:4] for name, x in studies(seed, 0).items()}
    taus = np.linspace(0, 3, 3001)[:, None]

    def height(mu):
        return stats.norm.logpdf(data["y"], mu, np.sqrt(data["v"] + taus**2)).sum(1).max()

    fit = th.fit(data, "y ~ normal(mu, sqrt(v + tau^2))")
    assert [fit.loglik - height(end) for end in fit.interval("mu")] == pytest.approx([1.9207] * 2, abs=1e-3)


@pytest.mark.parametrize("seed", range(16))
def test_a_required_range_is_searched_to_its_edge(seed):
    data = {name: x[:5] for name, x in studies(seed, 0).items()}
    best = -min(deviance(tau, **data) for tau in np.linspace(0, 1.5, 151))
    assert th.fit(data, "y ~ normal(mu, sqrt(v + t2)); require t2 >= 0").loglik >= best - 1e-8


def test_an_interval_leaves_the_edge_of_a_required_sign():
    x = np.linspace(-1, 1, 40)
    y = X - (np.polyfit(x, X, 1)[0] + 0.1) * x
    upper = th.fit({"x": x, "y": y}, "y ~ normal(a + b*x, s); require b >= 0").interval("b").upper
    assert 40 * np.log(np.var(y - upper * x) / np.var(y)) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)
