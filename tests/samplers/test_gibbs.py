import numpy as np
import pytest
from samplers.exact import BINOMIAL, NORMAL, REGRESSION, Problem, misses
from scipy import stats

import thetahat as th
from thetahat.samplers.gibbs import sampler
from thetahat.samplers.gibbs.forms import NORMAL as NORMAL_FORM
from thetahat.samplers.gibbs.forms import Update

GROUPS = {"y": [1, 3, 2, 9, 12, 7], "g": list("aaabbb"), "x": [1, 2, 3, 4, 5, 7]}
BLOCK, SQUARE = "normal block", "inverse gamma on its square"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("y ~ normal(a*x + b, s); a ~ uniform(0, 9); b ~ normal(0, 5); s ~ uniform(0, 30)", [BLOCK, BLOCK, SQUARE]),
        ("y ~ normal(m, sqrt(v)); m ~ flat; v ~ invgamma(2, 3)", ["normal", "inverse gamma"]),
        ("y ~ normal(m, 1/sqrt(t)); m ~ student_t(3, 0, 9); t ~ gamma(2, 3)", ["slice", "gamma"]),
        ("y ~ normal(m, s); m ~ normal(0, 9); s ~ halfnormal(5)", ["normal", "slice"]),
        ("y ~ normal(u[g], 2); u[g] ~ normal(m, 3); m ~ normal(0, 9)", [BLOCK] * 3),
        ("y ~ normal(a*b*x, 2); a ~ normal(1, 1); b ~ normal(1, 1)", ["normal", "normal"]),
        ("y ~ poisson(r[g]*x); r[g] ~ gamma(2, rate=b); b ~ gamma(1, 1)", ["gamma"] * 3),
        ("y ~ exponential(rate=r); r ~ log_flat", ["gamma"]),
        ("y ~ gamma(k, s); k ~ lognormal(0, 1); s ~ invgamma(2, 2)", ["slice", "inverse gamma"]),
        ("y ~ binomial(20, p); p ~ uniform(0, 1)", ["beta"]),
        ("y ~ density(-(y - m)^2); m ~ flat", ["normal"]),
    ],
)
def test_each_parameter_gets_the_update_that_its_conditional_allows(model, expected):
    fit = th.fit(GROUPS, model, sampler="gibbs", draws=100, warmup=20, seed=1)
    assert list(fit.diagnostics["updates"].values()) == expected


@pytest.mark.parametrize("problem", [NORMAL, BINOMIAL, REGRESSION])
def test_exact_updates_give_nearly_independent_draws(problem):
    assert min(problem.fit(sampler="gibbs").diagnostics["ess_bulk"].values()) > 0.6 * 20_000


@pytest.mark.parametrize("shape", [1, 0.05])
def test_a_rate_with_no_events_is_still_a_gamma(shape):
    model = f"y ~ poisson(r); r ~ gamma({shape}, rate=2)"
    problem = Problem({"y": [0, 0, 0]}, model, {"r": stats.gamma(shape, scale=0.2)})
    fit = problem.fit(sampler="gibbs")
    assert (fit.diagnostics["updates"], fit.diagnostics["sliced_instead"]) == ({"r": "gamma"}, 0)
    assert problem.misses(fit) == []


def test_a_far_origin_keeps_the_block_exact():
    fit = Problem({**REGRESSION.data, "x": REGRESSION.data["x"] + 1e5}, REGRESSION.model, {}).fit(sampler="gibbs")
    assert fit.diagnostics["updates"]["a"] == BLOCK
    assert misses(fit.draws["a"], REGRESSION.margins["a"]) == []


def test_many_group_means_are_drawn_together():
    y = np.random.default_rng(0).normal(0, 2, 200)
    fit = th.fit({"y": y, "g": np.arange(200)}, "y ~ normal(u[g], 1); u[g] ~ normal(0, 2)", sampler="gibbs", seed=1)
    assert set(fit.diagnostics["updates"].values()) == {"normal"}
    residuals = np.stack([fit.draws[f"u[{i}]"] - 0.8 * y[i] for i in range(200)], axis=2)
    assert misses(residuals, stats.norm(0, 0.8**0.5)) == []


@pytest.mark.parametrize("limit", ["m ~ uniform(1, 50)", "m ~ flat; require 2*m > 2"])
def test_a_draw_beyond_a_bound_or_a_requirement_is_replaced_by_a_slice(limit):
    problem = Problem({"y": [-1, 0, 2, 1]}, f"y ~ normal(m, 2); {limit}", {"m": stats.truncnorm(0.5, np.inf, 0.5)})
    fit = problem.fit(sampler="gibbs")
    assert problem.misses(fit) == []
    assert fit.diagnostics["sliced_instead"] == pytest.approx(stats.norm.cdf(0.5), abs=0.015)


def test_a_form_that_proves_false_gives_way_to_slices(monkeypatch):
    monkeypatch.setattr(sampler, "find_updates", lambda *_: [Update(NORMAL_FORM, np.array([0]))])
    fit = BINOMIAL.fit(sampler="gibbs")
    assert fit.diagnostics["updates"] == {"p": "slice"}
    assert BINOMIAL.misses(fit) == []


def test_a_python_log_density_is_sliced():
    fit = th.sample(lambda x: np.log(x) - x, 1.0, bounds=(0, None), sampler="gibbs", warmup=100, seed=1)
    assert misses(fit.draws["x"], stats.gamma(2)) == []
