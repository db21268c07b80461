"""Every family, held to the same checks."""

import numpy as np
import pytest
from families.cases import CASES, ROWS, X, at, check_draws, check_gradient, every_case, free, quantiles, rows, slopes
from scipy import stats

from thetahat.algebra.axes import sum_over, sum_terms
from thetahat.algebra.evaluate import evaluate, evaluate_all
from thetahat.algebra.expr import ONE, data, symbol, where
from thetahat.families import FAMILIES, numeric, support
from thetahat.families.sample import Sample
from thetahat.model.reading.laws import scipy_equivalent

assert_allclose = np.testing.assert_allclose


def sample_of(law, known, n, series=1):
    return numeric.draw(law, np.random.default_rng(1), (series, 1, n), known)[:, 0]


def expectation(law, known, function, upper=1.0):
    """The sum or the tanh-sinh integral of function × density, up to a quantile, in panels between quantiles."""
    if law.discrete:
        x = np.arange(quantiles(law, known, [upper]).clip(max=2000)[0] + 1)
        return (function(x) * np.exp(at(support.log_density(law, X), x, known))).sum()
    tail = 10.0 ** -np.arange(15, 0, -2)
    edges = quantiles(law, known, np.r_[tail, 0.5, 1 - tail[::-1]] * upper)
    edges = np.union1d(edges, np.minimum(quantiles(law, known, [0.5]), edges[-1]))
    t = np.linspace(-3, 3, 97)
    share = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    x = (edges[:-1, None] + np.diff(edges)[:, None] * share).ravel()
    weights = (np.diff(edges)[:, None] * np.pi * np.cosh(t) * share * (1 - share) * (t[1] - t[0])).ravel()
    return (weights * function(x) * np.exp(at(support.log_density(law, X), x, known))).sum()


def test_the_battery_covers_every_proper_family():
    assert set(CASES) == {
        name for name, family in FAMILIES.items() if family.proper and "thetahat" in family.__module__
    }
    assert len(CASES) >= 40


@every_case
def test_matches_scipy(family, values):
    law, known = free(family, values)
    if not family.in_scipy:
        return
    name, arguments = scipy_equivalent(family(*values))
    keywords = {key: expr.label for key, expr in arguments.items()}
    reference = getattr(stats, name)(**keywords)
    x = quantiles(law, known)
    assert_allclose(
        at(law.log_density(X), x, known), (reference.logpmf if law.discrete else reference.logpdf)(x), 1e-9, 1e-10
    )
    if name == "vonmises" and values[0]:
        return  # SciPy measures its distribution function from loc - π, and we from -π.
    assert_allclose(at(support.log_cdf(law, X), x, known), reference.logcdf(x), 1e-8, 1e-12)
    assert_allclose(at(support.log_sf(law, X), x, known), reference.logsf(x), 1e-8, 1e-12)
    ours = np.array([moment.item() for moment in evaluate_all(law.moments(), known)])
    if ours.size and np.isfinite(ours).all():
        assert_allclose(ours, reference.stats("mvsk")[: ours.size], 1e-6, 1e-9)


@every_case
def test_density_integrates_to_the_tails_and_moments(family, values):
    law, known = free(family, values)
    for p in (0.2, 0.9):
        x = quantiles(law, known, [p])
        below = expectation(law, known, np.ones_like, p)
        assert np.exp(at(support.log_cdf(law, X), x, known)) == pytest.approx(below, abs=1e-8)
        assert np.exp(at(support.log_sf(law, X), x, known)) == pytest.approx(1 - below, abs=1e-8)
    ours = np.array([moment.item() for moment in evaluate_all(law.moments(), known)])
    if ours.size and np.isfinite(ours).all():
        mean = expectation(law, known, lambda x: x)
        variance, third, fourth = (expectation(law, known, lambda x, k=k: (x - mean) ** k) for k in (2, 3, 4))
        assert_allclose(
            ours, [mean, variance, third / variance**1.5, fourth / variance**2 - 3][: ours.size], 1e-3, 1e-6
        )


@every_case
def test_gradients_match_differences(family, values):
    law, known = free(family, values)
    x = quantiles(law, known)
    if not known:
        pytest.skip("nothing in this family can be estimated")
    check_gradient(law.log_density(X), x, known)
    x = x[x < at(law.support()[1], x, known)]
    check_gradient(support.log_cdf(law, X), x, known)
    check_gradient(support.log_sf(law, X), x, known)


@every_case
def test_total_versions_hold_outside_the_support(family, values):
    law, known = free(family, values)
    lower, upper = (end.item() for end in evaluate_all(law.support(), known))
    x = [-np.inf, lower - 0.5, upper + 0.5, np.inf]
    assert not at(law.contains(X), x, known).any()
    expected = {support.log_density: [0, 0, 0, 0], support.log_cdf: [0, 0, 1, 1], support.log_sf: [1, 1, 0, 0]}
    for function, probabilities in expected.items():
        assert list(np.exp(at(function(law, X), x, known))) == probabilities
        assert not slopes(sum_over(ROWS, function(law, X)), known, rows(x)).any()
    for end, outside in ((law.support()[0], lower - 0.5), (law.support()[1], upper + 0.5)):
        if end.varying and np.isfinite(outside):
            assert not at(law.log_density(X), [outside], known) > -np.inf


@every_case
def test_quantile_inverts_the_tails(family, values):
    law, known = free(family, values)
    p = np.array([1e-6, 0.01, 0.3, 0.5, 0.8, 0.999])
    x = quantiles(law, known, p)
    reached = np.exp(at(support.log_cdf(law, X), x, known))
    if law.discrete:
        assert (reached >= p).all()
        assert (np.exp(at(support.log_cdf(law, X), x - 1, known)) < p).all()
    else:
        assert_allclose(reached, p, rtol=1e-7)
    assert list(quantiles(law, known, [0, 1])) == [end.item() for end in evaluate_all(law.support(), known)]


@every_case
def test_draws_follow_the_distribution(family, values):
    law, known = free(family, values)
    check_draws(law, known, support.log_cdf(law, X))


@every_case
def test_sufficient_statistics_match_the_weighted_row_sum(family, values):
    law, known = free(family, values)
    weights = data("weights", ROWS)
    total = sum_over(ROWS, ONE, weights)

    def mean(expr):
        assert not expr.varying
        return sum_over(ROWS, expr, weights) / total

    if (short := law.mean_log_density(X, mean)) is not None:
        fixed = {**rows(sample_of(law, known, 30)), weights: np.arange(30.0).reshape(1, 1, -1) % 4}
        long = sum_terms(ROWS, law.log_density(X), weights) / total
        assert_allclose(*evaluate_all((short, long), known | fixed), rtol=1e-11)
        assert_allclose(slopes(short, known, fixed), slopes(long, known, fixed), 1e-9, 1e-11)


def loglik(family, start, x):
    leaves = [symbol(argument.name) for argument in family.arguments]
    law = family(*leaves)
    known = {leaf: np.reshape(value, (-1, 1, 1)) for leaf, value in zip(leaves, start, strict=True)}
    return evaluate(where(support.legal(law) < 0, -np.inf, support.log_density(law, X)), known | {X: x[:, None]}).sum(2)


@every_case
@pytest.mark.parametrize("n", [8, 300])
def test_start_covers_the_sample_and_is_near_the_truth(family, values, n):
    law, known = free(family, values)
    x = sample_of(law, known, n, series=40)
    reached = loglik(family, law.guess(Sample(x)), x)
    assert np.isfinite(reached).all()
    if n > 100:
        assert np.median(loglik(family, values, x) - reached) / n < 0.04


@every_case
def test_start_reads_counts_as_repeated_rows(family, values):
    law, known = free(family, values)
    x, counts = sample_of(law, known, 40), np.arange(40) % 3 + 1
    assert_allclose(law.guess(Sample(x, counts[None] * 1.0)), law.guess(Sample(x.repeat(counts, 1))), 1e-7, 1e-9)


@every_case
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_start_and_density_follow_the_units(family, values, unit):
    if all(argument.role in ("shape", "known") for argument in family.arguments):
        return
    law, known = free(family, values)
    x = sample_of(law, known, 50)
    plain, scaled = (loglik(family, law.guess(Sample(y)), y) for y in (x, x * unit))
    assert scaled + x.size * np.log(unit) == pytest.approx(plain, abs=1e-7)


@every_case
def test_the_start_for_matching_moments_has_them(family, values):
    law, known = free(family, values)
    sample = Sample(sample_of(law, known, 60, series=10))
    start = family.from_moments(sample) or family.start(sample)
    known = {expr: np.asarray(value, float) for expr, value in zip(law.parts(), start, strict=True) if expr.varying}
    assert all(np.isfinite(moment).all() for moment in evaluate_all(law.moments()[: len(known)], known))


@every_case
def test_quantiles_and_draws_broadcast_over_series_and_points(family, values):
    law, known = free(family, values)
    factors = np.linspace(0.9, 1, 6).reshape(2, 3, 1)
    batch = {leaf: value * factors for leaf, value in known.items()}
    p = np.array([[[0.1, 0.6, 0.9, 0.95]]])
    assert_allclose(
        np.broadcast_to(numeric.quantile(law, p, batch), (2, 3, 4))[1, 2], quantiles(law, known, p), rtol=1e-12
    )
    drawn = numeric.draw(law, np.random.default_rng(0), (2, 3, 4), batch)
    assert drawn.shape == (2, 3, 4)
    assert evaluate(law.contains(X), batch | {X: drawn}).all()
