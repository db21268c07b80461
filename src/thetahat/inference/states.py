"""What a model hides, as a table: each state or Gaussian process with its band, or the probabilities of labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import ModelError, NotApplicableError
from thetahat.inference.discrete import value_probabilities
from thetahat.inference.intervals.answer import answer
from thetahat.inference.intervals.interval import FIGURES
from thetahat.inference.intervals.quantity import of_parameters
from thetahat.inference.labels import label_names, label_probabilities, labelled_lines
from thetahat.inference.prediction.processes import with_new_times
from thetahat.inference.solution import Solution
from thetahat.messages import message
from thetahat.model.bound import Model
from thetahat.model.dynamic.order import in_given_order
from thetahat.model.latent.extension import Levels, levels_in, rows_ahead
from thetahat.model.latent.timeline import Timeline, as_column


def _places(fitted: Model, levels: Levels, known: Any) -> dict[str, Any]:
    """Return the columns that say where each level lies."""
    if not isinstance(levels, Timeline):
        return dict(zip(levels.names, known, strict=True))
    steps = fitted.memory.state[levels]
    names, firsts = np.unique(steps.series, return_index=True)
    rows = fitted.table.take(steps.rows[firsts[names.searchsorted(known.series)]])
    series = {name: rows.column(name).for_frame() for name in levels.columns[:-1]}
    return {**series, levels.time: as_column(known.times, known.reading)}


def figures_at(solution: Solution, places: Array, level: float) -> dict[str, Array]:
    quantity = of_parameters(solution.model, solution.estimator.uses_priors, places)
    found = answer(solution.model, [solution], quantity, level, "wald" if solution.draws is None else None)
    estimate = found.estimate if solution.draws is None else solution.draws[0][:, places].mean(0)[None]
    return dict(zip(FIGURES, (x[0] for x in (estimate, found.se, found.lower, found.upper)), strict=True))


def _labels(solution: Solution, ahead: int) -> Any:
    """Return a data frame with a row for each of the data's, and a column for each label."""
    import pandas as pd

    model, rows = solution.model, in_given_order(solution.model)
    if not (lines := labelled_lines(model)):
        raise NotApplicableError("this model has no mixture and nothing else hidden; summary lists its parameters")
    if ahead and not model.dependence.has_lags:
        raise ModelError(message("{ahead:bare} needs a model that runs along the rows, such as hmm"))
    columns: dict[str, Array] = {}
    for line in lines:
        found = label_probabilities(solution, line)[:, rows]
        found = np.hstack([found, label_probabilities(solution, line, ahead)]) if ahead else found
        columns |= {
            f"{line.response.text}_" * (len(lines) > 1) + x: y for x, y in zip(label_names(line), found, strict=True)
        }
    return pd.DataFrame(columns)


def states(solution: Solution, ahead: int = 0, level: float = 0.95, substeps: bool = False) -> Any:
    """Return a data frame with a row for each state and time, and then for each step `ahead`.

    The `substeps` are those that a stochastic equation takes between the fitted rows.
    """
    import pandas as pd

    fitted, frames = solution.model, []
    if fitted.spec.discrete and not ahead:
        return value_probabilities(solution)
    if not fitted.structure.processes:
        return _labels(solution, ahead)
    future = with_new_times(solution, rows_ahead(fitted, ahead), for_states=True) if ahead else solution
    for block in fitted.structure.processes:
        levels = next(each for each in levels_in(fitted) if each.axis == block.symbol.axis)
        steps, later = (each.model.memory.state[levels] for each in (solution, future))
        parts = [(solution, steps, fitted.places_of([block.symbol]))]
        if later is not steps:
            new = steps.places(later.series, later.times) < 0
            parts.append((future, later.select(new), future.model.places_of([block.symbol])[new]))
        for own, known, places in parts:
            if isinstance(levels, Timeline) and levels.divides and not (substeps and known is steps):
                known, places = known.select(~known.skipped), places[~known.skipped]
            where = _places(fitted, levels, known)
            # A column of the user's may bear one of the table's own names.
            where = {name + "_" * (name in ("state", *FIGURES)): cells for name, cells in where.items()}
            frames.append(
                pd.DataFrame({"state": fitted.spec.name_of(block.symbol), **where, **figures_at(own, places, level)})
            )
    whole = pd.concat(frames, ignore_index=True)
    return whole[[*(name for name in whole if name not in FIGURES), *FIGURES]]
