"""Posteriors on which a sampler can pass R-hat and ESS while wrong, or never finish."""

import math

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.diagnostics import diagnose


def assert_share(hits, truth):
    found = diagnose(np.asarray(hits, dtype=float))
    assert abs(found.mean - truth) < 4 * found.mcse_mean


def share(log_density, inside):
    mass = np.exp(log_density - log_density.max())
    return (mass * inside).sum() / mass.sum()


def grouped(levels, mean, spread):
    rng, g = np.random.default_rng(0), np.repeat(range(levels), 10)
    return {"g": g, "y": rng.normal(rng.normal(mean, spread, levels)[g])}


def test_equivalent_modes_beside_group_effects_get_their_weights():
    data = grouped(8, 4, 0.3)
    fit = th.fit(data, "y ~ normal(a^2 + u[g], 1); u[g] ~ normal(0, 0.3); a ~ normal(0.5, 2)", seed=0)
    a = np.linspace(-3, 3, 6001)
    log_density = stats.norm.logpdf(data["y"].mean(), a**2, np.sqrt(0.19 / 8)) + stats.norm.logpdf(a, 0.5, 2)
    assert_share(fit.draws["a"] < 0, share(log_density, a < 0))


@pytest.mark.parametrize("levels", [8, 80])
def test_a_loading_has_both_signs_unless_one_is_required(levels):
    model = "y ~ normal(l*u[g], 1); u[g] ~ normal(0, 1); l ~ normal(0, 5)"
    assert_share(th.fit(grouped(levels, 0, 3), model, seed=0).draws["l"] < 0, 0.5)
    assert "modes" not in th.fit(grouped(levels, 0, 3), model + "; require l > 0", seed=0).diagnostics


@pytest.mark.parametrize(
    ("model", "log_likelihood"),
    [
        ("y ~ normal(a, 6); require abs(a) > 2", lambda a: np.where(abs(a) > 2, -((4 - a) ** 2) / 72, -np.inf)),
        ("y ~ laplace(a^2, 0.05)", lambda a: -abs(4 - a**2) / 0.05),
    ],
)
def test_modes_at_boundaries_and_non_smooth_points_are_all_found(model, log_likelihood):
    a = np.linspace(-7, 7, 140_001)
    fit = th.fit({"y": [4.0]}, model + "; a ~ normal(0, 1)", seed=0)
    assert_share(fit.draws["a"] < 0, share(log_likelihood(a) - a**2 / 2, a < 0))


@pytest.mark.parametrize(
    ("model", "marginal"),
    [
        ("k ~ poisson(r[g]); r[g] ~ gamma(c, 3/c)", lambda k, c: stats.nbinom.logpmf(k, c, c / (c + 3))),
        ("k ~ binomial(12, p[g]); p[g] ~ beta(c, 3*c)", lambda k, c: stats.betabinom.logpmf(k, 12, c, 3 * c)),
    ],
)
def test_gamma_and_beta_effects_reach_the_neck_of_their_funnel(model, marginal):
    k, c = np.array([3, 2, 4, 3, 1, 5, 3, 2, 4, 3, 3, 2]), np.geomspace(0.01, 1e7, 4000)
    fit = th.fit({"k": k, "g": range(12)}, model + "; c ~ halfcauchy(5)", seed=0)
    assert_share(fit.draws["c"] > 100, share(marginal(k[:, None], c).sum(0) + np.log(c / (25 + c**2)), c > 100))
    assert fit.diagnostics["thinning"] <= 4


def test_a_narrow_range_that_moves_with_another_parameter():
    fit = th.fit({"y": [0.0]}, "y ~ normal(a, 1); b ~ normal(100, 1); a ~ uniform(b, b + 0.01)", seed=0)
    assert_share(fit.draws["b"] < 50, 0.5)


def test_ranges_that_hold_each_other():
    fit = th.fit({"y": [0.5]}, "y ~ normal(a + b, 1); a ~ uniform(-1, b); b ~ uniform(a, 1)", seed=0)
    assert (fit.draws["a"] < fit.draws["b"]).all()


def test_group_effects_whose_first_start_breaks_a_requirement():
    fit = th.fit(grouped(8, 0, 1), "y ~ normal(u[g], s); u[g] ~ normal(m, tau); require tau < s/2", seed=0)
    assert (fit.draws["tau"] < fit.draws["s"] / 2).all()


def test_an_improper_ridge_is_named():
    with pytest.raises(th.FitError, match=r"improper.* a goes to"):
        th.fit(grouped(1, 3, 0), "y ~ normal(a*b, 1); a ~ flat; b ~ normal(0, 1)", seed=0)


def test_a_chain_still_arriving_is_no_sign_of_an_improper_posterior():
    model, start = "y ~ normal(m, s); m ~ flat; s ~ log_flat", {"m": 1e6, "s": 1e-3}
    assert th.fit(grouped(1, 3, 0), model, sampler="metropolis", start=start, warmup=0, seed=0).status == "unconverged"


def test_derived_quantities_are_diagnosed():
    found = th.fit({"y": [1.0]}, "y ~ normal(m, 1); m ~ normal(0, 1); twice = 2*m", seed=0).diagnostics
    assert found["mcse"]["twice"] == pytest.approx(2 * found["mcse"]["m"])
    assert all(found[key]["twice"] == pytest.approx(found[key]["m"]) for key in ("rhat", "ess_bulk", "ess_tail"))


@pytest.mark.parametrize(("mean", "sd"), [(0, 1e-9), (1e9, 1)])
def test_a_function_started_a_billion_deviations_away(mean, sd):
    fit = th.sample(lambda x: -0.5 * np.sum(((x - mean) / sd) ** 2), [1.0, 1.0], seed=0)
    assert_share(fit.draws["x0"] < mean + sd, stats.norm.cdf(1))


@pytest.mark.parametrize("bounds", [None, [(-10, 10)] * 2])
def test_a_function_is_searched_all_over_its_box(bounds):
    def log_density(x):
        return np.logaddexp(*(-50 * np.sum((x - at) ** 2) for at in (1, -7))) if (abs(x) < 10).all() else -np.inf

    assert_share(th.sample(log_density, [1.0, 1.0], bounds=bounds, seed=0).draws["x0"] < -3, 0.5)


def test_an_overflow_is_a_rejection_except_at_the_start():
    def log_density(x):
        return 5 * x - math.exp(x)

    assert_share(th.sample(log_density, 0.0, seed=0).draws["x"] < math.log(5), stats.gamma.cdf(5, 5))
    with pytest.raises(OverflowError):
        th.sample(log_density, 1000.0)


def test_a_start_outside_a_moving_range_is_an_error():
    model = "y ~ normal(a, 1); b ~ exponential(1); a ~ uniform(0, b)"
    with pytest.raises(th.ModelError, match="cannot start at a = 3"):
        th.fit({"y": [1.0]}, model, sampler="metropolis", start={"a": 3, "b": 1})


def test_particles_reach_the_ends_of_a_banana():
    def log_density(x):
        return -(x[:, 0] ** 2) / 20 - 5 * (x[:, 1] - x[:, 0] ** 2) ** 2

    fit = th.sample(log_density, [0.0, 0.0], sampler="smc", vectorized=True, seed=0)
    assert_share(abs(fit.draws["x0"]) > 5, 2 * stats.norm.sf(5 / math.sqrt(10)))


@pytest.mark.parametrize("size", [5, 10])
def test_particles_that_miss_part_of_a_funnel_say_so(size):
    def log_density(x):
        return -(x[:, 0] ** 2) / 18 - 0.5 * (x[:, 1:] ** 2).sum(1) * np.exp(-x[:, 0]) - 0.5 * (size - 1) * x[:, 0]

    assert th.sample(log_density, np.ones(size), sampler="smc", vectorized=True, seed=1).status == "unconverged"


@pytest.mark.parametrize(
    ("log_density", "start"), [(lambda x: -((x[0] + x[1]) ** 2), [0.0, 0.0]), (lambda x: -np.log1p(x * x) / 2, 0.0)]
)
def test_an_improper_function_is_named(log_density, start):
    with pytest.raises(th.FitError, match="improper"):
        th.sample(log_density, start, seed=0)


def test_a_random_function_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(th.ModelError, match="different values at the same point"):
        th.sample(lambda x: rng.normal() - x**2, 0.0)


def test_a_fixed_support_boundary_becomes_a_bound():
    fit = th.sample(lambda x: -np.log(x - 3) - np.log(x - 3) ** 2 / 8 if x > 3 else -np.inf, 4.0, seed=0)
    assert fit.diagnostics["sampler"] == "independence"
    assert_share(fit.draws["x"] < 3 + math.exp(-2), stats.norm.cdf(-1))


def test_a_slanting_support_boundary_does_not():
    def log_density(x):
        return -0.7 * np.log(x[0]) if x.min() > 0 and x.sum() < 1 else -np.inf

    fit = th.sample(log_density, [0.3, 0.6], seed=0)
    assert "support boundaries as bounds" in fit.diagnostics["reason"]
    assert_share(fit.draws["x0"] > 0.4, stats.beta.sf(0.4, 0.3, 2))
