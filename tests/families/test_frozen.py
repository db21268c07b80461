"""`to_scipy` gives the fit's own answers for every family, also at and near its limits."""

import numpy as np
import pytest
from families.cases import CASES
from scipy import stats

import thetahat as th
from thetahat.families import FAMILIES

LIMITS = {
    "gengamma": [(1, 0.4, q) for q in (0, 1e-9, -1e-5, 0.003)],
    "pearson3": [(3, 2, skew) for skew in (1e-5, -3e-5, -2.5)],
    "gev": [(3, 2, 1e-9), (3, 2, -1.5)],
    "genpareto": [(2, -1e-12), (2, -1)],
    "student_t": [(1e14, 3, 2)],
    "negbinom": [(6, 1e15)],
    "beta_binomial": [(14, 2e13, 3e13)],
    "lomax": [(1e14, 2e14)],
    "burr": [(1e13, 2, 1e7)],
    "gompertz": [(1e-14, 1e-13)],
}
P = np.array([0.013, 0.41, 0.93])


def check(fit):
    frozen, x = fit.to_scipy(), fit.quantile(P, kind="wald").estimate
    assert frozen.ppf(P) == pytest.approx(x, rel=1e-5)
    assert frozen.cdf(x) == pytest.approx(fit.cdf(x, kind="wald").estimate, rel=1e-5)
    assert frozen.sf(x) == pytest.approx(fit.sf(x, kind="wald").estimate, rel=1e-5)
    if np.isfinite(mean := fit.expect(kind="wald").estimate):
        assert frozen.mean() == pytest.approx(mean, rel=1e-5, abs=1e-7)
    return frozen


@pytest.mark.parametrize("name", CASES)
def test_every_family(name):
    for values in (*CASES[name], *LIMITS.get(name, ())):
        # The prior of m only gives the fit something to estimate, since z is zero.
        text = f"x ~ {name}({', '.join(map(repr, values))} + m*z); m ~ normal(0, 1)"
        x = th.simulate(text, {"m": 0}, data={"z": np.zeros(30)}, seed=0)
        fit, at = th.fit(x, text, method="map", start={"m": 0}), {"at": {"z": 0}, "kind": "wald"}
        frozen = fit.to_scipy(at={"z": 0})
        points = fit.quantile(P, **at).estimate
        assert frozen.ppf(P) == pytest.approx(points, rel=1e-5), values
        assert frozen.cdf(points) == pytest.approx(fit.cdf(points, **at).estimate, rel=1e-5), values
        density = (frozen.logpmf if FAMILIES[name].discrete else frozen.logpdf)(x["x"]).sum()
        assert density == pytest.approx(fit.loglik, abs=1e-4), values
        if values is CASES[name][0] and FAMILIES[name].in_scipy:
            assert FAMILIES[name].in_scipy.startswith(f"{frozen.dist.name}(")


GRID = (np.arange(200) + 0.5) / 200


def test_a_fixed_limit_is_the_limiting_family():
    x = stats.lognorm.ppf(GRID, 0.7)
    exact, frozen = stats.lognorm(np.log(x).std()), check(th.fit(x, "gengamma(q=0)"))
    assert [frozen.ppf(0.9), frozen.isf(1e-4), frozen.var()] == pytest.approx(
        [exact.ppf(0.9), exact.isf(1e-4), exact.var()]
    )


@pytest.mark.parametrize(
    ("x", "model"),
    [
        (GRID, "student_t"),
        (GRID, "lomax"),
        (stats.binom.ppf(GRID, 9, 0.5), "negbinom"),
        (stats.binom.ppf(GRID, 9, 0.5) // 2, "beta_binomial(n=9)"),
        (stats.lognorm.ppf(GRID, 1.5), "gompertz"),
    ],
)
def test_a_fit_at_a_boundary(x, model):
    fit = th.fit(x, model)
    assert fit.status == "boundary"
    check(fit)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("genpareto", {"threshold": 1}),
        ("gengamma(q=0)", {"threshold": 0.2}),
        ("-x ~ gev", {}),
        ("1/x ~ gengamma(q=0)", {}),
        ("truncated(gengamma(q=0), 0.05, 20)", {}),
    ],
)
def test_thresholds_transforms_and_truncation(model, options):
    check(th.fit({"x": stats.lognorm.ppf(GRID, 0.5)}, model, **options))


def test_what_scipy_cannot_hold_is_refused():
    with pytest.raises(th.ModelError, match="whole values"):
        th.fit({"x": stats.poisson.ppf(GRID, 5) / 2}, "2*x ~ poisson").to_scipy()
    with pytest.raises(th.ModelError, match="does not exist"):
        th.fit({"x": GRID, "y": stats.poisson.ppf(GRID, 5)}, "y ~ poisson(a + b*x)").to_scipy(at={"x": -9})
