"""The compiled proposal against SciPy's multivariate t, and against an EM step in plain NumPy."""

import numpy as np
import pytest
from scipy import stats

from thetahat.samplers.t_mixture import Tails, TMixture

CASES = [(1, 1, Tails(5, 3, 3)), (3, 1, Tails(5, 3, 3)), (2, 3, Tails(6, 1, 2)), (11, 2, Tails(22, 22, 1.5))]


def mixture(dimension, components, tails, series=1):
    rng = np.random.default_rng(dimension)
    axes = rng.normal(size=(series, components, dimension, dimension)) + 2 * np.eye(dimension)
    weight = rng.dirichlet([9] * components, series)
    return TMixture.along(rng.normal(size=(series, components, dimension)), axes, weight, tails), axes


def copies(tails, wide_share):
    return (1 - wide_share, tails.df, 1), (wide_share, tails.wide_df, tails.wide_scale)


@pytest.mark.parametrize(("dimension", "components", "tails"), CASES)
@pytest.mark.parametrize("count", [1, 16, 37])
def test_the_density(dimension, components, tails, count):
    ours, axes = mixture(dimension, components, tails, series=2)
    points = np.random.default_rng(0).standard_cauchy((2, dimension, count))
    expected = sum(
        share * weight * stats.multivariate_t(centre, scale**2 * own @ own.T, df).pdf(points[1].T)
        for weight, centre, own in zip(ours.weight[1], ours.centre[1], axes[1], strict=True)
        for share, df, scale in copies(tails, 0.2)
    )
    np.testing.assert_allclose(ours.log_density(points, 0.2)[1], np.log(expected), rtol=1e-10)


@pytest.mark.parametrize(("dimension", "components", "tails"), CASES)
def test_every_projection_of_the_draws_has_its_distribution(dimension, components, tails):
    ours, axes = mixture(dimension, components, tails)
    (points,) = ours.draw([12345], 100_001, 0.3)
    for direction in (*np.eye(dimension)[[0, -1]], np.ones(dimension)):
        x = direction @ points
        levels = sum(
            share * weight * stats.t.cdf(x, df, direction @ centre, scale * np.linalg.norm(direction @ own))
            for weight, centre, own in zip(ours.weight[0], ours.centre[0], axes[0], strict=True)
            for share, df, scale in copies(tails, 0.3)
        )
        assert stats.kstest(levels, "uniform").pvalue > 1e-4
        assert np.abs([np.corrcoef(levels[lag:], levels[:-lag])[0, 1] for lag in (1, 2, 16)]).max() < 4.5 / 316


def test_the_coordinates_of_a_draw_share_one_radius():
    ours, _ = mixture(4, 1, Tails(5, 5, 1))
    standard = np.linalg.solve(ours.factor[0, 0], ours.draw([-3], 200_000, 0.5)[0] - ours.centre[0, 0, :, None])
    assert stats.kstest(np.square(standard).mean(0), stats.f(4, 5).cdf).pvalue > 1e-4


def test_a_series_draws_by_its_key_alone():
    ours, _ = mixture(3, 2, Tails(5, 3, 3), series=3)
    together = ours.draw([5, 6, 7], 50, 0.1)
    np.testing.assert_array_equal(together[2:], ours.select(np.array([2])).draw([7], 50, 0.1))
    assert not np.isin(together[2], ours.select(np.array([2])).draw([8], 50, 0.1)).any()


@pytest.mark.parametrize(("dimension", "components", "tails"), CASES)
def test_a_refit_is_one_em_step(dimension, components, tails):
    ours, axes = mixture(dimension, components, tails)
    rng, df = np.random.default_rng(1), tails.df
    points, weights = 1 + 2 * rng.normal(size=(203, dimension)), rng.dirichlet(np.ones(203))
    found = ours.refitted(points.T[None], weights[None], 7)
    laws = [stats.multivariate_t(c, own @ own.T, df) for c, own in zip(ours.centre[0], axes[0], strict=True)]
    heights = np.array([weight * law.pdf(points) for weight, law in zip(ours.weight[0], laws, strict=True)])
    for k, (law, shares) in enumerate(zip(laws, weights * heights / heights.sum(0), strict=True)):
        offsets = points - law.loc
        pulls = shares * (df + dimension) / (df + (offsets * np.linalg.solve(law.shape, offsets.T).T).sum(1))
        shift, effective = pulls @ offsets / pulls.sum(), shares.sum() ** 2 / (shares @ shares)
        scatter, trust = (offsets - shift).T * pulls @ (offsets - shift) / shares.sum(), effective / (effective + 7)
        np.testing.assert_allclose(found.centre[0, k], law.loc + trust * shift)
        spread = found.factor[0, k] @ found.factor[0, k].T
        np.testing.assert_allclose(spread, trust * scatter + (1 - trust) * law.shape, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_and_collinearity_cost_no_digits(unit):
    plain = TMixture(np.zeros((1, 1, 40)), np.eye(40)[None, None], np.ones((1, 1)), Tails(80, 80, 1.5))
    axes = unit * (np.ones((40, 40)) + 1e-7 * np.eye(40))
    skewed = TMixture.along(plain.centre, axes[None, None], plain.weight, plain.tails)
    expected = plain.log_density(plain.draw([1], 100, 0.1), 0.1) - np.linalg.slogdet(axes)[1]
    np.testing.assert_allclose(skewed.log_density(skewed.draw([1], 100, 0.1), 0.1), expected, atol=1e-5)
