"""Published reference posteriors, with default settings, held to their own tolerance rules."""

import json

import numpy as np
import pytest

import thetahat as th
from thetahat.diagnostics import diagnose


def flat(count):
    return "; ".join(f"beta[{j}] ~ flat" for j in range(1, count + 1))


def linear(*terms):
    return " + ".join(f"beta[{j}]*{term}" for j, term in enumerate(terms, 1))


EIGHT_SCHOOLS = "mu ~ normal(0, 5); tau ~ halfcauchy(5); y ~ normal(theta[school], sigma)"
MESQUITE = linear(1, "log(diam1)", "log(diam2)", "log(canopy_height)", "log(total_height)", "log(density)", "group")
MODELS = [
    ("posterior_earnings_height", f"earn ~ normal({linear(1, 'height')}, sigma); sigma ~ flat; {flat(2)}"),
    (
        "posterior_earnings_log_interaction",
        f"log(earn) ~ normal({linear(1, 'height', 'male', 'height*male')}, sigma); sigma ~ flat; {flat(4)}",
    ),
    ("posterior_eight_schools", f"theta[school] ~ normal(mu, tau); {EIGHT_SCHOOLS}"),
    ("posterior_eight_schools", f"theta[school] = mu + tau*z[school]; z[school] ~ normal(0, 1); {EIGHT_SCHOOLS}"),
    (
        "posterior_gauss_mix",
        """y ~ mixture(theta, normal(mu[1], sigma[1]), normal(mu[2], sigma[2])); require mu[1] < mu[2]
        mu[1] ~ normal(0, 2); mu[2] ~ normal(0, 2); sigma[1] ~ halfnormal(2); sigma[2] ~ halfnormal(2)
        theta ~ beta(5, 5)""",
    ),
    (
        "posterior_kidiq_interaction",
        f"""kid_score ~ normal({linear(1, "mom_hs", "mom_iq", "mom_hs*mom_iq")}, sigma)
        sigma ~ halfcauchy(2.5); {flat(4)}""",
    ),
    (
        "posterior_kilpisjarvi",
        """y ~ normal(alpha + beta*x, sigma); sigma ~ flat
        alpha ~ normal(9.31290322580645, 100); beta ~ normal(0, 0.0333333333333333)""",
    ),
    ("posterior_mesquite_log", f"log(weight) ~ normal({MESQUITE}, sigma); sigma ~ flat; {flat(7)}"),
    (
        "posterior_sblrc",
        f"y ~ normal({linear('x1', 'x2', 'x3', 'x4', 'x5')}, sigma); sigma ~ halfnormal(10); "
        + flat(5).replace("flat", "normal(0, 10)"),
    ),
    ("nist_mcmc01", "y ~ normal(mu, sigma); mu ~ flat; sigma ~ log_flat"),
]
QUANTILES = {"q025": 0.025, "q05": 0.05, "q50": 0.5, "q95": 0.95, "q975": 0.975}


def assert_matches(draws, folder):
    arviz = pytest.importorskip("arviz")
    reference = json.loads((folder / "expected.json").read_text())
    rule = reference["tolerance"]
    for name, expected in reference["expected"].items():
        found = diagnose(draws[name])
        assert min(found.ess_bulk, found.ess_tail) >= rule["min_ess"], name
        ours = {"mean": (found.mean, found.mcse_mean), "sd": (found.sd, found.mcse_sd)}
        for key, p in QUANTILES.items():
            ours[key] = np.quantile(draws[name], p), arviz.mcse(draws[name], method="quantile", prob=p)
        for key in ours.keys() & expected.keys():
            allowed = rule["mcse_multiple"] * np.hypot(ours[key][1], expected.get(f"mcse_{key}", 0))
            assert abs(ours[key][0] - expected[key]) <= allowed, (name, key)


@pytest.mark.parametrize(("name", "model"), MODELS, ids=[name for name, _ in MODELS])
def test_reference_posterior(shared, name, model):
    folder = shared / "reference" / name
    assert_matches(th.fit(folder / "data.csv", model, seed=0).draws, folder)


GP = "f[x] ~ gp(alpha, rho); rho ~ gamma(25, rate=4); alpha ~ halfnormal(2)"
HIDDEN = [
    ("posterior_gp_normal", f"y ~ normal(f[x], sqrt(sigma)); sigma ~ halfnormal(1); {GP}"),
    ("posterior_gp_poisson", f"k ~ poisson(exp(f[x])); {GP}"),
    (
        "posterior_hmm_normal",
        """y ~ hmm(normal(mu[1], 1), normal(mu[2], 1), transitions=P); P ~ dirichlet(1, 1)
        mu[1] ~ normal(3, 1); mu[2] ~ normal(10, 1); require 0 < mu[1] < mu[2]""",
    ),
    (
        "posterior_hmm_drive_exponential",
        """(u, v) ~ hmm(exponential(rate=(phi[1], lambda[1])), exponential(rate=(phi[2], lambda[2])), transitions=P)
        P[1,1] ~ beta(4, 2); P[2,2] ~ beta(4, 2); require phi[1] < phi[2] and lambda[1] < lambda[2]
        phi[1] ~ normal(0, 1); phi[2] ~ normal(3, 1); lambda[1] ~ normal(0, 1); lambda[2] ~ normal(3, 1)""",
    ),
]


@pytest.mark.parametrize(("name", "model"), HIDDEN, ids=[name for name, _ in HIDDEN])
def test_reference_posterior_with_hidden_parts(shared, name, model):
    folder = shared / "reference" / name
    draws = th.fit(folder / "data.csv", model, seed=0).draws
    # The reference numbers a process's points.
    process = (each for key, each in draws.items() if key.startswith("f["))
    assert_matches(draws | {f"f[{i}]": each for i, each in enumerate(process, 1)}, folder)


def test_narrow_mode_among_many(shared):
    cases = json.loads((shared / "hard-cases" / "cases.json").read_text())
    case = next(case for case in cases if case["name"] == "sinusoid_stuck_chains")
    fit = th.fit(shared / "hard-cases" / f"{case['name']}.csv", case["model"], priors=case["priors"], seed=0)
    for name, mean in case["params"].items():
        assert fit.params[name] == pytest.approx(mean, abs=case["tolerance"]["params_abs"][name])
        assert fit.se[name] == pytest.approx(case["posterior_sd"][name], rel=case["tolerance"]["posterior_sd_rel"])
