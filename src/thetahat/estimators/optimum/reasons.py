"""The words for why there is no estimate, and for what to do about it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.errors import end_text, listing
from thetahat.estimators.optimum.course import FAR, Course
from thetahat.messages import message
from thetahat.model.data.checks import some_rows
from thetahat.model.data.degeneracy import hides_spread
from thetahat.model.formulas.design import is_intercept
from thetahat.model.likelihood.assembly import pointwise_log_likelihood
from thetahat.optimize.newton import Optima


def no_maximum(course: Course, heading: dict[str, float], verb: str) -> str:
    first, spec = next(iter(heading)), course.model.spec
    where = listing(f"{name} goes to {end_text(end)}" for name, end in heading.items())
    advice = f"Fix {first}, or give it a prior"
    if (
        any(each.law.discrete for each in spec.observations)
        and not spec.structure.is_plain
        and not course.in_curve.any()
    ):
        # An intercept only follows the slope that separates.
        slope = next((name for name in heading if not is_intercept(name)), first)
        advice = f"The outcomes are separated by what {slope} multiplies; remove that term, or give {slope} a prior"
    elif any(hides_spread(course.model, each.response) for each in spec.observations):
        advice = f"The pattern of censoring leaves {first} open, as when no unit outlasts the failures. {advice}"
    return f"no estimate exists: the {course.objective} {verb} as {where}. {advice}"


def undefined_everywhere(course: Course) -> str:
    """Name the rows that have no density at the best guess, if others do, and any value that only those have."""
    model, reason = course.model, f"the {course.objective} is zero or undefined at every point tried"
    point, faulty = course.target.coordinates.natural(course.start[None, None]), np.zeros(model.rows, bool)
    terms = [pointwise_log_likelihood(model, each) for each in model.spec.observations]
    # Whatever has been integrated or summed out has no value here.
    if model.slices.keys() >= {*leaves(terms, SYMBOL)} and point.shape[2] == model.dimension and not model.spec.summed:
        for term in model.evaluate(terms, point):
            faulty |= ~np.isfinite(term[0, 0])
    if not faulty.any() or faulty.all() or model.table.n_rows != model.rows:
        return reason + message(
            "; check that the data can come from this model and that any 'require' can hold, or give {start}"
        )
    reason += ": " + some_rows(model.table, faulty, "of the response", "impossible or undefined")
    for name in model.spec.columns_in(model.structure.arguments):
        codes, labels = model.table.levels(name)
        if (own := codes[faulty][0]) >= 0 and np.array_equal(codes == own, faulty) and faulty.sum() > 1:
            return (
                reason
                + f", which are just the rows where {name!r} is {labels[own]}"
                + message("; leave them out with {where}")
            )
    return reason + message("; check that they can come from this model, or give {start}")


def why_not(course: Course, optimum: Optima) -> str:
    moved = np.where(course.target.coordinates.bounded, optimum.point - course.start, optimum.drift)
    optimum = replace(optimum, drift=moved)
    far = (np.abs(optimum.drift) > FAR * course.unit) & course.running(optimum)
    far &= course.still_rising(optimum) | bool(course.declared(course.heading(optimum, far)))
    if course.touches_data(optimum):
        spec = course.model.spec
        bare = [spec.name_of(end) for end in course.moving_ends if end.op is SYMBOL]
        spaced = spec.structure.is_plain and not spec.observations[0].response.censored
        can_space = spaced and "spacings" not in course.objective.name
        return (
            f"no estimate exists: the {course.objective} has no interior maximum, and is unbounded or greatest where "
            f"{bare[0] if bare else 'an end of the support'} meets the data. Fix {bare[0] if bare else 'the shape'}"
            + (message(", or use {method}", method="spacings") if can_space else ", or give it a prior")
        )
    if far.any():
        heading = course.heading(optimum, far)
        for name, limit, _ in course.declared(heading):
            return (
                f"no maximum could be verified: the {course.objective} creeps upwards as {limit.argument} goes to "
                f"{end_text(limit.value)}, where {name} becomes {limit.family}. Fit that instead"
            )
        # Rounding also settles an optimisation, on a spike too narrow to climb. Only a plateau shows a top.
        is_level = optimum.settled and (np.hypot.reduce(optimum.factor, axis=1) > course.unit / 2).any()
        # A probability cannot exceed 1.
        has_top = course.moving_ends or is_level or all(x.law.discrete for x in course.model.spec.observations)
        return no_maximum(course, heading, "keeps rising" if has_top else "rises without limit")
    loosest = course.model.names[place := course.loosest(optimum)]
    if (drift := course.beyond_the_usual(optimum, place)).any():
        return no_maximum(course, course.heading(replace(optimum, drift=drift), drift != 0), "levels off")
    reason = f"no maximum could be verified: the {course.objective} is flat or irregular, most of all in {loosest}. "
    return reason + message("Fix {}, give it a prior, or give {start}", loosest)
