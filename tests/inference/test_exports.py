"""Fits handed to SciPy and to ArviZ."""

import sys

import numpy as np
import pytest
from scipy import stats

import thetahat as th

X = np.random.default_rng(0).gamma(4, 1, 80) + 1


def test_a_family_becomes_its_twin():
    fit = th.fit(X, "gev")
    assert fit.to_scipy().dist.name == "genextreme"
    assert fit.to_scipy().logpdf(X).sum() == pytest.approx(fit.loglik)


@pytest.mark.parametrize(
    ("x", "model"),
    [
        (X, "truncated(gamma, 1, inf)"),
        (X, "log10(x) ~ pearson3"),
        (np.append(X, X + 20), "mixture(w, gamma, normal)"),
        (np.append(np.floor(X), np.zeros(20)), "zero_inflated(p, poisson)"),
    ],
)
def test_any_other_law_is_frozen_too(x, model):
    fit = th.fit(x, model)
    frozen = fit.to_scipy()
    assert (getattr(frozen, "logpmf", None) if "poisson" in model else frozen.logpdf)(x).sum() == pytest.approx(
        fit.loglik
    )
    assert frozen.ppf(0.9) == pytest.approx(fit.quantile(0.9, kind="wald").estimate)
    assert frozen.rvs(5, random_state=0).shape == (5,)


def test_a_point_mass_beside_a_density_has_no_twin():
    with pytest.raises(th.ModelError, match="no equivalent"):
        th.fit(np.append(X, np.zeros(9)), "zero_inflated(p, gamma)").to_scipy()


def test_groups_dimensions_and_labels():
    pytest.importorskip("arviz")
    data = {"y": X, "site": np.tile(["north", "south"], 40)}
    fit = th.fit(data, "y ~ normal(m[site], sd); v = sd^2", sampler="metropolis", draws=200, warmup=100, seed=0)
    found = fit.to_arviz()
    assert (found["posterior"]["m"].sel(site="south").values == fit.draws["m[south]"]).all()
    assert found["posterior"]["v"].shape == (4, 200) and found["warmup_posterior"]["sd"].shape == (4, 100)
    assert (found["observed_data"]["y"].values == X).all()
    expected = stats.norm.logpdf(X[1], fit.draws["m[south]"], fit.draws["sd"])
    assert found["log_likelihood"]["y"].values[:, :, 1] == pytest.approx(expected)


def test_loo_against_exact_cross_validation():
    pytest.importorskip("arviz")
    values, counts = np.arange(6), np.array([4, 9, 8, 5, 3, 1])
    fit = th.fit({"y": values, "k": counts}, "y ~ poisson; rate ~ gamma(1, rate=1)", counts="k", seed=0)
    exact = counts @ stats.nbinom(1 + values @ counts - values, 30 / 31).logpmf(values)
    found = fit.loo()
    assert (found.elpd if hasattr(found, "elpd") else found.elpd_loo) == pytest.approx(exact, abs=0.15)


def test_errors_name_what_is_missing(monkeypatch):
    with pytest.raises(th.ModelError, match="mcmc"):
        th.fit(X, "gamma").to_arviz()
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ImportError, match=r"pip install .*\[arviz\]"):
        th.fit(X, "gamma", method="mcmc", seed=0).to_arviz()


@pytest.mark.parametrize(
    ("column", "group", "mean", "sd"),
    [
        ("flow m3/s", "site/plot", "m", "sd"),
        ("draw", "chain", "energy", "draw_"),
        ("observation", "sample", "lp", "chain"),
        ("y", "draw", "observation", "sample"),
        ("a/b", "observation", "a_b", "sd"),
    ],
)
def test_any_name_reaches_arviz(column, group, mean, sd):
    arviz = pytest.importorskip("arviz")
    data = {column: X, group: np.tile(["a/b", "draw"], 40)}
    text = f"`{column}` ~ normal({mean}[`{group}`], {sd})"
    fit = th.fit(data, text, sampler="nuts", draws=100, warmup=100, seed=0)
    found = fit.to_arviz()
    posterior = {each.attrs["long_name"]: each for each in found["posterior"].data_vars.values()}
    assert (posterior[sd].values == fit.draws[sd]).all()
    assert (posterior[mean].sel({posterior[mean].dims[2]: "a/b"}).values == fit.draws[f"{mean}[a/b]"]).all()
    (observed,) = found["observed_data"].data_vars.values()
    assert (observed.values == X).all() and observed.attrs["long_name"] == column
    assert len(arviz.summary(found)) == 3 and len(arviz.extract(found).data_vars) == 2
    assert fit.loo().pareto_k.size == len(X)


def test_no_row_is_left_out_of_a_series_that_feeds_back():
    y = np.random.default_rng(0).normal(size=40)
    with pytest.raises(th.ModelError, match="later rows are predicted from it"):
        th.fit({"y": y}, "y ~ normal(a + b*lag(y), sd)", method="mcmc", seed=1).loo()
