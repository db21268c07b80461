"""What a plot is about: a solution, and the true values if they are known."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.algebra.expr import Expr, where
from thetahat.arrays import Array
from thetahat.errors import ModelError, unknown
from thetahat.inference.questions.fitted import arguments_of, direction_of
from thetahat.inference.solution import Solution
from thetahat.model.bound import COUNTS, Model
from thetahat.model.observation import Observation

Names = Iterable[str] | None


@dataclass(frozen=True, eq=False)
class Subject:
    """A solution to plot. `truth` has the true value of each of its names, or NaN."""

    solution: Solution
    truth: Array

    @classmethod
    def of(cls, solution: Solution, truth: Mapping[str, float] | None = None) -> Subject:
        given, derived = dict(truth or {}), solution.names[len(solution.model.names) :]
        point = solution.model.vector({name: x for name, x in given.items() if name not in derived}, "truth")
        implied = solution.reported(point[None, None])[0, 0, len(point) :]
        return cls(solution, np.append(point, [given.get(name, x) for name, x in zip(derived, implied, strict=True)]))

    @property
    def model(self) -> Model:
        return self.solution.model

    @property
    def true_point(self) -> Array:
        """The true parameters, shaped like `Solution.point`, with NaN for those that are unknown."""
        return self.truth[None, None, : len(self.model.names)]

    @property
    def has_truth(self) -> bool:
        return bool(np.isfinite(self.true_point).all())

    @cached_property
    def is_sample(self) -> bool:
        """Whether all rows come from one population, even if a column truncates them."""
        lines = self.model.spec.observations
        return len(lines) == 1 and not any(
            x.axis for x in (*arguments_of(lines[0].population), *lines[0].response.past)
        )

    @cached_property
    def weights(self) -> Array:
        """How often each row occurred."""
        return self.model.values[COUNTS][0, 0] if self.model.counts else np.ones(self.model.rows)

    @cached_property
    def effects(self) -> dict[str, list[int]]:
        """The positions of each set of group effects among the names."""
        latent = [each for each in self.model.spec.parameters if each.latent]
        return {each.name: list(range(len(self.model.names))[self.model.slices[each.symbol]]) for each in latent}

    @cached_property
    def main(self) -> list[int]:
        """The positions of all names but the group effects and what is derived for each group."""
        names, count = self.solution.names, len(self.model.names)
        hidden = {place for places in self.effects.values() for place in places}
        shown = [i for i, name in enumerate(names) if i not in hidden and (i < count or not name.endswith("]"))]
        return shown or list(range(len(names)))

    def choose(self, wanted: Names, most: int) -> tuple[list[int], str]:
        """The positions of the names to plot, and a caption if some are left out. `u` stands for every `u[level]`."""
        names = self.solution.names
        if wanted is None:
            places = self.main
        else:
            places = []
            for name in wanted:
                found = [i for i, each in enumerate(names) if each == name or each.startswith(f"{name}[")]
                if not found:
                    raise ModelError(unknown("parameter", name, names))
                places += found
        if not places:
            raise ModelError("parameters is empty; name at least one")
        cut = f"The first {most} of {len(places):,} parameters."
        return places[:most], cut if len(places) > most else ""


def _sources(end: Expr) -> list[Expr]:
    """Return what the end of an interval takes its numbers from, apart from constants and conditions."""
    return [x for each in end.args[1:] for x in _sources(each)] if end.op is where else [end] * bool(end.axis)


def name_of(model: Model, observation: Observation) -> str:
    """What the values of a response are called, in the units in which they are plotted."""
    response = observation.response
    if response.column and not response.gaps and response.to_column(response.value) is not None:
        return response.column
    sources = [*_sources(response.lower), *_sources(response.upper)]
    if response.censored and sources and (direction_of(model, observation) or not any(each.args for each in sources)):
        return " to ".join(dict.fromkeys(name for each in sources for name in model.spec.columns_in([each])))
    return response.text
