"""What the data say, row by row, about the argument that carries a distribution's mean."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import DATA, Expr, Values, data, leaves
from thetahat.arrays import Array
from thetahat.families.base import Argument, Family, Law
from thetahat.families.classes import Ordinal
from thetahat.families.sample import Sample
from thetahat.families.symmetric import Symmetric

# Each count is pulled this far towards the mean, so that a zero has a logarithm; more would flatten the start.
_SHRINKAGE = 0.15


def _acts_on_logs(law: Law, argument: Argument) -> bool:
    if isinstance(law, Family):
        return law.link == "log" and argument in law.arguments
    return any(_acts_on_logs(part, argument) for part in law.parts() if isinstance(part, Law))


def _linked(law: Law, argument: Argument, sample: Sample) -> Sample:
    """Return the sample on the scale of this location. Values with no logarithm belong to another component."""
    if isinstance(law, Ordinal):
        return law.as_locations(sample)
    if not _acts_on_logs(law, argument):
        return sample
    if (sample.min > 0).all():
        return sample.log
    positive = sample.values > 0
    logs = np.log(np.where(positive, sample.values, 1))
    centre = np.nan_to_num(sample.average(logs) / sample.average(positive))
    return sample.map(lambda _: np.where(positive, logs, centre[:, None]))


def argument_units(law: Law, guesses: list[Array], sample: Sample) -> list[Array]:
    """Return the unit of each slot. In a vector, it comes from the element that the slot belongs to."""
    owners = (
        {expr: (law.marginal(i), own) for i, own in enumerate(sample.elements) for _, expr in law.marginal(i).slots()}
        if law.elements > 1
        else {}
    )
    return [
        _unit(argument, x, *owners.get(expr, (law, sample)))
        for (argument, expr), x in zip(law.slots(), guesses, strict=True)
    ]


def _unit(argument: Argument, value: Array, law: Law, sample: Sample) -> Array:
    """Return about the standard error that one observation leaves in this argument."""
    if argument.role == "location":
        sd = _linked(law, argument, sample).sd
        usable = (sd > 0) & (sd < np.inf)
        return sd if usable.all() else np.where(usable, sd, np.where(value == 0, 1, np.abs(value)))
    room = np.minimum(value - argument.lower, argument.upper - value)
    return np.where(np.isfinite(room), room, 1.0)


@lru_cache(maxsize=256)
def mean_argument(law: Law) -> int | None:
    """Return the position among the slots of the argument that varies by row and moves the mean."""
    moving = [(i, argument) for i, (argument, expr) in enumerate(law.slots()) if expr.axis and expr.varying]
    for i, argument in moving:
        if argument.role == "location":
            return i
    return next((i for i, _ in moving if _mean_in(law, i) is not None), None)


def _placeholder(i: int) -> Expr:
    return data(f"guess of argument {i}")


@lru_cache(maxsize=256)
def _mean_in(law: Law, position: int) -> Expr | None:
    """Return the distribution's mean in terms of guesses at its unknown arguments, if this argument enters it."""
    # The family inside a wrapper is near enough, and its slots come last.
    family = getattr(law, "law", law)
    if not isinstance(family, Family):
        return None
    parts = enumerate(family.parts(), len(law.slots()) - len(family.slots()))
    moments = type(family)(*(_placeholder(i) if expr.varying else expr for i, expr in parts)).moments()
    return moments[0] if moments and _placeholder(position) in leaves([moments[0]], DATA) else None


def _mean_and_power(law: Law, position: int, guesses: list[Array], values: Values) -> tuple[Array, Array]:
    """Return the mean at the guesses, and the power of the argument that it follows: 1, -1, or 0 for neither."""
    mean = _mean_in(law, position)
    assert mean is not None
    at = {**values, **{_placeholder(i): value[:, None, None] for i, value in enumerate(guesses)}}
    whole = evaluate(mean, at)[:, 0]
    ratio = evaluate(mean, {**at, _placeholder(position): at[_placeholder(position)] / 2})[:, 0, :1] / whole[:, :1]
    return whole, np.where(np.isclose(ratio, 0.5), 1, np.where(ratio > 1.9, -1, 0))


def working_response(law: Law, position: int, guesses: list[Array], sample: Sample, values: Values) -> Array:
    """Return, for each row, the value of the argument that would centre the distribution on that row."""
    argument, usual = law.slots()[position][0], guesses[position][:, None]
    if argument.role == "location":
        linked = _linked(law, argument, sample)
        # A heavy tail can put the mean anywhere, and a symmetric family needs no allowance for its skew.
        return linked.values if isinstance(law, Symmetric) else linked.deviations + usual
    mean, power = _mean_and_power(law, position, guesses, values)
    ratio = np.nan_to_num(sample.values / mean, nan=1)
    ratio = (1 - _SHRINKAGE) * ratio + _SHRINKAGE if law.discrete else ratio
    target = usual * np.where(ratio > 0, ratio, 1) ** power
    return np.minimum(target, argument.upper * (1 - _SHRINKAGE / 4)) if np.isfinite(argument.upper) else target


def relative_sizes(law: Law, argument: Argument, sample: Sample) -> Array:
    """Return the factor by which each row would have a scale differ from the usual one."""
    has_location = any(each.role == "location" for each, _ in law.slots())
    sizes = np.abs(_linked(law, argument, sample).deviations if has_location else sample.values)
    logs = np.log(sizes + _SHRINKAGE * sample.average(sizes)[:, None])
    return np.asarray(np.exp(np.nan_to_num(logs - sample.average(logs)[:, None]) * argument.power))


def without_trend(law: Law, position: int, guesses: list[Array], sample: Sample, fitted: Array) -> Sample:
    """Return the sample as it would be if the argument were the same in every row, from which to guess the others."""
    argument, usual = law.slots()[position][0], guesses[position][:, None]
    if law.discrete:
        return sample
    if argument.role != "location":
        values = sample.values * (usual / fitted) ** argument.power if argument.role == "scale" else sample.values
    elif _linked(law, argument, sample) is sample:
        values = sample.values - (fitted - usual)
    else:
        values = sample.values / np.exp(fitted - usual)
    if sample.counts is not None:
        # A row that only carries a dose has no weight, and may have no finite mean.
        values = np.where(sample.counts > 0, values, sample.values)
    usable = np.isfinite(values).all(1, keepdims=True) & (np.ptp(values, axis=1, keepdims=True) > 0)
    return Sample(np.where(usable, values, sample.values), sample.counts)
