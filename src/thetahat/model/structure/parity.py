"""The sets of parameters whose signs can change together and leave some expressions as they were.

Each node is odd in a set of unknowns, held as the bits of an integer. A sum needs terms of one parity, and most
functions need an even argument. These are linear equations modulo two, and their solutions are the sign changes.
"""

from __future__ import annotations

from collections.abc import Sequence

from thetahat.algebra.expr import ZERO, Expr, add, divide, multiply, negative, ordered, subtract, where
from thetahat.algebra.identity import EVEN, ODD


def _equations(exprs: Sequence[Expr], unknowns: Sequence[Expr]) -> set[int]:
    """Return the sets of unknowns in each of which an even number must change sign."""
    odd = {each: 1 << k for k, each in enumerate(unknowns)}
    equations: set[int] = set()
    for expr in ordered(exprs, stop=lambda expr: not expr.varying):
        if not expr.args or not expr.varying:
            odd.setdefault(expr, 0)
            continue
        args = [odd[arg] for arg in expr.args]
        if expr.op in (multiply, divide):
            odd[expr] = args[0] ^ args[1]
        elif expr.op in (add, subtract, where):
            terms = [odd[arg] for arg in expr.args[-2:] if arg is not ZERO]
            odd[expr] = terms[0]
            equations.update([terms[0] ^ terms[-1], *args[:-2]])
        elif expr.op is negative or expr.op in ODD:
            odd[expr] = args[0]
        else:
            odd[expr] = 0
            equations.update(() if expr.op in EVEN else args)
    return equations | {odd[expr] for expr in exprs}


def sign_changes(exprs: Sequence[Expr], unknowns: Sequence[Expr]) -> list[list[Expr]]:
    """Return a basis of the sets of unknowns whose signs change together, by Gauss-Jordan elimination."""
    rows: dict[int, int] = {}
    for row in _equations(exprs, unknowns):
        for pivot, other in rows.items():
            row ^= other * (row >> pivot & 1)
        if row:
            pivot = row.bit_length() - 1
            rows = {k: other ^ row * (other >> pivot & 1) for k, other in rows.items()} | {pivot: row}
    return [
        [each, *(unknowns[pivot] for pivot in sorted(rows) if rows[pivot] >> k & 1)]
        for k, each in enumerate(unknowns)
        if k not in rows
    ]
