"""Truncation, mixtures, zero inflation, interval masses and the registry."""

import numpy as np
import pytest
from families.cases import ROWS, X, at, check_draws, check_gradient, quantiles, rows
from scipy import integrate, stats

import thetahat as th
from thetahat.algebra.axes import length, sum_over
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ZERO, data, exp, log, logistic, symbol
from thetahat.errors import ModelError, NotApplicableError
from thetahat.families import ALIASES, FAMILIES, Argument, Family, describe, numeric, register, support
from thetahat.families.mixtures import Mixture
from thetahat.families.sample import Sample
from thetahat.families.shares import Shares
from thetahat.families.wrappers import Density, Truncated, ZeroInflated

Normal, Gamma, Poisson, GEV, Uniform, Gumbel = (
    FAMILIES[name] for name in ("normal", "gamma", "poisson", "gev", "uniform", "gumbel")
)
A, B, W = symbol("a"), symbol("b"), symbol("w")
KNOWN = {A: np.array(2.0), B: np.array(1.5), W: np.array(0.3)}
normal, gamma, poisson = stats.norm(2, 1.5), stats.gamma(2, scale=1.5), stats.poisson(2)
INF = np.inf

# Each law, a function proportional to its density, and the places where that function is not smooth.
CONTINUOUS = {
    "truncated": (Truncated(Normal(A, B), 1, 4), normal.pdf, [1, 4]),
    "truncated far out": (Truncated(Normal(A, B), 70, INF), lambda x: np.exp(normal.logpdf(x) + 1030), [70, 73]),
    "truncated above": (Truncated(Gamma(A, B), -INF, 3), gamma.pdf, [0, 3]),
    "truncated at a parameter": (Truncated(Gamma(A, B), W, INF), gamma.pdf, [0.3, 80]),
    "mixture": (
        Mixture(Shares(W, None), Normal(A, B), Gamma(A, B)),
        lambda x: 0.3 * normal.pdf(x) + 0.7 * gamma.pdf(x),
        [-20, 0, 80],
    ),
    "moving supports": (
        Mixture(Shares(W, None), GEV(A, B, -W), Mixture(Shares(0.5, None), Uniform(W, A), Normal(9, B))),
        lambda x: (
            0.3 * stats.genextreme.pdf(x, 0.3, 2, 1.5) + 0.35 * (stats.uniform.pdf(x, 0.3, 1.7) + normal.pdf(x - 7))
        ),
        [-20, 0.3, 2, 7, 30],
    ),
    "truncated mixture": (
        Truncated(Mixture(Shares(W, None), Normal(A, B), Gamma(A, B)), -1, 5),
        lambda x: 0.3 * normal.pdf(x) + 0.7 * gamma.pdf(x),
        [-1, 0, 5],
    ),
}
k = np.arange(60.0)
DISCRETE = {
    "zero truncated": (Truncated(Poisson(A), 1, INF), poisson.pmf(k) * (k >= 1)),
    "between fractions": (Truncated(Poisson(A), 0.5, 4.5), poisson.pmf(k) * (k >= 1) * (k <= 4)),
    "zero inflated": (ZeroInflated(W, Poisson(A)), 0.3 * (k == 0) + 0.7 * poisson.pmf(k)),
    "hurdle": (
        ZeroInflated(W, Truncated(Poisson(A), 1, INF)),
        np.where(k == 0, 0.3, 0.7 * poisson.pmf(k) / poisson.sf(0)),
    ),
    "mixture": (
        Mixture(Shares(W, None), Poisson(A), Poisson(8 * B)),
        0.3 * poisson.pmf(k) + 0.7 * stats.poisson.pmf(k, 12),
    ),
}


def check_tails_and_draws(law, x, cdf):
    np.testing.assert_allclose(np.exp(at(support.log_cdf(law, X), x, KNOWN)), cdf, atol=1e-8)
    np.testing.assert_allclose(np.exp(at(support.log_sf(law, X), x, KNOWN)), 1 - cdf, atol=1e-8)
    for function in (support.log_density, support.log_cdf, support.log_sf):
        check_gradient(function(law, X), x[np.isfinite(at(function(law, X), x, KNOWN))], KNOWN)
    check_draws(law, KNOWN, support.log_cdf(law, X))
    assert law.mapped(lambda expr: expr) == law


@pytest.mark.parametrize(("law", "shape", "edges"), CONTINUOUS.values(), ids=CONTINUOUS)
def test_continuous_wrappers_against_quadrature(law, shape, edges):
    def mass(upper):
        return integrate.quad(shape, edges[0], upper, points=[e for e in edges if e < upper])[0]

    p = np.array([0.01, 0.4, 0.7, 0.99])
    x, total = quantiles(law, KNOWN, p), mass(edges[-1])
    np.testing.assert_allclose([mass(upper) / total for upper in x], p, atol=1e-8)
    np.testing.assert_allclose(np.exp(at(law.log_density(X), x, KNOWN)), shape(x) / total, rtol=1e-7)
    assert (at(support.log_density(law, X), [edges[0] - 1, edges[-1] + 1], KNOWN) < -40).all()
    check_tails_and_draws(law, x, p)


@pytest.mark.parametrize(("law", "masses"), DISCRETE.values(), ids=DISCRETE)
def test_discrete_wrappers_against_sums(law, masses):
    masses = masses / masses.sum()
    np.testing.assert_allclose(np.exp(at(support.log_density(law, X), k, KNOWN)), masses, atol=1e-13)
    check_tails_and_draws(law, k[:7], masses.cumsum()[:7])
    if law.moments():
        np.testing.assert_allclose(evaluate_all(law.moments(), KNOWN), [masses @ k, masses @ k**2 - (masses @ k) ** 2])


@pytest.mark.parametrize(("inner", "reference"), [(Gamma(A, B), gamma), (Normal(A, B), normal)])
def test_a_point_mass_beside_a_density(inner, reference):
    law, x = ZeroInflated(W, inner), np.array([-1, 0, 0.5, 4])
    np.testing.assert_allclose(
        np.exp(at(support.log_density(law, X), x, KNOWN)), np.where(x == 0, 0.3, 0.7 * reference.pdf(x))
    )
    check_tails_and_draws(law, x, 0.3 * (x >= 0) + 0.7 * reference.cdf(x))
    assert quantiles(law, KNOWN, [0.25]) == 0
    kept = np.exp(at(Truncated(law, 0, 4).log_density(X), [0], KNOWN))
    assert kept == pytest.approx(0.3 / (0.3 + 0.7 * (reference.cdf(4) - reference.cdf(0))))


@pytest.mark.parametrize("law", [ZeroInflated(W, Gamma(A, B)), Truncated(Normal(A, B), 0, 5)])
def test_wrappers_keep_sufficient_statistics(law):
    x = [0, 0, 0.5, 4, 2]
    short = law.mean_log_density(X, lambda expr: sum_over(ROWS, expr) / length(ROWS))
    assert evaluate(short, KNOWN | rows(x)).item() == pytest.approx(at(law.log_density(X), x, KNOWN).mean())


def test_interval_mass_in_both_far_tails_and_with_open_ends():
    upper = data("upper", ROWS)
    known = {A: np.array(2.0), B: np.array(1.5)}
    ends = {upper: np.array([[[91, -87, 3, 1, INF, INF]]])}
    x = [90, -88, 1, -INF, 5, -INF]
    mass = support.log_mass(Normal(A, B), X, upper)
    expected = [
        normal.logsf(90),
        normal.logcdf(-87),
        np.log(normal.cdf(3) - normal.cdf(1)),
        normal.logcdf(1),
        normal.logsf(5),
        0,
    ]
    np.testing.assert_allclose(at(mass, x, known | ends), expected, rtol=1e-12)
    for low, high in zip(x, ends[upper].ravel(), strict=True):
        check_gradient(support.log_mass(Normal(A, B), X, high), [low], known)
    assert at(support.log_mass(Gamma(A, B), X, -1), [-2], known) == -INF


def test_an_open_end_keeps_gradients_finite_far_from_the_origin():
    law = Gumbel(1e4 + A, B)
    check_gradient(support.log_mass(law, X, 1e4 + 3), [-INF, 1e4], {A: KNOWN[A], B: KNOWN[B]})


def test_bounds_that_keep_nothing_are_impossible_not_infinitely_likely():
    assert at(Truncated(Normal(A, B), 1, 1).log_density(X), [1], KNOWN) == -INF


def test_mixture_components_start_apart_and_in_order():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 1, 80), rng.normal(10, 2, 320)][None]
    weight, first, _, second, _ = np.ravel(Mixture(Shares(W, None), Normal(A, B), Normal(A, B)).guess(Sample(x)))
    assert (weight, first, second) == pytest.approx((0.2, 0, 10), abs=0.6)
    nested = Mixture(Shares(W, None), Normal(A, B), Mixture(Shares(W, None), Normal(A, B), Gamma(A, B)))
    _, first, _, _, second, _, shape, scale = np.ravel(nested.guess(Sample(x)))
    assert first < second < shape * scale


def test_zero_inflation_starts_from_the_other_rows():
    x = np.array([[0, 0, 1, 2, 4.5, 3, 0, 7]])
    p, *rest = ZeroInflated(W, Gamma(A, B)).guess(Sample(x))
    assert p == 3 / 8
    np.testing.assert_allclose(rest, Gamma.start(Sample(x[x > 0][None])))


def test_wrappers_refuse_what_has_no_meaning():
    with pytest.raises(ModelError, match="probabilities to densities"):
        Mixture(Shares(W, None), Poisson(A), Normal(A, B))
    with pytest.raises(ModelError, match="no finite total"):
        Mixture(Shares(W, None), FAMILIES["flat"](), Normal(A, B))
    with pytest.raises(ModelError, match="cannot be truncated"):
        Truncated(Density(-X * X, X), 0, 1)
    with pytest.raises(NotApplicableError, match="no quantiles"):
        numeric.quantile(Density(-X * X, X), np.array(0.5), {})


def test_a_users_density_takes_any_value():
    own = data("own x")
    law = Density(log(A) - A * own, own)
    np.testing.assert_allclose(at(support.log_density(law, X), [1, 3], KNOWN), np.log(2) - np.array([2, 6]))


def test_legal_guards_only_what_could_be_out_of_range():
    assert support.legal(Normal(A, exp(B))) is ZERO
    assert support.legal(FAMILIES["bernoulli"](logistic(A))) is ZERO
    assert support.legal(Normal(A, B), trusted={B}) is ZERO
    for law in (
        Normal(A, -B),
        Uniform(A, B),
        FAMILIES["bernoulli"](exp(W)),
        FAMILIES["binomial"](B, W),
        Mixture(Shares(A, None), Normal(0, 1), Normal(0, 2)),
    ):
        assert evaluate(support.legal(law), KNOWN) == -INF
    assert evaluate(support.legal(Poisson(A - 2)), KNOWN) == 0


def test_register_adds_a_declaration(monkeypatch):
    monkeypatch.setitem(FAMILIES, "own", None)

    @register
    class Own(Family):
        name = "own"
        rate = Argument("scale", lower=0)

        def log_density(self, x):
            return log(self.rate / 2) - self.rate * x

        @staticmethod
        def start(sample):
            return (1 / sample.mean,)

    assert FAMILIES["own"] is Own
    assert describe()[-1]["parameters"] == {"rate": "(0, inf)"}
    for name, message in [
        ("gamma", "built-in"),
        ("mixture", "built-in"),
        ("two words", "needs a name"),
        ("bare", "must define"),
    ]:
        with pytest.raises(ModelError, match=message):
            register(type("Bad", (Family,), {"name": name}))


def test_descriptions_and_aliases():
    supports = {record["name"]: record["support"] for record in describe()}
    assert [supports[name] for name in ("gamma", "pareto", "binomial")] == [
        "(0, inf)",
        "[scale, inf)",
        "0, 1, 2, ..., n",
    ]
    assert set(ALIASES.values()) <= set(FAMILIES)
    assert not set(ALIASES) & set(FAMILIES)


def test_registering_again_replaces_the_family_in_a_model_already_read(monkeypatch):
    monkeypatch.setitem(FAMILIES, "mine", FAMILIES["normal"])
    for factor in (1, 2):

        @register
        class Mine(Family):
            name, stretch = "mine", factor
            centre = Argument("location")

            def log_density(self, x):
                return -((x - self.stretch * self.centre) ** 2)

            @staticmethod
            def start(sample):
                return (sample.mean,)

        assert th.fit([3.0, 4.0, 5.0], "mine").params["centre"] == pytest.approx(4 / factor)
