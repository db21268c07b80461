"""The sparse factorisation against dense algebra, for each layout that a model can have."""

import numpy as np
import pytest

from thetahat.precision import analysis
from thetahat.precision.band import Shape
from thetahat.precision.inverse import Inverse
from thetahat.precision.pattern import Pattern
from thetahat.precision.root import Root

LEVELS = 7
SADDLE = {"width": 4, "pairs": ((0, 2), (1, 3))}
BANDS = {
    "groups": (Shape(1), 0),
    "slopes": (Shape(3), 0),
    "chain": (Shape(2, later=(0, 1), earlier=(0, 1)), 1),
    "three lags": (Shape(3, later=(0, 1, 2), earlier=(0, 2)), 3),
    "states": (Shape(**SADDLE, later=(2, 3), earlier=(0, 1)), 1),
    "states with two lags": (Shape(**SADDLE, later=(0, 1, 2, 3), earlier=(0, 1)), 2),
}
RESTS = {"none": [], "effects": [1, 1, 1], "profiled": [1, 1, 0, 0], "saddle": [-1, -1, 1, 1, -1, 0]}


def example(band, rest, is_sparse, rng):
    """A pattern, the ends of its entries, and a matrix of it that is dominated by a diagonal of the right signs."""
    (shape, depth), lead = BANDS[band], LEVELS * BANDS[band][0].width
    own = np.where(np.isin(np.arange(shape.width), [second for _, second in shape.pairs]), -1, 1)
    signs = np.array([*np.tile(own, LEVELS), *RESTS[rest]], int)
    joined = rng.random((LEVELS, len(RESTS[rest]))) < (0.4 if is_sparse else 2)
    border = np.flatnonzero(joined.repeat(shape.width, 0))
    pattern = Pattern(shape, LEVELS, depth, signs, border if is_sparse else None)
    assert pattern.is_valid
    ends = [
        (t * shape.width + a, (t - lag) * shape.width + b) for lag, a, b in pattern.record for t in range(lag, LEVELS)
    ]
    ends += [(key // pattern.rest, lead + key % pattern.rest) for key in border]
    ends += [(i, j) for i in range(lead, pattern.size) for j in range(i, pattern.size)]
    matrix = np.zeros((pattern.size,) * 2)
    for i, j in ends:
        matrix[i, j] = matrix[j, i] = rng.uniform(-1, 1)
    return pattern, np.array(ends), matrix + np.diag(np.where(signs < 0, -1, 1) * (1 + np.abs(matrix).sum(1)))


def entries_of(pattern, ends, matrix):
    slots = np.array([pattern.slots(*pair[:, None])[0] for pair in ends])
    entries = np.zeros(pattern.length)
    entries[slots] = matrix[ends[:, 0], ends[:, 1]]
    return slots, entries


@pytest.mark.parametrize("rest", RESTS)
@pytest.mark.parametrize(("band", "is_sparse"), [*((x, False) for x in BANDS), ("groups", True), ("slopes", True)])
def test_it_agrees_with_dense_algebra(band, is_sparse, rest):
    rng = np.random.default_rng(0)
    pattern, ends, matrix = example(band, rest, is_sparse and rest != "none", rng)
    slots, entries = entries_of(pattern, ends, matrix)
    both, whole, counted = Inverse(pattern, np.array([entries, 2 * entries])), np.linalg.inv(matrix), pattern.signs != 0
    part = np.zeros_like(matrix)
    part[np.ix_(counted, counted)] = np.linalg.inv(matrix[np.ix_(counted, counted)])
    expected = np.linalg.slogdet(matrix[np.ix_(counted, counted)])[1] + counted.sum() * np.log([1, 2])
    np.testing.assert_allclose(both.log_determinant, expected)
    vectors = rng.normal(size=(2, pattern.size))
    np.testing.assert_allclose(both.times(vectors), vectors @ whole / [[1], [2]], atol=1e-14)
    np.testing.assert_allclose(both.entries()[0, slots], part[ends[:, 0], ends[:, 1]], atol=1e-14)
    rows, columns = np.indices(matrix.shape)
    np.testing.assert_allclose(Inverse(pattern, entries[None]).at(rows, columns), whole, atol=1e-14)


@pytest.mark.parametrize("place", [0, -2])
def test_a_matrix_that_is_no_maximum_has_no_determinant(place):
    pattern, ends, matrix = example("chain", "effects", False, np.random.default_rng(1))
    matrix[place, place] *= -1
    assert np.isnan(Inverse(pattern, entries_of(pattern, ends, matrix)[1][None]).log_determinant).all()


def test_a_saddle_point_may_have_its_signs_in_other_places():
    pattern, ends, matrix = example("groups", "saddle", False, np.random.default_rng(2))
    for place in (0, LEVELS):
        matrix[place, place] *= -1
    inverse = Inverse(pattern, entries_of(pattern, ends, matrix)[1][None])
    assert inverse.log_determinant[0] == pytest.approx(np.linalg.slogdet(matrix[:-1, :-1])[1])
    np.testing.assert_allclose(inverse.times(np.eye(len(matrix))), np.linalg.inv(matrix), atol=1e-14)


@pytest.mark.parametrize("rest", [*RESTS, "saddle apart"])
@pytest.mark.parametrize(("band", "is_sparse"), [*((x, False) for x in BANDS), ("groups", True), ("slopes", True)])
def test_draws_have_the_covariance_of_all_but_the_multipliers(band, is_sparse, rest):
    pattern, ends, matrix = example(band, rest.split()[0], is_sparse and rest != "none", np.random.default_rng(0))
    drawn, in_band = pattern.signs >= 0, np.arange(pattern.size) < pattern.lead
    if rest == "saddle apart":
        matrix[np.ix_(in_band, ~drawn & ~in_band)] = matrix[np.ix_(~drawn & ~in_band, in_band)] = 0
    entries, units = entries_of(pattern, ends, matrix)[1], np.tile(np.eye(pattern.size), (2, 1, 1))
    root = Root.of(Inverse(pattern, np.array([entries, 2 * entries])), rest == "saddle")
    draws = root.times(units[:, drawn][:, :, drawn].copy())[:, :, drawn]
    np.testing.assert_allclose(draws.mT @ draws, np.linalg.inv(matrix)[drawn][:, drawn] / [[[1]], [[2]]], atol=1e-10)
    np.testing.assert_allclose(root.pulled_back(units[:, drawn] + ~drawn), draws.mT, atol=1e-14)


@pytest.mark.parametrize(("crossed", "dense_size"), [(None, 3), (1, 2 * 12 + 4 + 3), (2, 4 + 3)])
def test_nested_groupings_make_bands_of_their_own(monkeypatch, crossed, dense_size):
    monkeypatch.setattr(analysis, "_SMALL", 0)
    rng, bands, pupil = np.random.default_rng(3), [(Shape(1), 60), (Shape(2), 12), (Shape(1), 4)], np.arange(120) // 2
    levels = [rng.integers(n, size=120) if k == crossed else pupil * n // 60 for k, (_, n) in enumerate(bands)]
    places = [levels[0], 60 + 2 * levels[1], 61 + 2 * levels[1], 84 + levels[2], 88 + pupil // 20]
    design = np.zeros((120, 91))
    design[np.arange(120), places] = rng.normal(size=(5, 120))
    matrix, signs = design.T @ design + np.eye(91), np.append(np.ones(89, int), [0, 0])
    pattern = analysis.pattern_of(bands, signs, [np.nonzero(np.triu(matrix))])
    assert pattern.is_valid and pattern.dense_size == dense_size
    rows, columns = pattern.ends
    inverse, whole = Inverse(pattern, matrix[rows, columns][None]), np.linalg.inv(matrix)
    assert inverse.log_determinant[0] == pytest.approx(np.linalg.slogdet(matrix[:89, :89])[1])
    part = np.pad(np.linalg.inv(matrix[:89, :89]), (0, 2))
    np.testing.assert_allclose(inverse.entries()[0, rows <= columns], part[rows, columns][rows <= columns], atol=1e-13)
    np.testing.assert_allclose(inverse.at(*np.indices(matrix.shape)), whole, atol=1e-13)
    root = Root.of(inverse, False)
    draws = root.times(np.eye(91)[None])
    np.testing.assert_allclose(draws[0].T @ draws[0], whole, atol=1e-10)
    np.testing.assert_allclose(root.pulled_back(np.eye(91)[None]), draws.mT, atol=1e-13)
