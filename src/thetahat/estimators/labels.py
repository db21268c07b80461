"""Which parameters put a posterior's like components or terms in order.

They are first sampled in the order of their locations. Where two share a location, as a narrow and a broad component
may, that order gives each label the draws of both, and another parameter must tell them apart.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

import numpy as np

from thetahat.algebra.expr import Expr
from thetahat.arrays import Array
from thetahat.model.bound import Model


def _gaps(values: Array) -> Array:
    """Return whether the 95% interval of each column lies below that of the next, once each draw is sorted."""
    lower, upper = np.quantile(np.sort(values, 1), [0.025, 0.975], axis=0)
    return np.asarray(upper[:-1] < lower[1:])


def better_keys(model: Model, draws: Array) -> list[tuple[Expr, Expr]]:
    """Return the pairs of parameters that separate parts whose present keys overlap, or none if all is well."""
    exchanges = {each.keys: each for each in model.structure.ordered if each.keys}

    def gaps(symbols: list[Expr]) -> Array:
        return _gaps(draws[..., model.places_of(symbols)].reshape(-1, len(symbols)))

    found: list[tuple[Expr, Expr]] = []
    for first in dict.fromkeys(a for a, _ in exchanges if all(a is not b for _, b in exchanges)):
        keys = [first, *(b for a, b in exchanges if a is first)]
        for places in np.split(np.arange(len(keys)), np.flatnonzero(gaps(keys)) + 1):
            head, *rest = (keys[k] for k in places)
            if not rest or not exchanges.keys() >= set(combinations([head, *rest], 2)):
                continue
            partners = [dict(exchanges[head, each].pairs) for each in rest]
            kinds = [[x, *(each[x] for each in partners)] for x in partners[0] if not x.axis]
            best = max(kinds, key=lambda kind: gaps(kind).sum())
            found += combinations(best, 2) if gaps(best).any() else ()
    return found


def ordered_by(model: Model, keys: list[tuple[Expr, Expr]]) -> tuple[Model, str]:
    """Return the model with its parts in the order of these keys, and a note that says so."""
    order = ", ".join(" < ".join(map(model.spec.name_of, pair)) for pair in keys)
    note = f"Like parts that share their location are put in order by {order}."
    return replace(model, spec=replace(model.spec, keys=frozenset(keys))), note
