"""Tests of fit, with p-values from the same statistics on samples that are drawn from the fit and fitted again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import Error, FitError, ModelError, NotApplicableError, unknown
from thetahat.estimators.methods.mle import MLE
from thetahat.inference.assessment.discrepancy import Discrepancy
from thetahat.inference.intervals.bootstrap import has_independent_rows, refit, with_rows
from thetahat.inference.prediction.censoring import as_intervals, draw_censored
from thetahat.inference.prediction.predictive import draw_responses
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import COUNTS, Model
from thetahat.progress import task

# The key, the name and the short name of each test, in the order in which `Discrepancy` gives them.
_TESTS = (
    ("kolmogorov_smirnov", "Kolmogorov-Smirnov", "ks"),
    ("anderson_darling", "Anderson-Darling", "ad"),
    ("cramer_von_mises", "Cramér-von Mises", "cvm"),
    ("chi_square", "chi-square", "chi2"),
    ("ljung_box", "Ljung-Box", "lb"),
)
_CHUNK = 2**17
_MOST_OBSERVATIONS = 10_000_000  # Counts are expanded to a row each, so this bounds memory.


@dataclass(frozen=True)
class Test:
    name: str
    statistic: float
    pvalue: float


def _letters(name: object) -> str:
    return "".join(filter(str.isalnum, str(name).lower().replace("é", "e")))


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Mapping[str, Test]):
    """The tests by name; "ks", "ad", "cvm", "chi2" and "lb" also do. A small p-value speaks against the model."""

    tests: Mapping[str, Test]
    model: str
    resamples: int
    notes: tuple[str, ...]

    def __getitem__(self, name: str) -> Test:
        for key, _, short in _TESTS:
            if key in self.tests and _letters(name) in (_letters(key), short):
                return self.tests[key]
        raise KeyError(unknown("test", name, self.tests))

    def __iter__(self) -> Iterator[str]:
        return iter(self.tests)

    def __len__(self) -> int:
        return len(self.tests)

    def to_dict(self) -> dict[str, Any]:
        return {
            **{key: asdict(test) for key, test in self.items()},
            "resamples": self.resamples,
            "notes": [*self.notes],
        }


def goodness_of_fit(solution: Solution, resamples: int = 999) -> GoodnessOfFit:
    solution.refuse_weights("a test of fit")
    # With fewer than 19, no p-value can reach 0.05.
    if not 19 <= resamples <= 1_000_000:
        raise ModelError(f"resamples must be a whole number from 19 to 1,000,000, not {resamples!r}")
    if ("gof", resamples) not in solution.memo:
        solution.memo["gof", resamples] = _tested(solution, resamples)
    return solution.memo["gof", resamples]


def _tested(solution: Solution, resamples: int) -> GoodnessOfFit:
    model = _one_row_each(solution.model)
    solution, notes = _to_test(solution)
    discrepancy = Discrepancy(model, solution.point, solution.options.seed)
    observed, simulated = _calibrate(solution, model, discrepancy, resamples)
    usable = ~np.isnan(simulated).any(1)
    if usable.sum() < resamples / 2:
        raise FitError(
            f"only {usable.sum()} of {resamples} samples from this fit could be fitted, too few for p-values"
        )
    # Statistics of counts tie, and rounding must not decide a tie.
    as_far = (simulated >= observed * (1 - 1e-7))[usable].sum(0)
    pvalues = ((as_far + 1) / (usable.sum() + 1)).tolist()
    statistics = np.mean(observed, axis=0).tolist()
    made = [each for each in _TESTS if each[2] in discrepancy.keys]
    tests = {key: Test(name, *figures) for (key, name, _), *figures in zip(made, statistics, pvalues, strict=True)}
    how = "" if solution.draws is not None else " and refitted"
    notes.append(f"Each p is from {usable.sum():,} samples drawn from the fit{how}; a small one speaks against it.")
    if usable.sum() < 0.98 * resamples:
        notes.append(f"{resamples - usable.sum():,} more could not be fitted, so the p-values are approximate.")
    lines = "; ".join(model.spec.lines)
    return GoodnessOfFit(tests, lines, int(usable.sum()), (*notes, *discrepancy.notes))


def _one_row_each(model: Model) -> Model:
    spec = model.spec
    for observation in (each for each in spec.observations if not each.is_determined):
        if observation.response.censored and (len(spec.observations) > 1 or spec.dependence.is_ordered):
            raise NotApplicableError(
                "censored data can be tested only as independent rows of one response; judge the fit by "
                'plot("residuals"), or against other models by rank or lr_test'
            )
        if not observation.law.has_tails:
            raise NotApplicableError(f"these tests need a distribution function, which {observation.law.name} lacks")
    if model.counts is not None and not spec.dependence.is_ordered:
        counts = model.values[COUNTS].ravel()
        if (counts % 1).any() or counts.sum() > _MOST_OBSERVATIONS:
            raise NotApplicableError(
                f"these tests need counts that are whole numbers, {_MOST_OBSERVATIONS:,} at most in all"
            )
        if not has_independent_rows(model):
            raise NotApplicableError("these tests need a row for each observation here, in place of counts")
        model = with_rows(model, np.repeat(np.arange(model.rows), counts.astype(int)))
    return as_intervals(model) if spec.observations[0].response.censored else model


def _to_test(solution: Solution) -> tuple[Solution, list[str]]:
    """Return the fit to test, with notes. A posterior is too slow to refit, so maximum likelihood stands in for it."""
    if solution.draws is None and not solution.model.structure.effects:
        return solution, []
    if not solution.model.structure.effects:
        options = replace(solution.options, start=None)
        with suppress(Error):
            (estimate,) = MLE.run(solution.model, options)
            if estimate.status != "failed":
                at_maximum = Solution(solution.model, MLE, options, estimate)
                return at_maximum, ["The model is judged at its maximum likelihood."]
    if solution.draws is None:
        raise NotApplicableError(
            message("a model with random effects is tested by its posterior; refit with {method}", method="mcmc")
        )
    return solution, ["These are posterior predictive checks, which reject less readily than tests."]


def _calibrate(solution: Solution, model: Model, discrepancy: Discrepancy, count: int) -> tuple[Array, Array]:
    """The statistics of the data and of each simulated sample; for a posterior, both at each of `count` draws."""
    draws, rng = solution.draws, np.random.default_rng([solution.options.seed, 3])
    truths, observed = solution.some_points(count), [discrepancy.of(model, solution.point)] if draws is None else []
    simulated, draw = [], draw_censored if model.spec.observations[0].response.censored else draw_responses
    with task("Goodness of fit", count) as advance:
        for part in np.array_split(truths, min(count, -(-count * model.rows // _CHUNK))):
            batch = model.with_values(draw(model, part, rng))
            simulated.append(discrepancy.of(batch, refit(solution, batch)[:, None] if draws is None else part))
            observed += [] if draws is None else [discrepancy.of(model, part)]
            advance(len(part))
    return np.concatenate(observed), np.concatenate(simulated)
