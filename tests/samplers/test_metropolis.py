import math
import time

import numpy as np
import pytest
from samplers.exact import NORMAL, POISSON, REGRESSION, misses
from scipy import stats

import thetahat as th
from thetahat.messages import spelled

BOTH = pytest.mark.parametrize("sampler", ["metropolis", "componentwise"])
LINE = "y ~ normal(a*x + b, sd); a ~ uniform(0, 10); b ~ normal(0, 5); sd ~ uniform(0, 30)"


def test_the_inverse_gamma_study_runs_as_written_and_admits_its_few_effective_draws(shared):
    fit = th.fit(
        shared / "studies" / "invgamma.csv",
        "invgamma",
        priors={"shape": "chi2(2)", "scale": "chi2(3)"},
        sampler="componentwise",
        proposal="chi2(current)",
        start={"shape": 2, "scale": 0.5},
        chains=1,
        draws=9000,
        warmup=1000,
        seed=1,
    )
    # Four binomial errors, around the rates of a plain Python loop.
    rates = {"shape": pytest.approx(0.027, abs=0.007), "scale": pytest.approx(0.014, abs=0.005)}
    assert fit.diagnostics["acceptance_by_parameter"] == rates
    assert fit.status == "unconverged"
    assert fit.draws["shape"].shape == (1, 9000)
    assert fit.diagnostics["ess_bulk"]["shape"] < 100


def test_the_line_study_runs_as_written(shared):
    steps, start = {"a": 0.1, "b": 0.5, "sd": 0.3}, {"a": 4, "b": 0, "sd": 10}
    options = {"proposal": steps, "start": start, "draws": 5000, "warmup": 5000, "seed": 1}
    fit = th.fit(shared / "studies" / "line.csv", LINE, sampler="metropolis", **options)
    for name, exact in {"a": 4.714739, "b": -0.430047, "sd": 8.784564}.items():
        assert fit.params[name] == pytest.approx(exact, abs=4.5 * fit.diagnostics["mcse"][name])


@BOTH
def test_a_step_is_on_the_natural_scale_and_is_never_tuned(sampler):
    # The bound would put tuned steps on a log scale. It lies too far out to alter the rate, (2/π)·arctan(2/step).
    fit = th.sample(lambda x: -((x - 20) ** 2) / 2, 20.0, bounds=(0, None), sampler=sampler, proposal=0.5, seed=1)
    assert fit.diagnostics["acceptance_rate"] == pytest.approx(2 / math.pi * math.atan(4), abs=0.025)


@BOTH
def test_every_chain_begins_at_the_start_and_the_lengths_are_as_asked(sampler):
    fit = NORMAL.fit(sampler=sampler, proposal=1e-9, start={"mu": -40, "v": 0.01}, warmup=0, draws=7, chains=3)
    assert fit.draws["mu"] == pytest.approx(np.full((3, 7), -40), abs=1e-7)
    assert fit.draws["v"] == pytest.approx(np.full((3, 7), 0.01), abs=1e-7)


@pytest.mark.parametrize(("sampler", "aim"), [("metropolis", 0.3), ("componentwise", 0.44)])
def test_tuning_recovers_from_a_far_start(sampler, aim):
    fit = REGRESSION.fit(sampler=sampler, start={"a": -300, "b": 1000, "sd": 500}, warmup=3000, draws=10_000)
    assert REGRESSION.misses(fit) == []
    assert fit.diagnostics["acceptance_rate"] == pytest.approx(aim, abs=0.08)


@BOTH
def test_chains_that_cannot_travel_between_modes_are_unconverged(sampler):
    fit = th.fit({"y": [24.8, 25.3, 25.1]}, "y ~ normal(m^2, 0.3); m ~ normal(0, 10)", sampler=sampler, seed=1)
    assert fit.status == "unconverged"


def scaled(current, rng):
    change = rng.normal(0, 0.8, np.shape(current))
    return current * np.exp(change), change.sum()


def shifted(current, rng):
    return current + rng.uniform(-3, 3, np.shape(current))


@BOTH
@pytest.mark.parametrize("proposal", [scaled, shifted, {"x0": scaled, "x1": 3.0}])
def test_a_function_proposes_for_a_python_log_density(sampler, proposal):
    def log_density(x):
        return 2 * math.log(x[0]) + 3 * math.log(x[1]) - x[0] - x[1] if min(x) > 0 else -math.inf

    fit = th.sample(log_density, [1.0, 1.0], sampler=sampler, proposal=proposal, draws=3000, warmup=100, seed=1)
    assert misses(fit.draws["x0"], stats.gamma(3)) + misses(fit.draws["x1"], stats.gamma(4)) == []


def test_a_proposal_for_a_group_covers_its_levels():
    data = {"y": [1, 3, 9, 12], "g": list("aabb")}
    options = {"sampler": "componentwise", "proposal": {"r": 2.0, "r[b]": 4.0}, "draws": 5000, "seed": 1}
    fit = th.fit(data, "y ~ poisson(r[g]); r[g] ~ gamma(2, rate=0.5)", **options)
    assert misses(fit.draws["r[a]"], stats.gamma(6, scale=0.4)) == []
    assert misses(fit.draws["r[b]"], stats.gamma(23, scale=0.4)) == []


@pytest.mark.parametrize("sampler", ["metropolis", "gibbs"])
def test_an_exception_in_the_log_density_arrives_intact_and_at_once(sampler):
    calls = []

    def log_density(x):
        calls.append(time.monotonic())
        if len(calls) == 5000:
            raise KeyboardInterrupt
        return -x * x

    with pytest.raises(KeyboardInterrupt):
        th.sample(log_density, 0.0, sampler=sampler, draws=100_000)
    assert len(calls) == 5000


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        ({"mu": 1, "vv": 1}, "unknown parameter 'vv'; did you mean 'v'"),
        ({"mu": 1}, "nothing for v"),
        ({"mu": 1, "v": 0}, "proposal for v must be a positive step"),
        (-1, "positive step"),
        (math.nan, "positive step"),
        (True, "positive step"),
        ([0.1, 0.2], "positive step"),
        ("normal(curent, 1)", "no value for curent"),
        ("normal(current)", "no value for scale"),
        ("normal(current, -1)", "out of its range"),
        ("chisq2(current)", "unknown family"),
        ("poisson(current)", "no continuous distribution"),
        ("flat", "no continuous distribution"),
        ("chi2(current - 100)", "undefined at current"),
        ("__import__('os').getcwd()", "in proposal="),
        (lambda current, rng: None, "must return 2 new"),
        (lambda current, rng: [1, 2, 3], "must return 2 new"),
    ],
)
def test_a_bad_proposal_is_named(proposal, message):
    with pytest.raises(th.ModelError, match=message):
        NORMAL.fit(sampler="metropolis", proposal=proposal)


def test_a_start_outside_the_support_is_an_error():
    with pytest.raises(th.ModelError, match="rate must lie between 0 and inf, not at -1"):
        POISSON.fit(sampler="metropolis", start={"rate": -1})
    with pytest.raises(th.FitError, match="start inside the support"):
        th.fit(POISSON.data, POISSON.model + "; require rate < 1", sampler="metropolis", start={"rate": 2})


@pytest.mark.parametrize(
    ("sampler", "proposal"),
    [
        ("metropolis", -1),
        ("metropolis", "poisson(3)"),
        ("metropolis", {"m": 1}),
        ("metropolis", {"n": 1}),
        ("rejection", "normal(0, 1e6)"),
    ],
)
def test_errors_let_each_interface_spell_the_option(sampler, proposal):
    with pytest.raises(th.Error) as caught:
        th.fit([1, 2, 4, 7], "x ~ normal(m, s)", sampler=sampler, proposal=proposal, seed=1)
    text = spelled(caught.value, lambda option: "<>")
    assert "<>" in text
    assert "proposal=" not in text
    assert "sampler=" not in text
