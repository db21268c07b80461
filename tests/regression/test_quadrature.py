"""With group effects, mle maximises the true marginal likelihood, which a grid over the effects gives here."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import thetahat as th

Z = np.linspace(-7, 7, 141)
LOG_WEIGHTS = stats.norm.logpdf(Z) + np.log(Z[1] - Z[0])


def maximum(loglik, start):
    found = optimize.minimize(lambda p: -loglik(*p), start, method="BFGS", options={"gtol": 1e-4})
    return found.x, -found.fun


def assert_matches(fit, names, loglik, start):
    """Within the tolerance of the refinement: 0.03 in height, and as much of a standard error, plus sampling error."""
    noise, wobble = (4 * fit.diagnostics.get(key, 0) for key in ("integration_error", "loglik_error"))
    point, height = maximum(loglik, start)
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(height, abs=0.03 + wobble))
    for name, value in zip(names, point, strict=True):
        assert abs(fit.params[name] - value) < (0.03 + noise) * fit.se[name], name
    steps = np.diag([0.05 * fit.se[name] for name in names])
    hessian = [
        [sum(s * t * loglik(*point + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps] for b in steps
    ]
    errors = np.sqrt(np.linalg.inv(-np.array(hessian) / 4).diagonal()) * steps.diagonal()
    assert [fit.se[name] for name in names] == pytest.approx(errors, rel=0.03 + noise)


def binary(y, eta):
    return y * eta - np.logaddexp(0, eta)


def long(y, **columns):
    groups, rows = y.shape
    return {"y": y.ravel(), "g": np.repeat(range(groups), rows)} | {k: np.tile(x, groups) for k, x in columns.items()}


@pytest.fixture(scope="module")
def pairs():
    rng, x = np.random.default_rng(0), np.array([0.0, 1])
    y = rng.binomial(1, special.expit(-2 + x + rng.normal(0, 2.5, (250, 1))))

    def loglik(a, b, sd):
        return special.logsumexp(binary(y[:, :, None], a + b * x[:, None] + sd * Z).sum(1) + LOG_WEIGHTS, 1).sum()

    return th.fit(long(y, x=x), "y ~ x + (1 | g)", family="bernoulli", method="mle"), loglik


def test_binary_pairs(pairs):
    assert_matches(pairs[0], ["coef[Intercept]", "coef[x]", "sd_g"], pairs[1], [-2, 1, 2.5])
    assert "adaptive quadrature" in pairs[0].notes[0]


def test_a_profile_follows_the_same_likelihood_after_saving(pairs, tmp_path):
    fit, loglik = pairs
    found = th.load(fit.save(tmp_path / "fit")).interval("sd_g")
    for end in (found.lower, found.upper):
        height = maximum(lambda a, b, end=end: loglik(a, b, end), [-2, 1])[1]
        assert fit.loglik - height == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=0.03)


def test_two_effects_a_level():
    rng, x = np.random.default_rng(1), np.linspace(-1, 1, 5)
    y = rng.poisson(np.exp(-0.5 + rng.normal(0, 1.2, (80, 1)) + rng.normal(0.3, 0.9, (80, 1)) * x))
    u, v = (each.ravel() for each in np.meshgrid(*[np.linspace(-5, 5, 71)] * 2))
    weights = special.log_softmax(-(u**2 + v**2) / 2)

    def loglik(a, b, s, t):
        eta = a + s * u + (b + t * v) * x[:, None]
        return special.logsumexp(y @ eta - np.exp(eta).sum(0) + weights, 1).sum() - special.gammaln(y + 1).sum()

    model = "y ~ poisson(exp(u[g] + v[g]*x)); u[g] ~ normal(a, s); v[g] ~ normal(b, t)"
    assert_matches(th.fit(long(y, x=x), model, method="mle"), "abst", loglik, [-0.5, 0.3, 1.2, 0.9])


def test_effects_that_are_not_normal():
    """Gamma rates make the counts negative binomial."""
    rng = np.random.default_rng(2)
    y = rng.poisson(rng.gamma(0.8, 1.5, (150, 1)))

    def loglik(k, s):
        return stats.nbinom.logpmf(y, k, 1 / (1 + s)).sum()

    assert_matches(th.fit(long(y), "y ~ poisson(r[g]); r[g] ~ gamma(k, s)", method="mle"), "ks", loglik, [0.8, 1.5])


@pytest.mark.parametrize(("sites", "size"), [(6, 80), (120, 3)])
def test_pairs_within_sites(sites, size):
    """Quadrature for the pairs alone would leave a third of a standard error or more."""
    rng, x, grid = np.random.default_rng(3), np.array([0.0, 1]), Z[::2]
    y = rng.binomial(1, special.expit(x + rng.normal(0, 1, (sites, 1, 1)) + rng.normal(0, 2, (sites, size, 1))))
    counts, patterns = (y @ [1, 2] == np.arange(4)[:, None, None]).sum(2).T, np.array([[0, 0], [1, 0], [0, 1], [1, 1]])

    def loglik(a, b, pair, site):
        eta = a + b * x[:, None, None] + site * Z[:, None] + pair * grid
        each = special.logsumexp(binary(patterns[:, :, None, None], eta).sum(1) + LOG_WEIGHTS[::2] + np.log(2), 2)
        return special.logsumexp(counts @ each + LOG_WEIGHTS, 1).sum()

    data = long(y.reshape(-1, 2), x=x) | {"site": np.repeat(range(sites), 2 * size)}
    fit = th.fit(data, "y ~ x + (1 | g) + (1 | site)", family="bernoulli", method="mle")
    names = ["coef[Intercept]", "coef[x]", "sd_g", "sd_site"]
    assert "importance sampling" in fit.notes[0]
    assert_matches(fit, names, loglik, [0, 1, 2, 1])


def test_a_censored_equation_equals_its_closed_form():
    rng, t = np.random.default_rng(4), np.array([0.5, 1, 2, 4, 8])
    y = rng.normal(10 * np.exp(-rng.lognormal(-1, 0.4, (15, 1)) * t), 0.5)
    data, effects = long(np.maximum(y, 1), t=t) | {"low": np.where(y < 1, -np.inf, y).ravel()}, "k[g] ~ lognormal(m, w)"
    curve = th.fit(data, f"between(low, y) ~ normal(10*exp(-k[g]*t), sd); {effects}", method="mle")
    model = f"d(u)/d(t) = -k[g]*u; initial(u) = 10; between(low, y) ~ normal(u, sd); {effects}"
    solved = th.fit(data, model, series="g", method="mle")
    assert (solved.loglik, solved.params["w"]) == pytest.approx((curve.loglik, curve.params["w"]), abs=2e-3)


def test_published_values_for_toenail(shared):
    model = '(outcome == "moderate or severe") ~ treatment*time + (1 | patientID)'
    fit = th.fit(shared / "real" / "toenail.csv", model, family="bernoulli", method="mle")
    found = fit.params["coef[Intercept]"], fit.se["coef[Intercept]"], fit.params["sd_patientID"], fit.loglik
    assert found == pytest.approx((-1.61829, 0.43427, 4.0066, -625.3975), abs=2e-3)


def test_a_column_named_like_an_effect_changes_no_parameter():
    rng, x = np.random.default_rng(0), np.arange(2000.0, 2010)
    data = long(rng.normal(rng.normal(size=(12, 1)) + rng.normal(0.3, 0.3, (12, 1)) * (x - 2005)), x=x)
    fits = (
        th.fit(data | {name: data["y"]}, f"{name} ~ x + (1 + x | g)", method="mle") for name in ("y", "dose_effect")
    )
    assert next(fits).params == next(fits).params


def test_standard_errors_come_from_the_refined_likelihood():
    rng, groups = np.random.default_rng(3), np.arange(80) // 2
    y = rng.weibull(1.2, 80) * np.exp(0.7 * rng.normal(size=40)[groups])
    fit = th.fit({"y": y, "g": groups}, "y ~ weibull(k, exp(a + u[g])); u[g] ~ normal(0, tau)", method="mle")
    z = np.arange(-7, 7, 0.05)

    def loglik(p):
        each = stats.weibull_min.pdf(y[:, None], p[0], scale=np.exp(p[1] + p[2] * z))
        return np.log((each[::2] * each[1::2]) @ stats.norm.pdf(z)).sum()

    names = "k", "a", "tau"
    hessian = approx_hess(np.array([fit.params[x] for x in names]), loglik)
    assert [fit.se[x] for x in names] == pytest.approx(np.sqrt(np.linalg.inv(-hessian).diagonal()), rel=0.015)
