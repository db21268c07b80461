"""Every sampler against exact posteriors, and samplers made wrong on purpose against the same checks."""

import pytest
from samplers.exact import BINOMIAL, NORMAL, POISSON, PROBLEMS, REGRESSION

from thetahat.algebra.expr import ZERO
from thetahat.estimators import objective
from thetahat.estimators.objective import target_of
from thetahat.samplers.metropolis import proposals
from thetahat.samplers.registry import SAMPLERS


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("sampler", ["auto", *SAMPLERS])
def test_draws_match_the_exact_posterior(sampler, name):
    fit = PROBLEMS[name].fit(sampler=sampler, draws=10_000 if sampler in ("metropolis", "componentwise") else 5000)
    assert PROBLEMS[name].misses(fit) == []
    assert fit.status == "ok"


@pytest.mark.parametrize("sampler", ["metropolis", "componentwise"])
@pytest.mark.parametrize(
    ("problem", "proposal"),
    [
        (POISSON, 0.3),
        (POISSON, "lognormal(log(current), 1.5)"),
        (POISSON, "exponential(rate=3)"),
        (BINOMIAL, "beta(1 + 4*current, 1 + 4*(1 - current))"),
        (NORMAL, {"mu": 0.7, "v": "chi2(current)"}),
        (REGRESSION, {"a": 0.12, "b": "normal(current, 0.6)", "sd": "uniform(current/1.5, 1.5*current)"}),
    ],
)
def test_the_users_proposal_gives_the_exact_posterior(sampler, problem, proposal):
    assert problem.misses(problem.fit(sampler=sampler, proposal=proposal, draws=8000)) == []


@pytest.mark.parametrize("sampler", ["auto", *SAMPLERS])
def test_a_seed_fixes_the_draws(sampler):
    first, again, other = (BINOMIAL.fit(sampler=sampler, draws=200, seed=seed).draws["p"] for seed in (5, 5, 6))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("sampler", ["metropolis", "componentwise"])
def test_the_battery_fails_without_the_hastings_correction(sampler, monkeypatch):
    monkeypatch.setattr(proposals, "log_hastings_ratio", lambda law: ZERO)
    found = NORMAL.misses(NORMAL.fit(sampler=sampler, proposal={"mu": 0.7, "v": "lognormal(log(current), 0.6)"}))
    assert any(miss.startswith("v mean") for miss in found)


@pytest.mark.parametrize("name", ["normal", "poisson", "binomial", "regression"])
def test_the_battery_fails_without_the_jacobian(name, monkeypatch):
    monkeypatch.setattr(objective, "target_of", lambda *args: target_of(*args[:-1]))
    assert any("mean" in miss for miss in PROBLEMS[name].misses(PROBLEMS[name].fit(sampler="independence")))
