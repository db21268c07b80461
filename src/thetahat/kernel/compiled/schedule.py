"""Order the nodes of an expression into as few loops as their dependencies allow."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from thetahat.algebra.expr import Expr, ordered
from thetahat.kernel.compiled.axis_ops import AXIS_OPS, Pass, Producer, Reduction


@dataclass
class Loop:
    """One sweep along an axis: it computes `steps` in registers, feeds `reductions`, and keeps `stored` for later."""

    axis: str
    steps: list[Expr] = field(default_factory=list)
    reductions: list[Expr] = field(default_factory=list)
    stored: list[Expr] = field(default_factory=list)


def varying_steps(outputs: tuple[Expr, ...]) -> list[Expr]:
    return [expr for expr in ordered(outputs, stop=lambda expr: not expr.varying) if expr.varying and expr.args]


def _in_loop(expr: Expr) -> bool:
    """Whether a loop along its own axis computes it."""
    return bool(expr.varying and expr.args and expr.axis) and not isinstance(AXIS_OPS.get(expr.op), Pass | Reduction)


def _fill(loop: Loop, homes: dict[Expr, Loop]) -> None:
    """Give a loop all that its results need, and have earlier loops store what they have already computed."""
    wanted = [*loop.stored, *(reduction.args[0] for reduction in loop.reductions)]
    needed = ordered(wanted, stop=lambda expr: expr in homes or not _in_loop(expr) or expr.op in AXIS_OPS)
    for expr in filter(_in_loop, needed):
        home = homes.setdefault(expr, loop)
        if home is loop:
            loop.steps.append(expr)
        elif expr not in home.stored:
            home.stored.append(expr)


def schedule(outputs: tuple[Expr, ...]) -> list[Expr | Loop]:
    """Scalar nodes, passes and loops, in the order in which to run them.

    Work goes in stages: first a stage's scalars and passes, then its loops, whose results belong to the next stage.
    """
    stage: dict[Expr, int] = defaultdict(int)
    singles: dict[int, list[Expr]] = defaultdict(list)
    loops: dict[int, dict[str, Loop]] = defaultdict(dict)

    def loop_over(expr: Expr, axis: str = "") -> Loop:
        return loops[stage[expr]].setdefault(axis or expr.axis, Loop(axis or expr.axis))

    def complete(expr: Expr) -> int:
        """Have all of `expr` in memory, and say from which stage."""
        if _in_loop(expr) and expr not in loop_over(expr).stored:
            loop_over(expr).stored.append(expr)
        return stage[expr] + _in_loop(expr)

    for expr in varying_steps(outputs):
        kind = AXIS_OPS.get(expr.op)
        if isinstance(kind, Reduction):
            loop_over(expr.args[0], expr.args[0].axis or expr.args[1].axis).reductions.append(expr)
            stage[expr] = stage[expr.args[0]] + 1
            continue
        stage[expr] = max(complete(arg) if isinstance(kind, Pass | Producer) else stage[arg] for arg in expr.args)
        if not _in_loop(expr):
            singles[stage[expr]].append(expr)
    last = max(map(complete, outputs))

    plan: list[Expr | Loop] = []
    homes: dict[Expr, Loop] = {}
    for number in range(last + 1):
        for loop in loops[number].values():
            _fill(loop, homes)
        plan += [*singles[number], *loops[number].values()]
    return plan
