"""Draw a Gaussian process at new points, given each draw of it at the fitted ones."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import Values
from thetahat.arrays import Array
from thetahat.families.gaussian_process import KNOTS_FOR_DRAWS, MOST_EXACT, GaussianProcess
from thetahat.model.latent.points import apart
from thetahat.progress import task
from thetahat.solvers.dissection import dissect

# A Markov process feels each further neighbour at most 0.43 times as much, so these leave out 4e-5 of an sd.
_NEIGHBOURS = 12
# The variance of noise that is added to the known values, as a smooth kernel's matrix is singular without it.
_JITTER = 1e-9


def _neighbourhoods(law: GaussianProcess, points: Array, is_new: Array) -> list[tuple[Array, Array]]:
    """Return groups of new points, each with the known ones that it depends on."""
    known, new = np.flatnonzero(~is_new), np.flatnonzero(is_new)
    if not law.is_markov and len(known) > MOST_EXACT:
        regions = dissect(law.form.evened(points, ~is_new), ~is_new, KNOTS_FOR_DRAWS // 2)
        return [(each.front[: len(each.links)], each.own) for each in regions if is_new[each.own[0]]]
    if not law.is_markov:
        return [(known, new)]
    ranks = known.searchsorted(new)
    cuts = np.flatnonzero(np.diff(ranks // _NEIGHBOURS)) + 1
    return [
        (known[max(own[0] - _NEIGHBOURS, 0) : own[-1] + _NEIGHBOURS], some)
        for own, some in zip(np.split(ranks, cuts), np.split(new, cuts), strict=True)
    ]


def work_of(law: GaussianProcess, points: Array, is_new: Array) -> int:
    """Return the entries of the kernel that one draw needs."""
    return sum(len(known) * (len(known) + len(new)) + 2000 for known, new in _neighbourhoods(law, points, is_new))


def draw_at_new_points(
    law: GaussianProcess, points: Array, draws: Array, values: Values, rng: np.random.Generator
) -> None:
    """Fill in place the NaN columns of `draws`, each given the known ones alone."""
    scales, *shapes = (x.ravel() + np.zeros(len(draws)) for x in evaluate_all((law.scale, *law.shapes), values))
    groups = _neighbourhoods(law, points, np.isnan(draws[0]))
    with task("Predicting", len(groups) * len(draws)) as advance:
        for known, new in groups:
            gaps = apart(points[:, np.append(known, new)], points[:, known], len(law.lengths))
            for own, scale, shape in zip(draws, scales, np.transpose(shapes), strict=True):
                matrix = law.correlation_at(gaps, shape)
                matrix[np.diag_indices(len(known))] += _JITTER
                factor = linalg.cholesky(matrix[: len(known)], lower=True, check_finite=False)
                matrix[len(known) - 1] = own[known] + scale * np.sqrt(_JITTER) * rng.standard_normal(len(known))
                solved = linalg.solve_triangular(factor, matrix[len(known) - 1 :].T, lower=True, check_finite=False)
                left = np.sqrt(np.maximum(1 - np.square(solved[:, 1:]).sum(0), 0))
                own[new] = solved[:, 0] @ solved[:, 1:] + scale * left * rng.standard_normal(len(new))
                advance(1)
