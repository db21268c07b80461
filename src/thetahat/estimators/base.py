"""What an estimator is given, and what it returns for each series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.model.bound import Model
from thetahat.model.degeneracy import degenerate
from thetahat.model.likelihood import log_likelihood
from thetahat.model.observation import Observation
from thetahat.samplers.verdict import Run
from thetahat.target.base import Target

Status = Literal["ok", "boundary", "unconverged", "failed"]


@dataclass(frozen=True)
class Options:
    """The user's keywords. Resampling turns `thorough` off: it starts at a verified estimate and drops failures.

    `streams` keys the random numbers of each series, so that they do not depend on its place in a batch.
    `equal_widths` holds resamples to the kind of histogram that the fit chose.
    """

    seed: int
    start: dict[str, float] | None = None
    backend: str = "auto"
    ddof: int = 1
    bins: int | None = None
    search: str = "auto"
    sampler: str = "auto"
    chains: int = 4
    draws: int = 1000
    warmup: int | None = None
    proposal: Any = None
    threads: int | None = None
    thorough: bool = True
    equal_widths: bool | None = None
    streams: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Estimate:
    """`point` is finite even at a limit, where `limits` gives the value to report for the parameters at theirs.

    `covariance` is None where the bootstrap must supply it, or the draws. The first note of a failure is its reason.
    `priors` lists each name, its prior, and whether that is a default. `df` makes Wald intervals Student's.
    """

    point: Array
    covariance: Array | None = None
    loglik: float | None = None
    status: Status = "ok"
    notes: tuple[str, ...] = ()
    limits: dict[str, float] = field(default_factory=dict)
    priors: tuple[tuple[str, str, bool], ...] = ()
    diagnostics: dict[str, Any] = field(default_factory=dict)
    df: float | None = None
    run: Run | None = None

    def failing(self, reason: str) -> Estimate:
        return replace(self, status="failed", notes=(reason, *self.notes))


@dataclass(frozen=True)
class Estimator:
    """`options` are the keywords that only it takes, and `interval` is its default kind.

    `target` gives the log-density that `run` maximises, which profile intervals follow. It may leave out parameters,
    such as group effects that it integrates over: `Target.names` says which it has.
    """

    name: str
    title: str
    run: Callable[[Model, Options], list[Estimate]]
    interval: Literal["profile", "wald", "bootstrap", "equal_tailed"]
    options: tuple[str, ...] = ()
    uses_priors: bool = False
    target: Callable[[Model, Options], Target] | None = None


def unfit_series(model: Model, estimator: Estimator) -> dict[int, str]:
    """The series with too little variety, and why. Only proper priors on every parameter can do without it."""
    priors = [p.prior for p in model.blueprint.parameters]
    return {} if estimator.uses_priors and all(each and each.proper for each in priors) else degenerate(model)


def plain_sample(model: Model, method: str) -> Observation:
    """The one observation of a model that has no covariate and no censoring."""
    observation = model.blueprint.observations[0]
    if not model.structure.is_plain:
        raise NotApplicableError(f"{method} needs one sample from one distribution, with no covariates")
    if observation.response.censored:
        raise NotApplicableError(f"{method} cannot use censored data; mle, map and mcmc can")
    return observation


def loglik_at(model: Model, points: Array) -> Array:
    """The log-likelihood of each series at its own point; minus infinity where the data are impossible."""
    likelihood = log_likelihood(model)
    value = evaluate(likelihood.expr, {**likelihood.values, **model.at(points[:, None])})
    return np.fmax(value, -np.inf).reshape(-1) + np.zeros(len(points))


def with_support_checked(model: Model, estimates: list[Estimate], options: Options) -> list[Estimate]:
    """A method that ignores the likelihood may put an end of the support inside the data."""
    if not options.thorough:
        return estimates
    note = (
        "Some of the data lie outside the fitted support, so this estimate calls them impossible and its "
        "log-likelihood is minus infinity; mle or spacings keep all the data inside."
    )
    return [
        replace(each, loglik=loglik)
        if loglik > -np.inf or each.status == "failed"
        else replace(each, loglik=loglik, status="boundary", notes=(note, *each.notes))
        for each, loglik in zip(
            estimates, loglik_at(model, np.array([e.point for e in estimates])).tolist(), strict=True
        )
    ]
