"""Data and models that leave an estimate undefined or in doubt, with the reason in words."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import compress

import numpy as np

from thetahat.algebra.expr import ONE, SYMBOL, Expr, absolute, equal, leaves, where
from thetahat.arrays import Array
from thetahat.errors import listing
from thetahat.families.base import Law
from thetahat.families.mixtures import Mixture, components
from thetahat.families.vectors import MvNormal
from thetahat.families.wrappers import Truncated, ZeroInflated
from thetahat.model.bound import Model
from thetahat.model.observation import Observation, Response

# Ties are heavy if this share of all pairs is tied, as for a normal sample rounded to a fifth of its sd.
_TIED_PAIRS = 0.05
# A judgement: five values often cluster by chance, while a higher limit would put a note on real small groups.
_FEWEST_IN_COMPONENT = 5.5
# A value is a point mass if it holds this share of the rows, and so many times those of any value beside it. Rounding
# gives neighbours like counts, and a liking for round numbers about three times as many.
_MASS, _ABOVE_NEIGHBOURS = 0.05, 5
_ROUNDING = 1e-6  # In standard deviations: what is left by writing a column with seven digits.


def degenerate(model: Model, with_priors: bool) -> dict[int, str]:
    """Series that have too little variety for any estimate from the data alone, with the reason."""
    spec, reasons = model.spec, {}
    free = [x.symbol for x in spec.parameters if not (with_priors and x.prior and x.prior.proper)]
    size = sum(map(model.width, free)) if not (spec.structure.effects or spec.discrete) else 0
    observed = sum(map(model.size_of, spec.observations), np.zeros(model.series))
    for i in (observed < size).nonzero()[0].tolist():
        names = [model.names[place] for place in model.places_of(free)]
        reasons[i] = f"{observed[i]:g} observations are too few for {size} parameters ({listing(names)})"
    for observation in spec.observations:
        reasons |= _without_spread(model, observation)
    for each in spec.classes.values():
        for i, place in np.argwhere(each.counts(model.values) == 0).tolist():
            reasons[i] = (
                f"no row of {each.column!r} is {each.labels[place]!r}, so that class has no estimate; take it out of "
                "levels, or give every parameter a prior"
            )
    return reasons


def _without_spread(model: Model, observation: Observation) -> dict[int, str]:
    response, law, subject = observation.response, observation.law, repr(observation.response.text)
    if response.censored:
        return {
            i: f"every row of {subject} is {side}-censored, so the data set no scale"
            for end, side in ((response.upper, "right"), (response.lower, "left"))
            for i in np.flatnonzero(~np.isfinite(model.column(end)).any(1)).tolist()
        }
    free = sum(expr.varying for _, expr in law.slots())
    if law.discrete or free < 2:
        return {}
    values, consequence = model.column(response.value), "so its spread cannot be estimated"
    if law.atom_at_zero and free > 2:
        alike = values.min(1, where=values != 0, initial=np.inf) >= values.max(1, where=values != 0, initial=-np.inf)
        return dict.fromkeys(np.flatnonzero(alike).tolist(), f"{subject} is constant but for its zeros, {consequence}")
    if model.exceedances:
        consequence += "; lower the threshold, which leaves too few values"
    count = "its only value is" if model.rows == 1 else f"all {model.rows:,} values equal"
    constant = (values == values[:, :1]).all(1).nonzero()[0].tolist()
    return {i: f"{subject} is constant ({count} {values[i, 0]:g}), {consequence}" for i in constant}


def _share_a_value(lower: Array, upper: Array) -> bool:
    return bool(np.fmax.reduce(lower, None, initial=-np.inf) <= np.fmin.reduce(upper, None, initial=np.inf))


def too_coarse(model: Model) -> str | None:
    """Return why no estimate exists if all intervals share a point, onto which the distribution can shrink."""
    spec, response = model.spec, model.spec.observations[0].response
    if not (response.censored and spec.structure.is_plain) or spec.structure.has_priors or len(model.names) < 2:
        return None
    lower, upper = model.column(response.lower), model.column(response.upper)
    if (lower == upper).any() or not _share_a_value(lower, upper):
        return None
    return (
        f"no estimate exists: every interval of {response.text!r} touches one value, so the censoring hides the spread "
        f"and the data cannot identify {listing(model.names)}. Fix one of them, or give it a prior"
    )


def hides_spread(model: Model, response: Response) -> bool:
    """Whether censoring may be why no estimate exists: one value suits all rows, or every row has an open end."""
    if not response.censored:
        return False
    lower, upper = model.column(response.lower), model.column(response.upper)
    return _share_a_value(lower, upper) or not np.isfinite(upper - lower).any()


@lru_cache(maxsize=256)
def has_jumps(law: Law, in_mixture: bool = False) -> bool:
    """Whether a mixture's likelihood jumps each time an estimated end of a component's support passes a value."""
    if isinstance(law, Mixture):
        return any(has_jumps(each, True) for each in law.laws)
    ends = zip(law.support(), law.includes_ends, strict=True)
    own = in_mixture and any(end.op is SYMBOL and included for end, included in ends)
    return own or (isinstance(law, Truncated | ZeroInflated) and has_jumps(law.law, in_mixture))


def thin_components(model: Model, point: Array) -> list[str]:
    """A note, if a component of a mixture has so few values that it may only have found a chance cluster."""

    def shares(law: Law) -> list[Expr]:
        if isinstance(law, Mixture):
            return [share * each for part, share in components(law) for each in shares(part)]
        return shares(law.law) if isinstance(law, Truncated | ZeroInflated) else [ONE]

    parts = [part for each in model.spec.observations[:1] for part in shares(each.declared)]
    if len(parts) < 2:
        return []
    sizes = [model.sizes[0] * share.mean() for share in model.evaluate(parts, point)]
    if not 0.5 < min(sizes) < _FEWEST_IN_COMPONENT:
        return []
    return [
        f"Component {np.argmin(sizes) + 1} of the mixture rests on about {min(sizes):.0f} of the values, so it may be "
        "a chance cluster. Try fewer components, a shared scale, or priors."
    ]


def point_mass(model: Model) -> str | None:
    """Name the rows that share one value of a continuous response, if rounding does not explain how many they are."""
    for line in (each for each in model.spec.observations if not each.declared.discrete):
        sample = model.sample(line)
        values, which = np.unique(sample.values[0], return_inverse=True)
        counts = np.bincount(which, None if sample.counts is None else sample.counts[0])
        counts = np.pad(counts * ((values != 0) | (not line.law.atom_at_zero)), 2)
        beside = np.sort(counts[(top := counts.argmax()) - 2 : top + 3])[-2]
        least = max(_FEWEST_IN_COMPONENT, _MASS * counts.sum(), _ABOVE_NEIGHBOURS * beside)
        if counts[top] > least and not line.response.censored:
            return f"the {counts[top]:,.0f} rows where {line.response.text!r} is {values[top - 2]:g}"
    return None


def singular_covariance(model: Model) -> str | None:
    """Return why no estimate exists if one cell of a multivariate line is a linear function of the earlier ones."""
    for first, line in enumerate(model.spec.observations):
        if line.place or not any(isinstance(law, MvNormal) for law in (line.declared, *line.declared.inner())):
            continue
        own = model.spec.observations[first : first + line.declared.elements]
        samples, names = list(map(model.sample, own)), [repr(each.response.text) for each in own]
        is_whole = np.all([np.ones(model.rows) if x.counts is None else x.counts[0] for x in samples], 0)
        cells = np.array([each.values[0, is_whole] for each in samples]).T
        for k in range(1, len(own) if len(cells) else 0):
            scaled = (cells - cells.mean(0))[:, : k + 1] / (cells.std(0)[: k + 1] + 1e-300)
            weights = np.linalg.lstsq(scaled[:, :k], scaled[:, k])[0]
            if (scaled[:, k] - scaled[:, :k] @ weights).std() < _ROUNDING and weights.any():
                sources = listing(compress(names, np.abs(weights) > _ROUNDING))
                return (
                    f"no estimate exists: the covariance is singular, since {names[k]} follows exactly from {sources} "
                    f"in these {len(cells):,} rows. Leave it out, or give the parameters priors"
                )
    return None


def other_roots(model: Model, point: Array) -> Iterator[str]:
    """A note for each implicit equation that has a second root at the estimate, as good as the one that was taken."""
    for name, root in (model.spec.named | model.spec.derived).items():
        if root.op.name != "solve" or len(root.args) != root.op.system.inputs + 2:  # type: ignore[attr-defined]
            continue
        *args, lower, upper = root.args
        # With no lower bound, a positive root is the one that is meant.
        gap, lower = 1e-6 * absolute(root) + 1e-300, where((root > 0) & equal(lower, -np.inf), 0, lower)
        beside = root.op(*args, root + gap, upper), root.op(*args, lower, root - gap)
        if {*leaves([root], SYMBOL)} <= model.slices.keys():
            taken, above, below = np.broadcast_arrays(*model.evaluate([root, *beside], point))
            for row in np.flatnonzero(np.isfinite(other := np.fmax(above, below)) & np.isfinite(taken))[:1]:
                yield (
                    f"The equation of {name} has more than one root: {taken.flat[row]:.4g} was taken in place of "
                    f"{other.flat[row]:.4g}. To choose, give bounds that hold only one, as in solve({name}, 0, 10)."
                )


def heavy_ties(model: Model) -> list[str]:
    """A note, if a sample from a continuous distribution is too coarsely rounded to be treated as exact."""
    if not model.structure.is_plain:
        return []
    observation = model.spec.observations[0]
    law, response = observation.law, observation.response
    if law.discrete or response.censored:
        return []
    sample = model.sample(observation)
    weights = np.ones(model.rows) if sample.counts is None else sample.counts[0]
    kept = (sample.values[0] != 0) | (not law.atom_at_zero)
    counts = np.bincount(np.unique(sample.values[0, kept], return_inverse=True)[1], weights[kept])
    n = counts.sum()
    # Under 20 values, or with most of them distinct, ties may well be chance.
    if not 1 < len(counts) <= n / 2 or n < 20 or counts @ (counts - 1) < _TIED_PAIRS * n * (n - 1):
        return []
    return [
        f"The data have heavy ties ({len(counts):,} distinct values in {n:,.0f}). If they were rounded or grouped, "
        "fit their intervals with between(lower, upper)."
    ]
