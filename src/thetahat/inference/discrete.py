"""The distribution of discrete unknowns, and draws of them for the questions that follow a point estimate."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.estimators.discrete import with_drawn_values
from thetahat.inference.prediction.parameter_draws import generator, mirrored_draws
from thetahat.inference.prediction.processes import Drawn
from thetahat.inference.solution import Solution
from thetahat.model.data.inputs import Codes
from thetahat.model.likelihood.summing import Sum

_MOST_DRAWS, _SHOWN = 1000, 1e-6  # A value that is less likely gets no row.


def with_values_drawn(solution: Solution) -> Solution:
    """Return a solution with draws, if it has discrete unknowns: no slope can carry their doubt into an answer."""
    if solution.draws is not None or not solution.model.spec.discrete:
        return solution
    if "drawn" not in solution.memo:
        total, rng = Sum(solution.model), generator(solution, 8)
        outer = mirrored_draws(solution, solution.model.places_of(total.outer.slices), rng)[0]
        vectors = with_drawn_values(total, outer[:: len(outer) // (2 * _MOST_DRAWS)], rng)[0][None]
        parts = solution.model, solution.estimator, solution.options, solution.estimate, solution.call
        solution.memo["drawn"] = Drawn(*parts, {}, vectors)
    found: Solution = solution.memo["drawn"]
    return found


def value_probabilities(solution: Solution) -> Any:
    """Return a data frame with a row for each unknown, level and value."""
    import pandas as pd

    model, total = solution.model, Sum(solution.model)
    points = solution.some_points(1 if solution.draws is None else _MOST_DRAWS)[
        :, 0, model.places_of(total.outer.slices)
    ]
    cells, frames = with_drawn_values(total, points, np.random.default_rng(0))[1], []
    cells = cells.reshape(len(cells), *map(len, total.ranges))
    for k, (unknown, values) in enumerate(zip(model.spec.discrete, total.ranges, strict=True)):
        own = np.moveaxis(cells, k + 1, 1).reshape(len(cells), len(values), -1).sum(2)
        levels, places = np.nonzero(own >= _SHOWN)
        groups = (x for x in model.spec.inputs if isinstance(x, Codes) and x.axis == unknown.symbol.axis)
        where = {":".join(x.columns): np.array(model.memory.labels[x.axis])[levels] for x in groups}
        figures = {"value": values[places].astype(np.int64), "probability": own[levels, places]}
        where = {name + "_" * (name in ("state", *figures)): x for name, x in where.items()}
        frames.append(pd.DataFrame({"state": unknown.name, **where, **figures}))
    return pd.concat(frames, ignore_index=True)
