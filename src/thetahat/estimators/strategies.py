"""The two ways to an estimate: search for it and verify it, or follow a verified one to slightly different data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from thetahat.arrays import Array
from thetahat.estimators.base import Objective, Options
from thetahat.estimators.discrete import for_outer, summed_out
from thetahat.estimators.estimates import Estimates
from thetahat.estimators.methods.residuals import Regression, Solved
from thetahat.estimators.optimum.maximise import local_maxima, maximise
from thetahat.estimators.setup import checked_guess, shared_guess
from thetahat.model.bound import Model
from thetahat.model.data.degeneracy import degenerate
from thetahat.model.likelihood.summing import Sum
from thetahat.starts.guess import Guess
from thetahat.target.base import Target


@dataclass(frozen=True)
class Strategy:
    """The three steps that a method leaves to its caller. `guess` is told whether the method uses the priors."""

    guess: Callable[[Model, Options, bool], Guess]
    maximise: Callable[[Model, Target, Options, Objective], Estimates]
    least_squares: Callable[[Regression, Options], Solved]


SEARCH = Strategy(checked_guess, maximise, Regression.search)
FOLLOW = Strategy(shared_guess, local_maxima, Regression.descend)


@dataclass(frozen=True)
class Estimator:
    """A method. `options` are the keywords that only it takes, and `interval` is its default kind.

    `check` adds what only a full fit needs. `target` gives the log-density that is maximised, which profile intervals
    follow; it may leave out parameters, such as the group effects that it integrates over. `traits` gives whatever
    the method decides for a whole batch at once, with one value for each series.
    """

    name: str
    title: str
    solve: Callable[[Model, Options, Strategy], Estimates]
    interval: Literal["profile", "wald", "bootstrap", "equal_tailed"]
    options: tuple[str, ...] = ()
    uses_priors: bool = False
    check: Callable[[Model, Estimates], None] = lambda *_: None
    target: Callable[[Model, Options, Strategy], Target] | None = None
    traits: Callable[[Model, Options], Any] = lambda *_: 0

    def run(self, model: Model, options: Options) -> Estimates:
        """Search for the estimate of each series, and verify it."""
        if model.spec.discrete:
            return summed_out(self.run, self.name, model, options)
        found = self.solve(model, options, SEARCH)
        self.check(model, found)
        return found

    def refit(self, model: Model, options: Options) -> Estimates:
        """Return each series' estimate nearest to `options.start`. One that does not converge fails unexplained."""
        if model.spec.discrete:
            return summed_out(self.refit, self.name, model, options)
        return self.solve(model, options, FOLLOW)

    def objective(self, model: Model, options: Options, strategy: Strategy) -> Target:
        assert self.target is not None
        if model.spec.discrete:
            return self.target(Sum(model).outer, for_outer(model, options), strategy)
        return self.target(model, options, strategy)

    def unfit_series(self, model: Model) -> dict[int, str]:
        """Return the series with too little variety, and why. Proper priors on all parameters need none."""
        priors = [block.prior for block in model.structure.blocks]
        return (
            {}
            if self.uses_priors and all(each and each.proper for each in priors)
            else degenerate(model, self.uses_priors)
        )

    def stacks(self, model: Model, options: Options) -> Array:
        """Number the series: alike for those that can be solved together, and -1 for one to solve alone."""
        traits = [np.zeros(model.series), self.traits(model, options)]
        for slope in filter(None, (each.response.slope for each in model.structure.observations)):
            slopes = model.column(slope)
            traits.append(np.isfinite(slopes).all(1) * (1 * (slopes > 0).all(1) - (slopes < 0).all(1)))
        table = np.stack(np.broadcast_arrays(*traits))
        if not np.ptp(table, 1).any():
            return np.zeros(model.series, int)
        return np.unique(table, axis=1, return_inverse=True)[1].ravel()
