"""The classical table: estimate, standard error and interval, then tests or diagnostics."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from thetahat.arrays import Array
from thetahat.errors import printable
from thetahat.inference.intervals.answer import choose_kind, degrees_of_freedom, quick_kind
from thetahat.inference.intervals.interval import FIGURES, percent
from thetahat.inference.intervals.sandwich import with_sandwich
from thetahat.inference.questions.expressions import coefficients
from thetahat.inference.questions.queries import every_answer, of_parameters
from thetahat.inference.solution import Solution

if TYPE_CHECKING:
    import pandas as pd

# Each column of diagnostics, and the field of a diagnosis that fills it.
_DIAGNOSTICS = {"rhat": "rhat", "ess_bulk": "ess_bulk", "ess_tail": "ess_tail", "mcse": "mcse_mean"}


@dataclass(frozen=True)
class Summary:
    """A fit's table. `columns` and `kinds` have an element for each name, and `notes` are about the intervals."""

    names: tuple[str, ...]
    columns: dict[str, Array]
    kind: str
    level: float
    kinds: tuple[str, ...]
    notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(self.columns, index=pd.Index(self.names, name="parameter"))
        frame["interval"] = list(map(f"{percent(self.level)} ".__add__, self.kinds))
        frame.attrs.update(kind=self.kind, level=self.level, notes=self.notes)
        return frame


def _tests(solution: Solution, estimate: Array, se: Array) -> dict[str, Array]:
    """Return the t or z statistic and the p-value of each regression coefficient against zero."""
    tested = coefficients(solution.model)
    if not tested.any() or solution.estimator.uses_priors:
        return {}
    with np.errstate(all="ignore"):
        ratio = np.where(np.pad(tested, (0, len(se) - len(tested))), estimate / se, np.nan)
    if (df := degrees_of_freedom(solution, of_parameters(solution))) is None:
        return {"z": ratio, "p": 2 * special.ndtr(-np.abs(ratio))}
    each = {"df": np.pad(df, (0, len(se) - len(tested))) + 0 * ratio} if np.ndim(df) else {}
    return {"t": ratio, **each, "p": 2 * special.stdtr(each.get("df", df), -np.abs(ratio))}


def _diagnostics(solution: Solution) -> dict[str, Array]:
    from thetahat.diagnostics import diagnose

    run, size = solution.estimate.run, len(solution.model.names)
    assert run is not None and solution.draws is not None
    found = [run.diagnosis]
    if len(solution.names) > size:
        derived = solution.reported(solution.draws)[0, :, size:]
        found.append(diagnose(derived.T.reshape(-1, *run.draws.shape[:2])))
    return {name: np.concatenate([getattr(each, field) for each in found]) for name, field in _DIAGNOSTICS.items()}


def summarise(
    solution: Solution,
    *,
    level: float = 0.95,
    kind: str | None = None,
    robust: bool | str = False,
    cluster: tuple[str, ...] = (),
    quick: bool = False,
) -> Summary:
    """Return the table of a fit. `quick` is for printing: it takes Wald intervals where profiles would be slow."""
    memo, key = solution.memo, ("summary", level, kind and choose_kind(solution, kind), robust, cluster, quick)
    if key in memo:
        return memo[key]
    notes: tuple[str, ...] = ()
    if robust or cluster or (solution.has_sandwich and "sandwich" not in memo):
        solution = with_sandwich(solution, robust, cluster)
    if solution.has_sandwich:
        notes = (f"The standard errors are {solution.memo['sandwich'].name}.", *solution.memo["sandwich"].notes)
    quick = quick and kind is None
    found = every_answer(solution, level, quick_kind(solution, len(solution.names)) if quick else kind, quick)
    columns = dict(zip(FIGURES, np.hstack([each.figures for each in found]), strict=True))
    more = _tests(solution, columns["estimate"], columns["se"]) if solution.draws is None else _diagnostics(solution)
    kinds = tuple(chain.from_iterable(each.kinds for each in found))
    notes = (*dict.fromkeys(printable(note) for each in found for note in each.notes), *notes)
    memo[key] = Summary(solution.names, columns | more, found[0].kind, level, kinds, notes)
    return memo[key]
