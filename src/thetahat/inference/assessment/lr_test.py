"""The likelihood-ratio test of a model against a larger one that contains it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError, listing, printable
from thetahat.families.base import Family, Law
from thetahat.families.mixtures import Mixture
from thetahat.families.survival import Cure
from thetahat.families.wrappers import ZeroInflated
from thetahat.inference.assessment.ranking import check_comparable
from thetahat.inference.questions.concrete import X
from thetahat.inference.solution import Solution
from thetahat.messages import message

# Each maximum is verified to about this much, so a smaller difference is none.
_SLACK = 2e-4
_NOT_NESTED = "neither model is a special case of the other: {}. Compare them by AIC, with rank"
_ONLY_IF = "p is valid only if the null is a special case of the alternative."
FITS_WORSE = _NOT_NESTED.format("the one with more parameters fits worse")


@dataclass(frozen=True, repr=False)
class LikelihoodRatio:
    """The result of a likelihood-ratio test of `null` against `alternative`, which has `df` more parameters."""

    statistic: float
    df: int
    pvalue: float
    null: str
    alternative: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        lines = [
            f"Likelihood-ratio test: statistic {self.statistic:.4g} on {self.df} df, p = {self.pvalue:.3g}",
            f"null:         {self.null}",
            f"alternative:  {self.alternative}",
        ]
        return printable("\n".join([*lines, *self.notes]), keep="\n")


@dataclass(frozen=True)
class Nesting:
    """How a model lies within one that has `df` more parameters: inside its range, or `on_edge`."""

    null: Solution
    full: Solution
    df: int
    on_edge: bool
    notes: tuple[str, ...]


def nesting(a: Solution, b: Solution) -> Nesting:
    for each in (a, b):
        each.refuse_weights("a likelihood-ratio test")
        if each.has_sandwich:
            raise NotApplicableError("a likelihood-ratio test cannot allow for robust or clustered errors; use anova")
        if not _maximises_likelihood(each):
            raise NotApplicableError(
                message("the test needs maximum likelihoods; refit with {method}, not ", method="mle")
                + each.estimator.name
            )
    null, full = sorted((a, b), key=lambda each: each.free_parameters)
    check_comparable({"the null": null.model, "the alternative": full.model})
    if not (df := int(full.free_parameters - null.free_parameters)):
        raise ModelError(_NOT_NESTED.format("they have equally many parameters"))
    if _components(full) > _components(null):
        raise NotApplicableError(
            "the likelihood ratio for the number of components of a mixture is not chi-square; compare BIC instead"
        )
    notes = []
    if on_edge := _on_edge(null, full):
        notes.append(
            f"The null lies on the edge of the alternative's range, so p is from an equal mixture of chi-squares on "
            f"{df - 1} and {df} df."
        )
    elif {law.name for law in _laws(null)} != {law.name for law in _laws(full)}:
        notes.append(f"The families differ: {_ONLY_IF}")
    if _transforms(null) != _transforms(full):
        small, large = (listing(x.response.text for x in each.model.spec.observations) for each in (null, full))
        notes.append(f"The left sides differ, {small} and {large}: {_ONLY_IF}")
    elif lacking := [name for name in null.model.spec.columns if name not in full.model.spec.columns]:
        notes.append(f"The alternative does not use {listing(lacking)}: {_ONLY_IF}")
    return Nesting(null, full, df, on_edge, tuple(notes))


def statistic_and_p(gain: Array, nested: Nesting) -> tuple[Array, Array]:
    """Return the statistic and p-value of each gain in log-likelihood, with NaN where the larger model fits worse."""
    statistic = np.select([gain > _SLACK / 100, gain >= -_SLACK], [2 * gain, 0.0], np.nan)
    pvalue = chdtrc(nested.df, statistic)
    if nested.on_edge:
        # Self and Liang (1987). With several parameters on an edge, this mixture bounds the true p-value above.
        pvalue = (pvalue + (chdtrc(nested.df - 1, statistic) if nested.df > 1 else statistic == 0)) / 2
    return statistic, pvalue


def likelihood_ratio(a: Solution, b: Solution) -> LikelihoodRatio:
    nested = nesting(a, b)
    statistic, pvalue = map(float, statistic_and_p(np.array(nested.full.loglik - nested.null.loglik), nested))
    if np.isnan(statistic):
        raise ModelError(FITS_WORSE)
    small, large = ("; ".join(each.model.spec.lines) for each in (nested.null, nested.full))
    return LikelihoodRatio(statistic, nested.df, pvalue, small, large, nested.notes)


def _maximises_likelihood(solution: Solution) -> bool:
    """Whether the fit's log-likelihood is the maximum, as by mle, or by least squares on normal residuals."""
    if solution.estimator.name != "least_squares":
        return solution.estimator.name == "mle"
    spec = solution.model.spec
    return not spec.structure.is_plain and all(
        each.law.normalised(each.response.value) is each.response.value for each in spec.observations
    )


def _transforms(solution: Solution) -> set[Expr]:
    """Return the functions that the left sides take of their columns, apart from changes of units."""
    responses = (each.response for each in solution.model.spec.observations)
    return {each.of(X) for each in responses if each.slope is not None and each.slope.axis}


def _nested(law: Law) -> Iterator[Law]:
    yield law
    for part in law.parts():
        if isinstance(part, Law):
            yield from _nested(part)


def _laws(solution: Solution) -> list[Law]:
    return [law for each in solution.model.structure.lines for law in _nested(each.declared)]


def _components(solution: Solution) -> int:
    return sum(len(law.laws) - 1 for law in _laws(solution) if isinstance(law, Mixture))


def _count(solution: Solution, kind: type[Law]) -> int:
    return sum(isinstance(law, kind) for law in _laws(solution))


def _ends_held(solution: Solution) -> int:
    """How many arguments are fixed on an end of their range."""
    fixed = [slot for each in solution.model.structure.lines for slot in each.declared.slots() if not slot[1].varying]
    return sum(
        not expr.axis and evaluate(expr, solution.model.values).item() in (argument.lower, argument.upper)
        for argument, expr in fixed
    )


def _on_edge(null: Solution, full: Solution) -> bool:
    """Whether the null is a limit of the alternative, or lacks its zero inflation or one of its group effects."""
    names = {law.name for law in _laws(null)}
    limits = {
        limit.family for law in _laws(full) if isinstance(law, Family) and law.name not in names for limit in law.limits
    }
    effects = [sum(p.latent for p in each.model.spec.parameters) for each in (null, full)]
    return (
        bool(names & limits)
        or any(_count(full, kind) > _count(null, kind) for kind in (ZeroInflated, Cure))
        or _ends_held(null) > _ends_held(full)
        or effects[1] > effects[0]
    )
