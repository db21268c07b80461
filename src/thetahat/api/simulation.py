"""`simulate`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.api.request import Request
from thetahat.arrays import Array
from thetahat.errors import ModelError, listing
from thetahat.families.measured import Measured
from thetahat.inference.prediction.predictive import draw_priors, draw_responses, response_names, with_labels
from thetahat.messages import Option, message
from thetahat.model.bound import Model
from thetahat.model.data.binding import classes_in, spec_for
from thetahat.model.data.inputs import Memory, read_inputs
from thetahat.model.data.missing import Gaps
from thetahat.model.data.selection import column_kinds
from thetahat.model.dynamic.description import stochastic_column
from thetahat.model.formulas.lowering import class_columns
from thetahat.model.formulas.populations import is_slope
from thetahat.model.formulas.smooths import DEFAULT_SIZE, smooths_in
from thetahat.model.observation import CENSORING
from thetahat.model.reading.arguments import check_arguments
from thetahat.model.spec import ModelSource
from thetahat.model.syntax.parser import statements
from thetahat.model.syntax.tree import Call, Index, Statement, Tuple, head, names_in, show
from thetahat.options import checks_options
from thetahat.starts.priors import Prior
from thetahat.tables import READ_OPTIONS, Table, as_table

_OPTIONS = (
    "priors",
    "fixed",
    "family",
    "link",
    "series",
    "functions",
    "covariance",
    "params",
    "n",
    "data",
    "seed",
    *READ_OPTIONS,
)
# With no start given, a series runs this long beforehand, at its first row's covariates, to forget an arbitrary one.
# At an autocorrelation of 0.99, under 1% of it is left.
_WARM_UP = 500
_ARBITRARY = 0.5


@checks_options
def simulate(
    model: Any,
    params: Mapping[str, float] | None = None,
    *,
    n: int | None = None,
    data: Any = None,
    seed: int | None = None,
    **options: Any,
) -> Any:
    """Draw data from a model.

    Args:
        model: Model text, as for `fit`.
        params: A value for each parameter; every other name left of a `~` is then a column to draw, and group effects
            are drawn unless given. With no values at all, the parameters are drawn from their priors.
        n: The number of rows, for a model with no covariates.
        data: The covariates, in any form that `fit` takes.
        seed: Fixes the draws.
        **options: `priors`, `fixed`, `family`, `link`, `series`, `functions` and `covariance`, as for `fit`; for a
            file, those of `read`.

    Returns:
        An array for a bare family, and otherwise a pandas data frame of the covariates and the responses.
    """
    request = Request.of(model, {"seed": seed, **options}, _OPTIONS)
    given = dict(params or {})
    covariates = None if data is None else replace(request, covariance=None).table(data)
    if data is None and (unused := request.keywords.keys() & READ_OPTIONS):
        raise ModelError(message("{} applies only to a file of covariates, given as {data}", Option(min(unused))))
    if not (rows := n or (covariates and covariates.n_rows)):
        raise ModelError(message("give {n}, the number of values to draw, or {data}, the covariates to draw them at"))
    if covariates is not None and rows != covariates.n_rows:
        raise ModelError(message("{n}, but the data have {} rows; give one of them", f"{covariates.n_rows:,}", n=n))
    lines = statements(request.text)
    bare = any(each.kind == "~" and not each.left for each in lines)
    responses = ["x"] if bare else _responses(lines, given, covariates.names if covariates else ())
    placeholders = as_table(dict.fromkeys(responses, np.ones(rows)))
    source = replace(request.source(started=tuple(given)), estimating=False)
    if covariates and (classed := class_columns(source, column_kinds(covariates))):
        source = replace(source, classes=classes_in(covariates, source, classed))
    table = placeholders if covariates is None or bare else covariates.with_columns(placeholders)
    bound = _bind(request.covariance.numbering(table) if request.covariance else table, source, given)
    drawn = _draw(bound, given, covariates, np.random.default_rng(request.options.seed))
    if bare:
        return drawn["x"]
    return (as_table(drawn) if covariates is None else covariates.with_columns(as_table(drawn))).to_frame()


def _responses(lines: tuple[Statement, ...], given: Mapping[str, float], columns: tuple[str, ...]) -> list[str]:
    """Return the names left of a `~` that have no value. If none has, a used one with fixed arguments has a prior."""
    drawn = [(line.left, line.right) for line in lines if line.kind == "~" and line.left]
    # An equation with no known start, which another line reads, is a hidden state.
    started = names_in(
        *(line.left for line in lines if line.kind == "=" and line.left and head(line.left) == "initial")
    )
    hidden = {*names_in(*(right for _, right in drawn))} - {*started, *columns}
    found = [name for line in lines if (name := stochastic_column(line)) and name not in hidden]
    drawn = [each for each in drawn if head(each[0]) != "initial" or not isinstance(each[0], Call)]
    for left, right in (each for each in drawn if not isinstance(each[0], Index)):
        if isinstance(left, Call) and left.name in CENSORING:
            raise ModelError(f"simulate draws uncensored values; put one column in place of {show(left)!r}")
        own = [x for x in (left.items if isinstance(left, Tuple) else [left]) if not isinstance(x, Index)]
        for name in (next(iter(names_in(each)), "coef") for each in own):
            used = name in names_in(*(other.right for other in lines if other.right is not right))
            if name not in (*given, "coef") and not (used and not given and not names_in(right)):
                found.append(name)
    return found or names_in(*(left for left, _ in drawn))[:1]


def _bind(table: Table, source: ModelSource, given: Mapping[str, float]) -> Model:
    spec = spec_for(table, source)
    table = Gaps(table, spec, blank=spec.series_columns.blank).table
    # A fit's coefficients say how many knots its smooths came to have.
    counts = Counter(name.partition("[")[0] for name in given)
    sizes = {x.label: counts[spec.name_of(x.effect)] + 2 for x in smooths_in(spec.inputs) if x.size is None}
    memory = Memory(sizes={label: size for label, size in sizes.items() if size > DEFAULT_SIZE})
    values = read_inputs(spec.inputs, table, memory)
    return Model(spec.suited_to(values), table, memory, values)


def _draw(
    model: Model, given: dict[str, float], covariates: Table | None, rng: np.random.Generator
) -> dict[str, Array]:
    derived = {name.partition("[")[0] for name in model.spec.derived}
    # A fit's estimates may have the effects of levels that these rows lack.
    spare = derived | {p.name for p in model.spec.parameters if p.latent}
    known = {
        name: x
        for name, x in given.items()
        if name in model.names or not ("[" in name and name.partition("[")[0] in spare)
    }
    vector = model.vector({name: x for name, x in known.items() if name not in derived}, "params")
    parameters = model.spec.parameters
    for each in model.spec.discrete:
        # A posterior mean is no value that it can take.
        own = vector[model.slices[each.symbol]]
        own[:] = np.rint(own)
    for law in (each.law for each in model.spec.observations if isinstance(each.law, Measured)):
        # The true values are taken to lie as the given ones do, unless their population is given too.
        for reading, population in zip(law.measurements, law.populations, strict=True):
            readings = model.column(reading.args[0])
            for expr, figure in zip(population, (readings.mean(), readings.std()), strict=True):
                for unknown in leaves([expr], SYMBOL):
                    if np.isnan(own := vector[model.slices[unknown]]).all():
                        own[:] = 0 if is_slope(model.spec.name_of(unknown)) else figure
    lacking = {p.name: None for p in parameters if p.prior is None and np.isnan(vector[model.slices[p.symbol]]).any()}
    if lacking:
        raise ModelError(
            message("no value for {}: give each in {params:bare}, or as a column of {data}", listing(lacking))
        )
    priors = tuple(Prior(p, p.prior, p.prior_text, False) for p in parameters if p.prior is not None)
    values = draw_priors(model, priors, vector[None, None], rng, {}, rest_if_flat=True)
    if model.dependence.feeds_back:
        return _draw_series(model, values, covariates, rng)
    if model.dependence.is_ordered:
        from thetahat.model.dynamic.conditions import settled

        model = settled(model, values)
    check_arguments(model, values)
    names, drawn = response_names(model), draw_responses(model, values, rng)
    whole = {each.response.value for each in model.spec.observations if each.law.discrete}
    drawn = {key: x.astype(np.int64) if key in whole and np.abs(x).max() < 2**62 else x for key, x in drawn.items()}
    return {names[key]: sample.ravel() for key, sample in with_labels(model, drawn).items()}


def _draw_series(model: Model, parameters: Array, given: Table | None, rng: np.random.Generator) -> dict[str, Array]:
    """Draw the responses of a model with feedback. Each starts as `given`, at its `initial`, or after a warm-up."""
    # These load the compiler, which other simulations do without.
    from thetahat.inference.prediction.paths import draw_paths
    from thetahat.model.dynamic.order import BEFORE, EARLIER
    from thetahat.model.dynamic.rows import on_other_rows

    along, table, starts = model.spec.series_columns, model.table, {}
    columns = [each.response.column or "" for each in model.spec.observations]
    for column in columns:
        if column in along.firsts:
            starts[column] = np.full(table.n_rows, along.firsts[column])
        elif given is not None and column in given.names:
            starts[column] = given.numbers(column)
        elif along.time and not model.dependence.has_lags:
            raise ModelError(f"to simulate {column!r}, say where it starts, as in initial({column}) = 1")
    rows = np.arange(table.n_rows)
    if model.dependence.depth and len(starts) < len(columns):
        rows = np.concatenate([np.flatnonzero(model.values[EARLIER] == 0).repeat(_WARM_UP), rows])
        starts = dict.fromkeys(columns, np.full(table.n_rows, _ARBITRARY))
    table = (table.with_columns(as_table(starts)) if starts else table).take(rows)
    whole = on_other_rows(model, table)
    blank, found = whole.values[BEFORE][0, 0] >= model.dependence.depth, {}
    drawn = draw_paths(whole, parameters, blank, rng)
    for column, each in zip(columns, model.spec.observations, strict=True):
        values = np.array(table.numbers(column))
        values[blank] = drawn[each.response.leaf or each.response.value].ravel()
        if not np.isfinite(values).all():
            raise ModelError(
                f"{column!r} does not stay finite at these values: the series explodes, or lacks its start"
            )
        whole_numbers = each.law.discrete and each.response.leaf is each.response.value and values.max() < 2**62
        found[column] = values[len(rows) - model.rows :].astype(np.int64 if whole_numbers else float)
    return found
