"""Other starts for a Gaussian process. Data with features of two sizes give its length a maximum at each."""

from __future__ import annotations

import numpy as np

from thetahat.algebra.expr import ZERO
from thetahat.arrays import Array
from thetahat.estimators.estimates import Estimate
from thetahat.estimators.laplace.marginal import Marginal
from thetahat.estimators.laplace.refining import points_of
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.model.bound import Model
from thetahat.target.base import Target

_FACTORS = 1 / 3, 1 / 9, 1 / 27, 1 / 81
_FAINT = 0.1
_NOISES = np.array([[1], [0.45]])  # What a shorter process follows was noise before.
# A start may lie this far below a maximum, and this much more for each row, and still lead higher.
_MARGIN, _MARGIN_A_ROW = 25, 0.01


def vanishing(model: Model, outer: Model, target: Target) -> Array:
    """Return the guess with one process long and faint. One too short to tell from noise has no maximum of its own."""
    laws = [x.prior for x in model.structure.processes if isinstance(x.prior, GaussianProcess)]
    laws = [each for each in laws if each.scale in outer.slices]
    starts = target.coordinates.natural(target.proposer.starts[:, :1])[0].repeat(len(laws), 0)
    for start, law in zip(starts, laws, strict=True):
        start[outer.slices[law.scale]] *= _FAINT
        start[outer.places_of(outer.slices.keys() & law.lengths)] /= _FACTORS[-1]
    return points_of(target, starts[None])


def other_lengths(found: Estimate, marginal: Marginal, model: Model, outer: Model, target: Target) -> Array:
    """Return the estimate with other lengths, where that fits nearly as well. The guess finds the longest size."""
    point, starts = points_of(target, found.point[None, None])[0], [np.empty((0, target.dimension))]
    noises = outer.places_of(outer.slices.keys() & (x.law.in_role("scale", ZERO) for x in model.spec.observations))
    for block in model.structure.processes:
        law, margin = block.prior, _MARGIN + _MARGIN_A_ROW * model.rows
        if (
            not isinstance(law, GaussianProcess)
            or not (lengths := outer.places_of(outer.slices.keys() & law.lengths)).size
        ):
            continue
        (own,) = (marginal.layout.places[x.coordinate] for x in model.structure.bijectors() if x.symbol is block.symbol)
        trials, top = np.tile(found.point, (1 + bool(noises.size), 1)), target.log_density(point[None]).item()
        trials[:, noises] *= _NOISES[: len(trials)]
        # At a short length the process's sd is that of its own values.
        trials[:, outer.places_of(outer.slices.keys() & {law.scale})] *= marginal.mode(point).effects[0, own].std()
        before = top
        for factor in _FACTORS:
            trials[:, lengths] = found.point[lengths] * factor
            values = target.log_density(tried := points_of(target, trials[None]))[0]
            # The first is near enough to be compared with the estimate, and each other must begin a new rise.
            if values.max() > top - margin and (before == top or values.max() > before - _MARGIN / 5):
                starts.append(tried[:, values.argmax()])
            if not (before := values.max()) > top - 3 * margin:
                break
        if lengths[1:].size:
            # An input that matters little may also have a maximum at a far longer length of its own.
            trials = found.point / np.where(np.eye(len(found.point), dtype=bool)[lengths], _FACTORS[0], 1)
            starts.append((tried := points_of(target, trials[None]))[0, target.log_density(tried)[0] > top - _MARGIN])
    return np.concatenate(starts)[None]
