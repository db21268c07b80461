"""The law of one step of each hidden state that follows a stochastic equation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain

from thetahat.algebra.derivative import derivative
from thetahat.algebra.events import event
from thetahat.algebra.expr import SYMBOL, ZERO, Expr, leaves, substitute, where
from thetahat.dynamics.diffusion import Diffusion, ShortSpan, transition
from thetahat.dynamics.linear import linear_steps
from thetahat.dynamics.recursion import has_neighbour
from thetahat.dynamics.short_span import LEVEL
from thetahat.errors import ModelError, listing
from thetahat.families.base import Law
from thetahat.model.dynamic.stochastic import noise_factor, terms_of
from thetahat.model.latent.timeline import Timeline
from thetahat.model.reading.scope import Scope
from thetahat.model.structure.dependence import Coupled
from thetahat.model.syntax.tree import Node, quote

_MOST_COUPLED = 6  # The expressions grow with the cube of their number.


class HiddenEquations:
    """Those along one timeline. `per_level` takes an expression there from the rows, and `earlier` one level back."""

    def __init__(
        self,
        rights: Mapping[str, Node],
        timeline: Timeline,
        scope: Scope,
        per_level: Callable[[Expr], Expr],
        earlier: Callable[[Expr], Expr],
    ) -> None:
        self._states, self._earlier, self._time = {x: scope.symbols[x] for x in rights}, earlier, timeline.time
        self._drifts, self._noises = dict[str, Expr](), dict[str, dict[str, Expr]]()
        for name, right in rights.items():
            drift, noises = terms_of(name, [scope.states[x] for x in rights], right, timeline.time, scope)
            self._drifts[name], self._noises[name] = per_level(drift), {key: per_level(x) for key, x in noises.items()}
        self.coupled: list[Coupled] = []
        self._times = times = timeline.times_leaf
        self._span = where(has_neighbour(1, timeline.axis), times - earlier(times), 1)

    @property
    def positive(self) -> list[Expr]:
        """The factor of each noise, where that first stands."""
        firsts = {key: x for noises in reversed(self._noises.values()) for key, x in noises.items()}
        return [x for each in firsts.values() for x in noise_factor(each) if not x.axis]

    def _systems(self) -> list[list[str]]:
        """Return the sets of equations that share no state and no noise with the rest."""
        found: list[set[object]] = []
        for name, state in self._states.items():
            used = leaves([self._drifts[name], *self._noises[name].values()], SYMBOL)
            own: set[object] = {state, *self._noises[name], *(x for x in self._states.values() if x in used)}
            found = [*(x for x in found if not x & own), own.union(*(x for x in found if x & own))]
        return [[name for name, state in self._states.items() if state in each] for each in found]

    def _alone(self, name: str) -> Law:
        state = self._states[name]
        parts = substitute([self._drifts[name], *self._noises[name].values()], {state: LEVEL})
        drift, diffusion, start = map(self._earlier, (*parts, state))
        law = transition(drift, diffusion, start, self._span)
        return ShortSpan(law.drift, law.diffusion, *law.given) if isinstance(law, Diffusion) else law

    def _together(self, names: list[str]) -> list[Law]:
        states, noises = [self._states[x] for x in names], dict.fromkeys(chain(*(self._noises[x] for x in names)))
        rates = [[derivative(self._drifts[name], x) for x in states] for name in names]
        loadings = [[self._noises[name].get(key, ZERO) for key in noises] or [ZERO] for name in names]
        if {*states} & {*leaves(chain(*rates, *loadings), SYMBOL)} or len(names) > _MOST_COUPLED:
            own, t = (quote(x) for x in (names[0], self._time))
            raise ModelError(
                f"the equations of {listing(map(repr, names))} are solved together, so they must be linear in those "
                f"states, with noise that does not depend on them, and at most {_MOST_COUPLED}. Write others in steps, "
                f"as in {own}[{t}] ~ normal(lag({own}[{t}]) + ..., sd)"
            )
        drifts = tuple(self._drifts[x] for x in names)
        self.coupled.append(Coupled(tuple(states), drifts, tuple(map(tuple, loadings)), self._times))
        inflow = substitute(drifts, dict.fromkeys(states, ZERO))
        slopes, (shift,), sizes, (starts,) = (
            event([*map(self._earlier, row)] for row in each) for each in (rates, [inflow], loadings, [states])
        )
        return [*linear_steps(slopes, shift, sizes, starts, states, self._span)]

    def steps(self) -> dict[str, Law]:
        found: dict[str, Law] = {}
        for names in self._systems():
            is_alone = len(names) == 1 == len(self._noises[names[0]])
            found |= zip(names, [self._alone(names[0])] if is_alone else self._together(names), strict=True)
        return {name: found[name] for name in self._states}
