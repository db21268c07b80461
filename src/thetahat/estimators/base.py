"""What every method is given, and the checks that several share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import NotApplicableError
from thetahat.estimators.estimates import Estimates
from thetahat.model.bound import Model
from thetahat.model.likelihood.assembly import log_likelihood
from thetahat.model.observation import Observation


@dataclass(frozen=True)
class Options:
    """The user's keywords.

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
    equal_widths: bool | None = None
    streams: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Objective:
    """What is maximised, as messages call it. A `spiky` one has degenerate spikes that level off."""

    name: str
    spiky: bool = False

    def __str__(self) -> str:
        return self.name


LIKELIHOOD, POSTERIOR = Objective("likelihood"), Objective("posterior density")


def plain_sample(model: Model, method: str) -> Observation:
    """Return the model's one observation, or refuse a model with covariates or censoring."""
    observation = model.spec.observations[0]
    if not model.structure.is_plain:
        raise NotApplicableError(f"{method} needs one sample from one distribution, with no covariates")
    if observation.response.censored:
        raise NotApplicableError(f"{method} cannot use censored data; mle, map and mcmc can")
    return observation


def loglik_at(model: Model, points: Array) -> Array:
    """Return the log-likelihood of each series at its own point; minus infinity where the data are impossible."""
    likelihood = log_likelihood(model)
    value = evaluate(likelihood.expr, {**likelihood.values, **model.at(points[:, None])})
    return np.fmax(value, -np.inf).reshape(-1) + np.zeros(len(points))


def check_support(model: Model, found: Estimates) -> None:
    """Add the log-likelihoods, and flag each estimate whose support leaves out some of the data."""
    note = (
        "Some of the data lie outside the fitted support, so this estimate calls them impossible and its "
        "log-likelihood is minus infinity; mle or spacings keep all the data inside."
    )
    if model.structure.effects:
        return
    found.columns["loglik"] = loglik_at(model, found.columns["point"])
    outside = (found.columns["loglik"] == -np.inf) & ~found.having("failed")
    found.revise(lambda detail: detail._replace(status="boundary", notes=(note, *detail.notes)), outside)
