"""Like components and terms come out in order, so that each estimate is of one of them."""

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th


def sample(*components):
    """Return the quantiles of some normals, each given by its location, scale and count."""
    return np.concatenate([stats.norm.ppf((np.arange(n) + 0.5) / n, loc, scale) for loc, scale, n in components])


def priors(names, law):
    return "".join(f"; {name} ~ {law}" for name in names.split())


def assert_near(fit, **truth):
    for name, value in truth.items():
        assert fit.params[name] == pytest.approx(value, abs=4 * fit.se[name]), name
        assert fit.se[name] < 0.4 * max(abs(value), 1), name


FOUR = sample((20, 1, 30), (0, 1, 60), (-10, 2, 40), (8, 0.5, 20))
X = np.linspace(0, 10, 120)
NOISE = np.random.default_rng(1).normal(size=120)


@pytest.mark.parametrize("method", ["mcmc", "mle", "map"])
@pytest.mark.parametrize("nesting", ["mixture(N, mixture(N, mixture(N, N)))", "mixture(mixture(mixture(N, N), N), N)"])
def test_nested_components_ascend(nesting, method):
    assert_near(th.fit(FOUR, nesting.replace("N", "normal"), method=method, seed=1), loc1=-10, loc2=0, loc3=8, loc4=20)


def test_default_weights_are_uniform_over_the_components():
    """Far apart, the components' shares are Dirichlet with the counts plus one."""
    counts, model = (2, 3, 1), "mixture(w, normal(a, 1), mixture(v, normal(b, 1), normal(c, 1)))"
    fit = th.fit(sample(*zip((-30, 0, 30), (1, 1, 1), counts, strict=True)), model, method="mcmc", seed=1)
    for name, exact in (("w", 3 / 9), ("v", 4 / 6)):
        assert fit.params[name] == pytest.approx(exact, abs=4 * fit.diagnostics["mcse"][name])


def test_overlapping_components_have_the_posterior_of_the_sorted_pair():
    y, grid = sample((-0.8, 1, 10), (0.8, 1, 10)), np.linspace(-8, 8, 400)
    each = stats.norm.pdf(y, grid[:, None])
    prior = stats.norm.logpdf(grid, 0, 2)
    mass = special.softmax(np.log(each[:, None] + each).sum(2) + prior[:, None] + prior)
    fit = th.fit(y, "mixture(0.5, normal(a, 1), normal(b, 1))" + priors("a b", "normal(0, 2)"), seed=1)
    exact = (mass * np.maximum(grid[:, None], grid)).sum()
    assert fit.params["b"] == pytest.approx(exact, abs=4 * fit.diagnostics["mcse"]["b"])


def test_components_that_share_a_location_are_ordered_by_their_scales():
    y = sample((0, 3, 150), (0, 0.3, 100), (20, 1, 50))
    fit = th.fit(y, "mixture(normal, mixture(normal, normal))", method="mcmc", seed=1)
    assert_near(fit, scale1=0.3, scale2=3, loc3=20)
    assert "scale1 < scale2" in " ".join(fit.notes)


def test_regressions_with_one_intercept_are_ordered_by_their_slopes():
    data = {"x": X, "y": 1 + np.resize([2, -1], 120) * X + NOISE}
    fit = th.fit(data, "y ~ mixture(normal(linear(x)), normal(linear(x)))", method="mcmc", seed=1)
    assert_near(fit, **{"coef1[x]": -1, "coef2[x]": 2})


@pytest.mark.parametrize("given", ["", priors("a b", "normal(0, 10)") + priors("k m", "lognormal(0, 2)")])
def test_two_exponentials_ascend(given):
    data = {"x": X, "y": 5 * np.exp(-3 * X) + 2 * np.exp(-0.3 * X) + 0.05 * NOISE}
    fit = th.fit(data, "y ~ normal(a*exp(-k*x) + b*exp(-m*x), s)" + given, method="mcmc", seed=1)
    assert_near(fit, a=2, k=0.3, b=5, m=3)


def test_waves_with_phases_have_one_mode_under_default_priors():
    data = {"x": X, "y": np.sin(5 * X + 1) + 2 * np.sin(1.2 * X) + 0.3 * NOISE}
    fit = th.fit(data, "y ~ normal(a*sin(u*x + p) + b*sin(v*x + q), s)", method="mcmc", seed=1)
    assert_near(fit, u=1.2, v=5)
    assert max(fit.se["p"], fit.se["q"], fit.se["a"], fit.se["b"]) < 0.2


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("mcmc", {"priors": {"loc1": "normal(8, 1)", "loc2": "normal(0, 1)"}}),
        ("mle", {"start": {"loc1": 8, "loc2": 0}}),
    ],
)
def test_labels_that_the_user_has_chosen_stay(method, options):
    fit = th.fit(sample((0, 1, 40), (8, 1, 40)), "mixture(normal, normal)", method=method, seed=1, **options)
    assert_near(fit, loc1=8, loc2=0)


def test_a_named_sampler_may_start_in_any_order():
    start = {"weight": 0.5, "loc1": 8, "scale1": 1, "loc2": 0, "scale2": 1}
    y = sample((0, 1, 40), (8, 1, 40))
    assert_near(
        th.fit(y, "mixture(normal, normal)", method="mcmc", sampler="nuts", start=start, seed=1), loc1=0, loc2=8
    )
