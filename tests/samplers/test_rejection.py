import numpy as np
import pytest
from samplers.exact import BINOMIAL, NORMAL, POISSON, REGRESSION, Problem, misses
from scipy import stats

import thetahat as th
from thetahat.samplers import rejection


@pytest.mark.parametrize(("problem", "proposal"), [(BINOMIAL, "uniform(0, 1)"), (POISSON, "cauchy(0.2, 0.2)")])
def test_the_users_envelope_gives_exact_draws_at_the_textbook_rate(problem, proposal):
    fit = problem.fit(sampler="rejection", proposal=proposal)
    assert problem.misses(fit) == []
    (truth,), envelope = problem.margins.values(), stats.uniform() if problem is BINOMIAL else stats.cauchy(0.2, 0.2)
    grid = np.linspace(0, 1, 10_001)
    # The bound has a margin of 0.05 log units.
    expected = np.exp(-0.05) / np.max(truth.pdf(grid) / envelope.pdf(grid))
    assert fit.diagnostics["acceptance_rate"] == pytest.approx(expected, rel=0.03)


def test_two_modes_get_their_weights():
    fit = th.fit({"y": [25.0]}, "y ~ normal(m^2, 0.3); m ~ normal(1, 3)", sampler="rejection", draws=5000, seed=1)
    assert (fit.draws["m"] > 0).mean() == pytest.approx(1 / (1 + np.exp(-20 / 18)), abs=0.015)


def test_a_mode_on_a_support_boundary():
    problem = Problem({"y": [-1, 0, 2, 1]}, "y ~ normal(m, 2); m ~ flat; require 2*m > 2", {})
    assert misses(problem.fit(sampler="rejection").draws["m"], stats.truncnorm(0.5, np.inf, 0.5)) == []


def test_a_violated_bound_is_an_error(monkeypatch):
    monkeypatch.setattr(rejection, "_MARGIN", -0.2)
    with pytest.raises(th.FitError, match="bound is violated at mu = "):
        NORMAL.fit(sampler="rejection")


@pytest.mark.parametrize(
    ("problem", "proposal", "message"),
    [
        (BINOMIAL, "uniform(0.8, 1)", "never reaches p = "),
        (POISSON, "halfnormal(0.1)", "would accept"),
        (REGRESSION, "normal(0, 1000)", "would accept"),
    ],
)
def test_an_envelope_that_cannot_work_is_an_error(problem, proposal, message):
    with pytest.raises(th.FitError, match=message):
        problem.fit(sampler="rejection", proposal=proposal)


@pytest.mark.parametrize("proposal", [0.5, "chi2(current)"])
def test_the_envelope_cannot_follow_a_chain(proposal):
    with pytest.raises(th.ModelError, match="needs a fixed family"):
        POISSON.fit(sampler="rejection", proposal=proposal)
