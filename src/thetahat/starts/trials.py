"""Random values for the parameters of some lines: from the data, the equations' units, the ranges and the priors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from thetahat.algebra.axes import length
from thetahat.algebra.evaluate import evaluate_all
from thetahat.algebra.expr import SYMBOL, Expr, data, leaves, ordered, substitute
from thetahat.arrays import Array
from thetahat.families import numeric
from thetahat.families.base import Law
from thetahat.kernel.base import of_series
from thetahat.model.bound import Model
from thetahat.model.structure import Structure
from thetahat.solvers.lattice import every_other, unit_points
from thetahat.starts import draws
from thetahat.starts.lines import Line

_ROUGH_TOLERANCE = 1e-5
_SHARES = np.linspace(0.005, 0.995, 100)


def quantiles(prior: Law, shares: Array) -> Array:
    """Return a prior's quantiles from a cache: every fit asks for the same ones, and some need a search."""
    return _quantiles(prior, shares.tobytes()).reshape(shares.shape)


@lru_cache(maxsize=1024)
def _quantiles(prior: Law, shares: bytes) -> Array:
    return numeric.quantile(prior, np.frombuffer(shares), {})


def from_prior(prior: Law, unit: Array) -> Array:
    return np.interp(unit, _SHARES, quantiles(prior, _SHARES))


def roughly(model: Model) -> Model:
    """Return the model with its equations solved only as well as it takes to find a basin."""
    if not model.dependence.times:
        return model
    from thetahat.dynamics.system import TOLERANCE

    return model.with_values({TOLERANCE: np.full((1, 1, 1), _ROUGH_TOLERANCE)})


@lru_cache(maxsize=1024)
def evolves(structure: Structure, expr: Expr) -> bool:
    """Whether the expression holds the state of an equation or a recursion."""
    return not structure.dependence.placeholders.keys().isdisjoint(ordered([expr]))


@lru_cache(maxsize=256)
def _draws(
    lines: tuple[Line, ...], sought: tuple[Expr, ...], solved: tuple[Expr, ...], dynamic: bool
) -> tuple[tuple[Expr, ...], dict[Expr, Expr]]:
    exprs = [line.expr for line in lines]
    held = {x: data(f"held {x}", x.axis) for x in leaves(exprs, SYMBOL) if x not in (*sought, *solved)}
    known = tuple(Line(expr, line.target) for expr, line in zip(substitute(exprs, held), lines, strict=True))
    return draws.drawn(known, sought, dynamic), held


@dataclass(frozen=True)
class Trials:
    """Draws one number for each `sought` parameter, which its levels share. Those `solved` for are not known yet.

    The model's values hold every other parameter of the lines.
    """

    model: Model
    lines: tuple[Line, ...]
    sought: tuple[Expr, ...]
    solved: tuple[Expr, ...] = ()

    @cached_property
    def is_dynamic(self) -> bool:
        return any(evolves(self.model.structure, line.expr) for line in self.lines)

    def draw(self, series: Array, count: int, turn: int, near: Array | None = None) -> Array:
        """Return shape (series, count, parameters). The draws may be confined to the data `near` some rows."""
        model, found = self.model, np.empty((len(series), count, len(self.sought)))
        values = model.values if len(series) == model.series else of_series(model.values, series)
        if self.is_dynamic:
            from thetahat.starts.dynamic_trials import dynamic_draws

            found[:] = dynamic_draws(model.structure, values, self.lines, self.sought, self.solved, count, turn)
            values = values | {draws.prepared(k): found[:, None, :, k].copy() for k in range(len(self.sought))}
        if model.dependence.times or not self.is_dynamic:
            exprs, held = _draws(self.lines, self.sought, self.solved, self.is_dynamic)
            axis = next((line.expr.axis for line in self.lines if line.expr.axis), "")
            rows = int(values[length(axis)].item()) if axis else 1
            random = draws.random_leaves(len(self.sought), rows, count, turn)
            random = random if near is None else draws.around_rows(random, len(self.sought), near, rows)
            for k, x in enumerate(evaluate_all(exprs, values | random | {x: values[s] for s, x in held.items()})):
                found[:, :, k] = x[:, 0]
        domains, unit = model.structure.domains(True), unit_points(count, len(self.sought), turn + 1)
        priors = {each.symbol: each.prior for each in model.structure.blocks if each.has_fixed_prior}
        for k, each in enumerate(self.sought):
            x, lower, upper = found[:, :, k], domains[each].lower, domains[each].upper
            if lower > -np.inf:
                inside = lower + (upper - lower) * unit[:, k] if upper < np.inf else lower + np.abs(x)
                x[:] = np.where((x > lower) & (x < upper), x, inside)
            if prior := priors.get(each):
                # A vague prior is a poor guide, so every other draw stays with the data.
                x[:, every_other(count)] = from_prior(prior, unit[every_other(count), k])
        return found

    def named(self, series: Array, count: int, turn: int) -> dict[Expr, Array]:
        found = self.draw(series, count, turn)
        return {each: found[:, :, [k] * self.model.width(each)] for k, each in enumerate(self.sought)}
