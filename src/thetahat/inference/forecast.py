"""Predictions that depend on earlier rows: forecasts, and solutions that the fitted doses or forcing drive."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.arrays import Array
from thetahat.errors import DataError, ModelError, listing
from thetahat.families import numeric
from thetahat.families.base import Law
from thetahat.inference import uncertainty
from thetahat.inference.concrete import detach
from thetahat.inference.covariates import as_rows
from thetahat.inference.new_levels import find_new_levels, with_new_levels
from thetahat.inference.paths import draw_paths
from thetahat.inference.solution import Solution
from thetahat.model.bound import Model
from thetahat.model.checks import some_rows
from thetahat.model.domains import domains
from thetahat.model.dynamic.conditions import OF_FIELDS, refined_to, settled
from thetahat.model.dynamic.description import PLACE_IN_SERIES, REFINEMENT, Dynamics
from thetahat.model.dynamic.order import BEFORE, ORDER, series_codes
from thetahat.model.dynamic.rows import on_other_rows
from thetahat.model.inputs import column_leaf
from thetahat.tables import Table, as_table

# A band rests on this many parameter vectors, each with as many paths as fit in about this many cells.
_VECTORS, _DRAWN_VECTORS, _CELLS = 500, 2000, 4_000_000
_FEWEST_PATHS, _ALL_PATHS = 4, 20_000
_MOST_STEPS = 10_000
_FEW_LOST = 0.02
# The share of the largest prediction that a grid may get wrong.
_GRID_ERROR = 1e-3


def _dynamics(model: Model) -> Dynamics:
    assert model.blueprint.dynamics is not None
    return model.blueprint.dynamics


def _responses(model: Model) -> list[str]:
    return [each.response.column for each in model.blueprint.observations if each.response.column]


def _cells(table: Table, name: str, as_numbers: bool) -> Array:
    if as_numbers:
        return table.numbers(name)
    codes, labels = table.levels(name)
    return np.array([*labels, None], dtype=object)[codes]


def _labels(model: Model, table: Table) -> Array:
    """Each row's series."""
    series = _dynamics(model).series
    return _cells(table, series, False).astype(str) if series else np.zeros(table.n_rows)


def _new_rows(model: Model, new_data: Any) -> Table:
    """A number asks for that many further rows of each series, at the usual step in time."""
    if not isinstance(new_data, Integral):
        return as_rows(new_data)
    dynamics, table, steps = _dynamics(model), model.table, int(new_data)
    if not 1 <= steps <= _MOST_STEPS:
        raise ModelError(f"a forecast has from 1 to {_MOST_STEPS:,} steps, not {steps:,}")
    order = model.values[ORDER][0, 0]
    codes = series_codes(table, dynamics.series)[order]
    lasts = order[np.append(np.diff(codes) != 0, True)].repeat(steps)
    columns = {dynamics.series: _cells(table, dynamics.series, False)[lasts]} if dynamics.series else {}
    if dynamics.time:
        times = table.numbers(dynamics.time)
        gaps = np.diff(times[order])
        usual = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1
        columns[dynamics.time] = times[lasts] + usual * (np.arange(len(lasts)) % steps + 1)
    return as_table(columns or {"step": np.arange(steps)})


def _joined(model: Model, new: Table, history: Table, absent: Mapping[str, Array]) -> Table:
    """The model's columns, with the new rows after those of the history."""
    columns = {}
    for name in model.blueprint.columns:
        numeric = name != _dynamics(model).series and name in _numeric_columns(model)
        later = absent[name] if name in absent else _cells(new, name, numeric)
        columns[name] = np.concatenate([_cells(history, name, numeric), later])
    if PLACE_IN_SERIES in history.names and history.n_rows:
        places, codes = history.numbers(PLACE_IN_SERIES), series_codes(as_table(columns), _dynamics(model).series)
        nexts = np.zeros(codes.max() + 1)
        np.maximum.at(nexts, codes[: len(places)], places + 1)
        further = [
            nexts[code] + (codes[len(places) : row] == code).sum()
            for row, code in enumerate(codes)
            if row >= len(places)
        ]
        columns[PLACE_IN_SERIES] = np.append(places, further)
    return as_table(columns)


def _numeric_columns(model: Model) -> list[str]:
    return [name for name in model.blueprint.columns if column_leaf(name) in model.values]


def _carried(model: Model, new: Table, name: str) -> Array:
    """For each new row, the value that the equations give a column at its time, from the fitted rows of its series."""
    dynamics, table, order = _dynamics(model), model.table, model.values[ORDER][0, 0]
    old, labels = _labels(model, table), _labels(model, new)
    times, wanted = (each.numbers(dynamics.time or "") for each in (table, new))
    cells = _cells(table, name, name in _numeric_columns(model))
    found = np.empty(new.n_rows, cells.dtype)
    for label in set(labels):
        own, some = order[old[order] == label], labels == label
        if name in dynamics.interpolated:
            found[some] = np.interp(wanted[some], times[own], cells[own])
        else:
            found[some] = cells[own[np.maximum(np.searchsorted(times[own], wanted[some], "right") - 1, 0)]]
    return found


def _continued(model: Model, new: Table, brings_past: bool) -> Array:
    """The fitted rows of the series that the new rows continue.

    Doses or forcing that begin where a series ended are its future, and not the whole past of another.
    """
    dynamics = _dynamics(model)
    labels, codes = np.unique(np.append(_labels(model, model.table), _labels(model, new)), return_inverse=True)
    old, later = codes[: model.table.n_rows], codes[model.table.n_rows :]
    is_fitted = np.isin(later, old)
    for row in np.flatnonzero(~is_fitted & bool(dynamics.held and not brings_past))[:1]:
        raise DataError(
            f"the fit never saw {str(labels[later[row]])!r} in {dynamics.series!r}, so the new data need "
            f"{listing(map(repr, dynamics.held))}"
        )
    goes_on = np.isin(np.arange(len(labels)), later) & dynamics.needs_history
    if dynamics.feeds_back or not dynamics.time:
        return np.flatnonzero(goes_on[old] & (not brings_past))
    times, wanted = model.table.numbers(dynamics.time), new.numbers(dynamics.time)
    first, last = np.full(len(labels), np.inf), np.full(len(labels), -np.inf)
    np.minimum.at(first, old, times)
    np.maximum.at(last, old, times)
    if brings_past:
        goes_on[later[wanted < last[later]]] = False
    for row in np.flatnonzero(is_fitted & goes_on[later] & (wanted < first[later]) & dynamics.starts_at_first_row)[:1]:
        raise DataError(
            f"in the new data, {dynamics.time!r} is {wanted[row]:g} at {new.locate(row)}, before the first fitted row "
            f"at {first[later[row]]:g}, where the equations start"
        )
    return np.flatnonzero(goes_on[old])


def extended(model: Model, new_data: Any) -> tuple[Model, Array, Array, Array]:
    """The model on the new rows and whatever history they need, and three masks: the rows asked for, those that
    must be drawn, and those that have enough of a past.

    New data that bring their own past, as the response or as doses and forcing from the start, stand alone.
    """
    dynamics = _dynamics(model)
    if new_data is None:
        return (
            model,
            np.ones(model.rows, bool),
            np.zeros(model.rows, bool),
            model.values[BEFORE][0, 0] >= dynamics.depth,
        )
    new = _new_rows(model, new_data)
    responses = _responses(model)
    own_past = responses if dynamics.feeds_back else dynamics.held
    brings_past = not set(own_past).isdisjoint(new.names)
    optional = [*responses, *(() if brings_past else dynamics.held)]
    if lacking := [name for name in model.blueprint.columns if name not in (*new.names, *optional)]:
        raise DataError(f"the new data lack {listing(map(repr, lacking))}; give a table with a row for each prediction")
    fitted = _continued(model, new, brings_past)
    absent = {name: np.full(new.n_rows, np.nan) for name in optional if name not in new.names}
    absent |= {name: _carried(model, new, name) for name in absent if name not in (*responses, *dynamics.blank)}
    for name in (name for name in model.blueprint.columns if name not in (*absent, *responses, *dynamics.blank)):
        numeric = name in _numeric_columns(model)
        if (unusable := ~np.isfinite(new.numbers(name)) if numeric else new.levels(name)[0] < 0).any():
            raise DataError(f"in the new data, {some_rows(new, unusable, f'of {name!r}', 'missing or infinite')}")
    history = model.table.take(fitted)
    table = _joined(model, new, history, absent)
    empty = {name: np.isnan(table.numbers(name)) for name in responses}
    filled = {
        name: np.where(gaps, model.values[column_leaf(name)].flat[0], table.numbers(name))
        for name, gaps in empty.items()
    }
    table = table.with_columns(as_table(filled)) if filled else table
    whole = on_other_rows(model, table)
    asked = np.arange(table.n_rows) >= history.n_rows
    blank = np.any(list(empty.values()), axis=0) & asked & dynamics.feeds_back
    before, time = whole.values[BEFORE][0, 0], dynamics.time
    if (blank & (before < dynamics.depth)).any():
        raise DataError(f"a forecast needs the {dynamics.depth} rows before it, in the same series, with no gap")
    if blank.any() and time and (before[~asked] != model.values[BEFORE][0, 0, fitted]).any():
        raise DataError(f"a forecast must come after the last {time!r} of its series")
    order = whole.values[ORDER][0, 0]
    for row in order[1:][blank[order[:-1]] & ~blank[order[1:]] & (before[order[1:]] > 0)][:1]:
        place = new.locate(row - history.n_rows)
        raise DataError(f"in the new data, the response is given at {place}, after a row where it is to be forecast")
    return whole, asked, blank, before >= dynamics.depth


def with_any_new_levels(solution: Solution, new_data: Any) -> tuple[Model, Array | None]:
    """The model with the levels that the new data add, and the draws of its parameters, where it has any."""
    model = solution.model
    if new_data is not None and model.blueprint.has_latent:
        table = _new_rows(model, new_data)
        labels, new = find_new_levels(model, table)
        if new.any():
            return with_new_levels(solution, labels, table)
    return model, solution.draws


def on_a_settled_grid(solution: Solution, new_data: Any) -> Solution:
    """The fit checked its grid only where it had data. An earlier time or another place may need a finer one."""
    if new_data is None or OF_FIELDS not in solution.model.blueprint.inputs:
        return solution
    model, draws = with_any_new_levels(solution, new_data)
    point = solution.point if draws is None else np.median(draws, axis=1, keepdims=True)
    fine = settled(extended(model, new_data)[0], point, _GRID_ERROR)
    return replace(solution, model=refined_to(solution.model, fine.memory.state.get(REFINEMENT, 0)))


def _vectors(solution: Solution, draws: Array | None, rng: np.random.Generator) -> Array:
    """Of shape (vectors, 1, dimension): some of the draws, or normal ones around the estimate that the model allows."""
    model, draws = solution.model, uncertainty.variation(solution) if draws is None else draws
    if draws is not None:
        # The two halves of those for a new level mirror each other.
        half = draws.shape[1] // 2
        some = np.linspace(0, half - 1, _DRAWN_VECTORS // 2).astype(int)
        return draws[0, np.append(some, some + half), None]
    shocks = rng.standard_normal((4 * _VECTORS, len(model.names)))
    points = solution.point + (shocks @ uncertainty.axes_of(uncertainty.covariance(solution)[None])[0])[:, None]
    legal = np.ones(len(points), dtype=bool)
    for each, span in domains(model.blueprint, False).items():
        legal &= ((points >= span.lower) & (points <= span.upper))[..., model.slices[each]].all((1, 2))
    for holds in model.evaluate([each.holds for each in model.blueprint.requirements], points):
        legal &= holds.all((1, 2))
    return points[legal][:_VECTORS] if legal.any() else solution.point


def one_step(solution: Solution, draws: Array | None, whole: Model, law: Law, kind: str, level: float) -> Array:
    """The columns of `forecast` for rows whose past is known, under a law that has moments and draws but no tails."""
    rng = np.random.default_rng([solution.options.seed, 4])
    vectors = _vectors(solution, draws, rng)
    values, centre = whole.at(vectors), solution.point if draws is None else np.median(vectors, axis=0, keepdims=True)
    means, (central,) = evaluate(law.moments()[0], values), whole.evaluate(law.moments()[:1], centre)
    lost = np.maximum(np.isnan(means).mean(0), np.isnan(central[0])) * (whole.values[BEFORE][0] > 0)
    means, central = np.where(np.isnan(means), central, means), central.copy()
    if (far := np.flatnonzero(lost >= _FEW_LOST)).size:
        # These rows follow too late for the law's own formula. Shared shocks leave only the parameters to differ.
        def drawn_means(points: Array, paths: int) -> Array:
            plain, leaves = detach(law)
            pairs = zip(leaves.items(), whole.evaluate(leaves, points), strict=True)
            given = {leaf: x[..., far] if expr.axis else x for (expr, leaf), x in pairs}
            return numeric.draw(plain, rng, (1, paths, len(far)), given).mean(1, keepdims=True)

        rough, central[..., far] = drawn_means(vectors, _FEWEST_PATHS), drawn_means(centre, _DRAWN_VECTORS)
        means[..., far] = rough + central[..., far] - rough.mean(0)
    paths = (len(vectors), -(-_DRAWN_VECTORS // len(vectors)), whole.rows)
    spread = means if kind == "mean" else numeric.draw(law, rng, paths, values)
    estimate = central if draws is None else means.mean(0)
    return _columns(estimate.ravel(), spread.reshape(-1, whole.rows), level, False)


def _columns(estimate: Array, values: Array, level: float, discrete: bool) -> Array:
    tails = [(1 - level) / 2, (1 + level) / 2]
    with np.errstate(all="ignore"):
        ends = np.quantile(values, tails, axis=0, method="inverted_cdf" if discrete else "linear")
        return np.array([estimate, values.std(0), *ends])


def forecast(
    solution: Solution, draws: Array | None, whole: Model, blank: Array, kind: str, level: float
) -> dict[Any, Array]:
    """For each response's leaf: the estimate, se, lower and upper of the blank rows, from simulated paths."""
    seed, rng = solution.options.seed, np.random.default_rng([solution.options.seed, 4])
    vectors = _vectors(solution, draws, rng)
    count = max(len(vectors), _VECTORS)
    paths = 2 * int(np.clip(_CELLS / blank.sum(), _FEWEST_PATHS * count, _ALL_PATHS) / count // 2)

    def simulated(vectors: Array, common: bool) -> dict[Any, Array]:
        """Shocks in `common` leave only the parameters to make the means differ."""
        step = max(_CELLS // whole.rows, 1)
        parts = [
            draw_paths(
                whole, vectors[i : i + step], blank, np.random.default_rng([seed, 5, i * (not common)]), paths, common
            )
            for i in range(0, len(vectors), step)
        ]
        return {leaf: np.concatenate([part[leaf] for part in parts]) for leaf in parts[0]}

    centre = solution.point if draws is None else np.median(vectors, axis=0, keepdims=True)
    exact, rough = draw_paths(whole, centre, blank, rng, paths * count, common=True), simulated(centre, True)
    alike = simulated(vectors, True) if kind == "mean" or draws is not None else rough
    apart, found = simulated(vectors, False) if kind != "mean" else {}, {}
    for observation in whole.blueprint.observations:
        leaf = column_leaf(observation.response.column or "")
        central = exact[leaf].mean((0, 1))
        means = alike[leaf].mean(1) - rough[leaf].mean((0, 1)) + central
        values = means if kind == "mean" else apart[leaf].reshape(-1, len(central))
        estimate = central if draws is None else means.mean(0)
        found[leaf] = _columns(estimate, values, level, observation.law.discrete and kind != "mean")
    return found
