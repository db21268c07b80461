"""The result of one fit."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import NotApplicableError, printable
from thetahat.inference.intervals import uncertainty
from thetahat.inference.intervals.interval import Interval
from thetahat.inference.solution import Solution
from thetahat.model.reading.functions import PythonFunction
from thetahat.precision.covariance import dense
from thetahat.results.base import At, Queried

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from thetahat.inference.questions.question import Question
    from thetahat.output.answers import Answers, Questions
    from thetahat.output.page import Page
    from thetahat.output.report.document import Document


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Queried[Interval]):
    """An estimate with its uncertainty, the same for every method. It never changes: each dict is a fresh copy."""

    solution: Solution

    @property
    def method(self) -> str:
        """The name of the method, such as "mle"."""
        return self.solution.estimator.name

    @property
    def status(self) -> str:
        """`ok`; `boundary` if the best fit is a limit; `unconverged` only from a sampler chosen by name."""
        return self.solution.estimate.status

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader should know: rows left out, a limit that was reached, a chain that is too short."""
        return tuple(map(printable, self.solution.notes))

    @property
    def model(self) -> str:
        """The model as it was read, with named arguments and any priors that the method used."""
        return self.solution.text

    @property
    def seed(self) -> int:
        """The seed that was given, or else the one that was drawn."""
        return self.solution.options.seed

    @property
    def n(self) -> float:
        """The number of observations; with `counts`, their sum."""
        return self.solution.n

    @property
    def params(self) -> dict[str, float]:
        """The parameters, then any derived quantities. For `mcmc` these are posterior means."""
        return uncertainty.estimates_by_name(self.solution)

    @property
    def se(self) -> dict[str, float]:
        """Standard errors, or posterior standard deviations. NaN for a parameter at a limit."""
        return uncertainty.errors_by_name(self.solution)

    @property
    def cov(self) -> Array:
        """The covariance matrix of the parameters, in the order of `params`, without the derived quantities."""
        return dense(uncertainty.covariance(self.solution))

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate, with all its constants."""
        return self.solution.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self.solution.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self.solution.bic

    @property
    def draws(self) -> dict[str, Array] | None:
        """For `mcmc`, an array of chains × draws for each name in `params`."""
        run, draws = self.solution.estimate.run, self.solution.draws
        if run is None or draws is None:
            return None
        columns = np.moveaxis(self.solution.reported(draws).reshape(*run.draws.shape[:2], -1), 2, 0).copy()
        return dict(zip(self.solution.names, columns, strict=True))

    @property
    def diagnostics(self) -> dict[str, Any]:
        """For `mcmc`: `sampler`, `reason`, `acceptance_rate`, and `rhat`, `ess_bulk`, `ess_tail` and `mcse` by name."""
        return copy.deepcopy(self.solution.estimate.diagnostics)

    @property
    def statistics(self) -> dict[str, float]:
        """For a regression: R², the deviance, or χ² per degree of freedom, whichever apply."""
        from thetahat.inference.intervals.regression import statistics

        return statistics(self.solution)

    def summary(
        self,
        *,
        level: float = 0.95,
        kind: str | None = None,
        robust: bool | str = False,
        cluster: str | Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """A row for each parameter: estimate, standard error and interval, then test statistics or diagnostics.

        `robust` is True, or "HC0" to "HC3", for sandwich errors. `cluster` names one or two columns to cluster them by.
        """
        from thetahat.inference.summary import summarise

        return summarise(self.solution, level=level, kind=kind, robust=robust, cluster=tuple(cluster or ())).to_frame()

    def with_errors(self, *, robust: bool | str = False, cluster: str | Iterable[str] | None = None) -> Fit:
        """The same fit, with robust or clustered errors behind every answer. The options are those of `summary`."""
        from thetahat.inference.intervals.sandwich import with_sandwich

        return Fit(with_sandwich(self.solution, robust, tuple(cluster or ()))) if robust or cluster else self

    def _with_errors(self, asked: Questions) -> Fit:
        return self.with_errors(robust=asked.robust or False, cluster=asked.cluster or None)

    def anova(self) -> pd.DataFrame:
        """A test of each term of a formula, given the terms that do not contain it."""
        from thetahat.inference.assessment.anova import anova

        return anova(self._of_data)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.solution.names

    @property
    def _of_data(self) -> Solution:
        if not self.solution.model.spec.observations:
            raise NotApplicableError(
                "these draws come from a log-density, with no data and no distribution to ask about"
            )
        return self.solution

    def _query(self, asked: Question) -> Any:
        from thetahat.inference.questions.queries import ask

        return ask(self.solution if asked.name == "interval" else self._of_data, asked)

    def residuals(self, kind: str = "quantile", *, response: str | None = None) -> Array:
        """One for each fitted row: "quantile" residuals, which are standard normal, or "response" or "pearson"."""
        from thetahat.inference.assessment.residuals import residuals
        from thetahat.inference.prediction.predict import in_given_order

        return residuals(self._of_data, kind, response)[in_given_order(self.solution.model)]

    def predict(
        self, new_data: Any = None, kind: str = "mean", *, level: float = 0.95, of: str | None = None
    ) -> pd.DataFrame:
        """For each row, the mean or a new observation, with its interval. By default, for the fitted rows.

        An ordinal or categorical response has a row for each class too, with its probability. `of` asks instead for
        a state, a definition or an expression in them, such as "S" or "S + I".
        """
        from thetahat.inference.prediction.notes import notes_on
        from thetahat.inference.prediction.predict import predict
        from thetahat.results.noted import with_notes

        found = predict(self._of_data, new_data, kind=kind, level=level, as_given=True, by_class=True, of=of)
        return with_notes(found.to_frame(), () if of else notes_on(self.solution, found))

    def _rows_ahead(self, count: int) -> pd.DataFrame:
        """What tells apart the rows of `predict(count)`."""
        import pandas as pd

        from thetahat.model.latent.extension import rows_ahead

        model = self.solution.model
        return (
            rows_ahead(model, count).to_frame()
            if model.structure.processes
            else pd.DataFrame({"step": range(1, count + 1)})
        )

    def states(self, ahead: int = 0, *, level: float = 0.95) -> pd.DataFrame:
        """What is hidden, given all the data, and so many steps `ahead`.

        That is each row's probability of each component or Markov state; or each continuous state or Gaussian process
        with its band; or the probability of each value of a discrete unknown.
        """
        from thetahat.inference.states import states

        return states(self._of_data, ahead, level)

    def gof(self, *, resamples: int = 999) -> Any:
        """Tests of fit, with p-values calibrated by refitting samples from the fitted distribution."""
        from thetahat.inference.assessment.gof import goodness_of_fit
        from thetahat.results.gof import FitTests

        return FitTests(**vars(goodness_of_fit(self._of_data, resamples=resamples)))

    def predictive(self, kind: str = "posterior", *, draws: int = 1000, seed: int | None = None) -> dict[str, Array]:
        """Replicated data, draws × rows for each response, with parameters from the "posterior" or the "prior"."""
        from thetahat.inference.prediction.predictive import replicate

        return replicate(self._of_data, kind, draws, seed, as_given=True)

    def loo(self) -> Any:
        """Leave-one-out cross-validation by Pareto-smoothed importance sampling, through ArviZ."""
        from thetahat.inference.exports.to_arviz import loo

        return loo(self._of_data)

    def to_arviz(self) -> Any:
        """The draws, sampler statistics, pointwise log-likelihood and data, for ArviZ."""
        from thetahat.inference.exports.to_arviz import to_arviz

        return to_arviz(self.solution)

    def to_scipy(self, *, at: At = None) -> Any:
        """The fitted distribution as a frozen `scipy.stats` distribution."""
        from thetahat.inference.exports.to_scipy import to_scipy

        return to_scipy(self._of_data, at=at)

    def plot(
        self, kind: str | None = None, *, truth: Mapping[str, float] | None = None, ax: Any = None, **options: Any
    ) -> Figure:
        """A Matplotlib figure of the named kind; with none, the overview that suits the fit."""
        from thetahat.output import plots

        return plots.draw(plots.sheet_of(plots.Subject.of(self.solution, truth), kind, options), ax)

    def _document(self, answers: Answers) -> Document:
        from thetahat.output.report import report_fit

        return report_fit(self.solution, answers)

    def _functions(self) -> tuple[PythonFunction, ...]:
        return self.solution.model.spec.source.functions

    def _contents(self) -> dict[str, Any]:
        from thetahat.output.store import outcomes_record

        return {"kind": "fit", **outcomes_record({self.method: self.solution})}

    def to_dict(self, *, level: float = 0.95, kind: str | None = None) -> dict[str, Any]:
        """What `--json` prints."""
        from thetahat.output.records import fit_record

        return fit_record(self.solution, level, kind)

    def page(self, *, level: float = 0.95, kind: str | None = None) -> Page:
        from thetahat.output.text import fit_page

        return fit_page(self.solution, level, kind)
