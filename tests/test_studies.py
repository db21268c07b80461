"""The two founding studies, on their reference data, and a slice of each study in studies/."""

import importlib
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import thetahat as th

STUDIES = Path(__file__).parents[1] / "studies"
PRIORS = {"shape": "chi2(2)", "scale": "chi2(3)"}
LINE = "y ~ normal(a*x + b, sd); a ~ uniform(0, 10); b ~ normal(0, 5); sd ~ uniform(0, 30)"


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "studies" / "expected.json").read_text())


@pytest.fixture(scope="module", params=["numpy", "numba"])
def fits(shared, request):
    folder, options = shared / "studies", {"seed": 0, "backend": request.param}
    return {
        "invgamma": th.compare(folder / "invgamma.csv", "invgamma", priors=PRIORS, **options),
        "line": th.compare(folder / "line.csv", LINE, **options),
    }


@pytest.mark.parametrize(
    ("study", "method", "field", "key"),
    [
        ("invgamma", "moments", "params", "moments"),
        ("invgamma", "least_squares", "params", "least_squares_200_bins"),
        ("invgamma", "mle", "params", "mle"),
        ("invgamma", "mle", "se", "mle_se"),
        ("invgamma", "map", "params", "map"),
        ("line", "least_squares", "params", "least_squares"),
        ("line", "least_squares", "se", "least_squares_se"),
        ("line", "mle", "params", "mle"),
        ("line", "map", "params", "map"),
    ],
)
def test_point_estimates(fits, expected, study, method, field, key):
    found = getattr(fits[study][method], field)
    assert {name: found[name] for name in expected[study][key]} == pytest.approx(expected[study][key], abs=5e-5)


def test_log_likelihood_and_printed_map(fits, expected):
    assert fits["invgamma"]["mle"].loglik == pytest.approx(expected["invgamma"]["loglik"], abs=5e-6)
    assert [round(value, 4) for value in fits["invgamma"]["map"].params.values()] == [2.8222, 0.9075]


def assert_posterior(fit, truth):
    for name, mean in truth["posterior_mean"].items():
        sd, ess = truth["posterior_sd"][name], fit.diagnostics["ess_bulk"][name]
        assert abs(fit.params[name] - mean) < 4 * sd / ess**0.5
        # The sd of a posterior with excess kurtosis below 2 has a relative error below 1/sqrt(ESS).
        assert abs(fit.se[name] / sd - 1) < 4 / ess**0.5


@pytest.mark.parametrize("study", ["invgamma", "line"])
def test_default_sampler(fits, expected, study):
    assert_posterior(fits[study]["mcmc"], expected[study])


def test_first_study_sampler_is_faithful_and_says_how_little_it_gives(shared):
    fit = th.fit(
        shared / "studies" / "invgamma.csv",
        "invgamma",
        priors=PRIORS,
        sampler="componentwise",
        proposal="chi2(current)",
        start={"shape": 2, "scale": 0.5},
        chains=1,
        draws=9000,
        warmup=1000,
        seed=0,
    )
    assert fit.status == "unconverged"
    assert "effective draws" in fit.notes[0]
    assert 0.01 < fit.diagnostics["acceptance_rate"] < 0.04


@pytest.mark.parametrize(
    "options", [{"sampler": "metropolis", "proposal": {"a": 0.1, "b": 0.5, "sd": 0.3}}, {"sampler": "gibbs"}]
)
def test_second_study_samplers(shared, expected, options):
    start = {"a": 4, "b": 0, "sd": 10}
    fit = th.fit(shared / "studies" / "line.csv", LINE, start=start, draws=5000, warmup=5000, seed=0, **options)
    assert_posterior(fit, expected["line"])


def test_random_models_get_an_answer_or_an_error_of_our_own():
    study = runpy.run_path(str(STUDIES / "random_models.py"))
    ends = {seed: study["exercise"](*study["random_model"](seed)) for seed in range(1003, 1016)}
    assert not {seed: detail for seed, (verdict, detail) in ends.items() if verdict == "fault"}
    assert sum(verdict == "answered" for verdict, _ in ends.values()) > len(ends) / 2


@pytest.mark.parametrize(
    "name",
    [
        "shepherd_recruitment", "stochastic_frontier", "seroprevalence", "gev_with_trend", "gompertz_in_years",
        "consecutive_reactions", "cure_fraction", "van_genuchten", "confounded_intercepts", "oral_dose_with_lag",
        "ramsey_fringes", "psychometric_lapses", "floods_by_gauge", "temperature_with_a_ripple",
        "diffusion_seen_with_noise", "trend_with_wandering_errors",
    ],
)  # fmt: skip
def test_a_model_from_each_field_is_recovered_with_no_start(name, monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    record = importlib.import_module("recovery.verdicts").judge(name, seed=0)
    assert (record["verdict"], record["started"]) == ("right", ""), record


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("sweep.py weibull --sizes 50 --starts 1", "3 fits: 3 ok"),
        ("interval_coverage.py exponential --repeats 20", "0 unfitted"),
        ("censored_profiles.py --samples 3", " 0 wrong"),
    ],
)
def test_a_study_runs_on_the_engine_as_it_is(command, shown):
    done = subprocess.run([sys.executable, *command.split()], cwd=STUDIES, capture_output=True, text=True, check=True)
    assert shown in done.stdout


@pytest.mark.parametrize(("name", "seed"), [("sir_underreported", 301), ("emulator_of_unlike_inputs", 215)])
def test_a_second_maximum_that_random_starts_miss_is_found(name, seed, monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    assert importlib.import_module("recovery.verdicts").judge(name, seed)["verdict"] == "right"


def test_a_marginal_is_found_where_the_last_mode_lies_outside_the_support(monkeypatch):
    monkeypatch.syspath_prepend(STUDIES)
    assert importlib.import_module("recovery.verdicts").judge("floods_by_gauge", seed=102)["verdict"] == "right"
