"""Read the user's `proposal=`: step sizes, families as model text, and functions, for all parameters or by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

from thetahat.algebra.expr import MINUS_INFINITY, data, symbol
from thetahat.errors import ModelError, listing, unknown
from thetahat.families import support
from thetahat.families.base import Law
from thetahat.messages import message
from thetahat.model.reading.laws import LawReader
from thetahat.model.reading.scope import Scope
from thetahat.model.syntax.parser import parse
from thetahat.model.syntax.tree import Number

CURRENT, PROPOSED = symbol("current"), data("proposed value")
Move = float | Law | Callable[..., Any]


@lru_cache(maxsize=256)
def _read(text: str) -> float | Law:
    node, scope = parse(text), Scope({}, symbols={CURRENT.label: CURRENT})
    if isinstance(node, Number):
        return node.value
    law, _ = LawReader(scope, frozenset()).read(node, PROPOSED)
    if strangers := [name for name in scope.symbols if name != CURRENT.label]:
        raise ModelError(
            f"{text!r} has no value for {listing(strangers)}; give every argument, in numbers and 'current', "
            "as in 'normal(current, 0.5)'"
        )
    if law.discrete or law.atom_at_zero or not (law.proper and law.has_tails):
        raise ModelError(f"{text!r} is no continuous distribution that can be drawn from")
    if support.legal(law) is MINUS_INFINITY:
        raise ModelError(f"an argument of {text!r} is out of its range")
    return law


def _move(given: Any, where: str) -> Move:
    try:
        move = _read(given) if isinstance(given, str) else given
    except ModelError as error:
        raise ModelError(message("in {}: {}", where, error)) from None
    if isinstance(move, Law) or callable(move):
        return move
    if isinstance(move, bool) or not isinstance(move, Real) or not 0 < float(move) < math.inf:
        raise ModelError(where + f" must be a positive step size, or a family such as 'chi2(current)', not {given!r}")
    return float(move)


def moves_of(proposal: Any, names: tuple[str, ...]) -> list[Move]:
    """Return a move for each parameter. In a dict, `u` stands for every `u[level]` that has no entry of its own."""
    if not isinstance(proposal, Mapping):
        return [_move(proposal, message("{proposal}"))] * len(names)
    stems = [name.partition("[")[0] for name in names]
    for key in proposal:
        if key not in names and key not in stems:
            raise ModelError(message("in {proposal}: {}", unknown("parameter", key, names)))
    moves = {key: _move(given, f"the proposal for {key}") for key, given in proposal.items()}
    keys = [name if name in moves else stem for name, stem in zip(names, stems, strict=True)]
    if missing := [name for name, key in zip(names, keys, strict=True) if key not in moves]:
        advice = message("name every parameter, or leave {proposal} out")
        raise ModelError(message("{proposal} has nothing for {}; {}", listing(missing), advice))
    return [moves[key] for key in keys]
