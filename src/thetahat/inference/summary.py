"""The classical table: estimate, standard error and interval, then tests or diagnostics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.errors import ModelError
from thetahat.inference.intervals.answer import choose_kind, quick_kind
from thetahat.inference.intervals.interval import FIGURES, percent
from thetahat.inference.intervals.regression import sandwich
from thetahat.inference.questions.expressions import coefficients
from thetahat.inference.questions.queries import every_interval
from thetahat.inference.solution import Solution

if TYPE_CHECKING:
    import pandas as pd

_DIAGNOSTICS = ("rhat", "ess_bulk", "ess_tail", "mcse")


@dataclass(frozen=True)
class Summary:
    """`columns` and `kinds` have an element for each name. `notes` say what a reader must know about the intervals."""

    names: tuple[str, ...]
    columns: dict[str, Array]
    kind: str
    level: float
    kinds: tuple[str, ...]
    notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(self.columns, index=pd.Index(self.names, name="parameter"))
        frame["interval"] = [f"{percent(self.level)} {kind}" for kind in self.kinds]
        frame.attrs.update(kind=self.kind, level=self.level, notes=self.notes)
        return frame


def _tests(solution: Solution, estimate: Array, se: Array) -> dict[str, Array]:
    """Whether each regression coefficient differs from zero."""
    tested, df = coefficients(solution.model), solution.estimate.df
    if not tested.any() or solution.estimator.uses_priors:
        return {}
    with np.errstate(all="ignore"):
        ratio = np.where(np.pad(tested, (0, len(se) - len(tested))), estimate / se, np.nan)
    if df is None:
        return {"z": ratio, "p": 2 * special.ndtr(-np.abs(ratio))}
    return {"t": ratio, "p": 2 * special.stdtr(df, -np.abs(ratio))}


def _diagnostics(solution: Solution) -> dict[str, Array]:
    from thetahat.diagnostics import diagnose

    run, size = solution.estimate.run, len(solution.model.names)
    assert run is not None and solution.draws is not None
    found = [run.diagnosis]
    if len(solution.names) > size:
        derived = solution.reported(solution.draws)[0, :, size:]
        found.append(diagnose(derived.T.reshape(-1, *run.draws.shape[:2])))
    fields = zip(_DIAGNOSTICS, ("rhat", "ess_bulk", "ess_tail", "mcse_mean"), strict=True)
    return {name: np.concatenate([getattr(each, field) for each in found]) for name, field in fields}


def _summarise(solution: Solution, level: float, kind: str | None, robust: bool, quick: bool) -> Summary:
    notes: tuple[str, ...] = ()
    if robust:
        if kind not in (None, "wald"):
            raise ModelError(f'robust standard errors go with kind="wald", not {kind!r}')
        covariance, name = sandwich(solution)
        solution = replace(solution, estimate=replace(solution.estimate, covariance=covariance), memo={})
        kind, notes = "wald", (f"The standard errors are robust ({name}).",)
    hurried = quick and kind is None
    found = every_interval(solution, level, quick_kind(solution, len(solution.names)) if hurried else kind, not hurried)
    columns = {name: np.array(list(getattr(found, name).values())) for name in FIGURES}
    more = _tests(solution, columns["estimate"], columns["se"]) if solution.draws is None else _diagnostics(solution)
    kinds = tuple(each.kind for each in found.values())
    return Summary(solution.names, columns | more, found.kind, level, kinds, (*found.notes, *notes))


def summarise(
    solution: Solution, *, level: float = 0.95, kind: str | None = None, robust: bool = False, quick: bool = False
) -> Summary:
    """`quick` is for printing: it takes Wald intervals where the profile would keep the reader waiting."""
    key = "summary", level, kind and choose_kind(solution, kind), robust, quick
    if key not in solution.memo:
        solution.memo[key] = _summarise(solution, level, kind, robust, quick)
    return solution.memo[key]
