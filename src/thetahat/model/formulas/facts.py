"""Look up in the data what the lowering of a model's formulas depends on."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from thetahat.model.formulas.groups import CENTRED, Facts, is_group_effect, slope_terms
from thetahat.model.formulas.lowering import formulas_in, with_families
from thetahat.model.formulas.terms import categorical_column, summands
from thetahat.model.spec import Kinds, ModelSource
from thetahat.model.syntax.tree import Call, Name, calls_in, names_in, walk
from thetahat.tables import Table

# A slope's column is centred when its mean is this many standard deviations from zero, where the
# estimates of intercept and slope have a correlation of 10/sqrt(101) = 0.995.
_FAR = 10
# Up to this many levels, a kernel multiplies a factor's indicator columns about as fast as it looks its codes up.
_FEW_LEVELS = 16
_UNLIKE = 3  # A judgement: inputs whose sds differ by more than this factor are unlikely to share their units.


@lru_cache(maxsize=256)
def _columns_of_note(source: ModelSource, columns: Kinds) -> tuple[list[str], list[str], list[str]]:
    """Return the factors among the fixed terms, those with a slope or a smooth for each level, and slopes to centre."""
    lines, kinds = with_families(source, columns).lines, dict(columns)
    parts = [part for formula in formulas_in(lines) for _, part in summands(formula)]
    fixed = walk(*(part for part in parts if not is_group_effect(part)))
    slopes = [factor for part in filter(is_group_effect, parts) for term in slope_terms(part) for factor in term]
    smooths = (call for line in lines for call in calls_in(line.right) if call.name == "s")
    varied = [*slopes, *(value for call in smooths for key, value in call.keywords if key == "by")]
    factors, by_group = ({categorical_column(each, columns) for each in some} for some in (fixed, varied))
    # Nothing is centred if the user speaks of the parameters that this would replace.
    spoken = [*names_in(*(side for line in lines for side in line.sides)), *dict(source.priors), *source.started]
    stems = [name.partition("[")[0] for name in spoken if name not in kinds] if slopes else []
    uncentred = any(name.startswith(("sd_", "corr_", "partial_corr_")) or name.endswith("_effect") for name in stems)
    may_centre = not uncentred or any(CENTRED in name for name in stems)
    numbers = [name for name, kind in columns if kind == "number" and may_centre and Name(name) in slopes]
    return [name for name in kinds if name in factors], [name for name in kinds if name in by_group], numbers


@lru_cache(maxsize=256)
def _surfaces(source: ModelSource, columns: Kinds) -> list[Call]:
    """Return each `gp` of several plain columns. Inputs that the user has rescaled are in the units that they want."""
    calls = (
        call for line in with_families(source, columns).lines for call in calls_in(line.right) if call.name == "gp"
    )
    numbers = {Name(name) for name, kind in columns if kind == "number"}
    return [each for each in calls if each.args[1:] and numbers.issuperset(each.args)]


def facts_of(table: Table, source: ModelSource, columns: Kinds) -> Facts:
    factors, by_group, numbers = _columns_of_note(source, columns)
    centres = {}
    for name in numbers:
        values = table.numbers(name)
        values = values[np.isfinite(values)]
        if values.size and 0 < _FAR * values.std() < abs(values.mean()):
            centres[name] = round(float(values.mean()), -math.floor(math.log10(values.std())))
    levels = tuple((name, table.levels(name)[1]) for name in by_group)
    large = tuple(x for x in factors if len(table.levels(x)[1]) > _FEW_LEVELS)
    spreads = {call: [np.nanstd(table.numbers(x)) for x in names_in(*call.args)] for call in _surfaces(source, columns)}
    return Facts(
        levels, tuple(centres.items()), large, tuple(x for x, s in spreads.items() if max(s) > _UNLIKE * min(s))
    )
