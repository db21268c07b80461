"""The interface that models use for a distribution (`Law`), and the way to declare one (`Family`)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, ClassVar, Literal, Self, overload

import numpy as np

from thetahat.algebra.expr import INFINITY, MINUS_INFINITY, ONE, ZERO, Expr, Operand, as_expr, equal
from thetahat.algebra.functions import floor, log1mexp
from thetahat.arrays import Array
from thetahat.families.sample import Sample

Evaluator = Callable[[Expr], Array]
# For some parameters, the ends of a range that moves with the parameters before them.
Ranges = dict[Expr, tuple[Expr, Expr]]


@dataclass(eq=False)
class Argument:
    """One argument of a family. On an instance of the family, the attribute is the expression that fills it.

    `role` says how it follows the data: a `location` shifts with them and a `scale` stretches with them (on the
    scale of `Family.link`), a `shape` has no units, and a `known` one is never estimated. `closed` says whether
    the finite ends of the range are legal values. `prior` is model text for a weak prior that suits it better than
    the general default. A scale follows the data's unit to the given `power`: -1 for a rate. One that
    `is_angle` gives the same distribution after a whole turn.
    """

    role: Literal["location", "scale", "shape", "known"]
    lower: float = -math.inf
    upper: float = math.inf
    closed: bool = False
    prior: str | None = None
    power: int = 1
    is_angle: bool = False
    name: str = ""

    @property
    def range(self) -> str:
        opening, closing = "(["[self.closed and self.lower > -math.inf], ")]"[self.closed and self.upper < math.inf]
        return f"{opening}{self.lower:g}, {self.upper:g}{closing}"

    def allows(self, value: Array) -> Array:
        inside = (value > self.lower) & (value < self.upper)
        return np.isfinite(value) & (value >= self.lower) & (value <= self.upper) if self.closed else inside

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, law: None, owner: type) -> Argument: ...
    @overload
    def __get__(self, law: Family, owner: type) -> Expr: ...
    def __get__(self, law: Family | None, owner: type) -> Argument | Expr:
        return self if law is None else law.filled[self.name]


@dataclass(frozen=True)
class Limit:
    """The family that this one turns into as an argument goes to `value`, perhaps taking other arguments along."""

    argument: str
    value: float
    family: str
    # Whether only a truncated form gets there.
    in_tail: bool = False
    advice: str = ""


@dataclass(frozen=True)
class Cell:
    """One element of a vector, in the rows where it is `seen`. `term` gives its log-probability if it is censored."""

    value: Expr
    seen: Expr = ONE
    term: Callable[[Law], Expr] | None = None


class Law:
    """A distribution whose arguments are expressions. Distributions made of the same parts are equal.

    The density and tails may assume legal arguments and an x within `support`. Outside, they must give NaN or minus
    infinity wherever an end of the support moves with an argument; `families.support` makes them total.
    """

    name: ClassVar[str]
    discrete: bool = False
    # The number of elements. A vector has no density or tails of its own, but `marginal` and `conditionals`.
    elements: int = 1
    # True when the likelihood of a plain sample is known to have one interior maximum, so no search is needed.
    unimodal: ClassVar[bool] = False
    # The work of one row's density, in rows of a usual family.
    cost: int = 1
    # True for a continuous distribution with a point mass at zero.
    atom_at_zero: bool = False
    # What a user who gives this distribution a response of zeros and ones has surely meant instead.
    for_yes_or_no: ClassVar[str] = ""
    # False for a density with no finite integral, which can only be a prior.
    proper: bool = True
    # Whether the lower and the upper end of the support can be observed.
    includes_ends: tuple[bool, bool] = (False, False)
    # True where a likelihood with no maximum gives its highest point found, as a boundary, and is not refused.
    keeps_highest: ClassVar[bool] = False
    has_mean: ClassVar[bool] = True
    # The log-density of any covariates that the distribution models besides, which each row's term includes.
    log_given: Expr = ZERO
    # 1 at any elements that do not use the arguments, which need not be legal there.
    exempt: Expr = ZERO

    def parts(self) -> tuple[Any, ...]:
        """Return the constructor's arguments: expressions, tuples of them, and any distributions that this wraps."""
        raise NotImplementedError

    def inner(self) -> list[Law]:
        return [part for part in self.parts() if isinstance(part, Law)]

    def slots(self) -> list[tuple[Argument, Expr]]:
        """Return every argument, however deeply wrapped, with the expression that fills it."""
        return []

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        """Return the same distribution, with `change` applied to every expression in it."""

        def changed(part: Any) -> Any:
            if isinstance(part, Expr):
                return change(part)
            return (
                tuple(map(changed, part))
                if isinstance(part, tuple)
                else part.mapped(change)
                if isinstance(part, Law)
                else part
            )

        return type(self)(*map(changed, self.parts()))

    def ranges(self) -> Ranges:
        """Return what keeps parameters legal together, as the shares of a simplex or a matrix of correlations."""
        return {x: ends for part in self.parts() if isinstance(part, Law) for x, ends in part.ranges().items()}

    def covering(self, least: Expr, most: Expr) -> Ranges:
        """Return ranges that keep values from `least` to `most` in the support, if no one parameter is an end."""
        return {}

    def marginal(self, place: int) -> Law:
        """Return the distribution of one element."""
        return self

    def conditionals(self, cells: Sequence[Cell]) -> list[Law]:
        """Return the distribution of each element given those before it, in this row and in any that it depends on."""
        return [self]

    def guess(self, sample: Sample) -> list[Array]:
        """Return a starting value of shape (series,) for each of `slots`."""
        return []

    def restart_guesses(self, sample: Sample) -> list[tuple[Any, ...]]:
        """Return other values for `slots`, which lead to maxima or limits that `guess` may miss."""
        return []

    def support(self) -> tuple[Expr, Expr]:
        return MINUS_INFINITY, INFINITY

    def constraint(self) -> Expr:
        """Return 1 where the arguments meet any condition that their separate ranges do not express, else 0."""
        own = (part.constraint() for part in self.parts() if isinstance(part, Law))
        return reduce(Expr.__and__, [each for each in own if each is not ONE] or [ONE])

    def contains(self, x: Expr) -> Expr:
        """Return 1 where x is in the support, else 0."""
        (lower, upper), (has_lower, has_upper) = self.support(), self.includes_ends
        within = (lower <= x if has_lower else lower < x) & (x <= upper if has_upper else x < upper)
        return within & equal(x, floor(x)) if self.discrete else within

    def in_role(self, role: str, default: Expr) -> Expr:
        """Return the first argument with that role, in the data's units."""
        return next((expr**argument.power for argument, expr in self.slots() if argument.role == role), default)

    def typical(self) -> Expr:
        """Return a point of the support where the density, the tails and their derivatives are all finite."""
        lower, upper = self.support()
        if self.discrete:
            return lower
        if lower is MINUS_INFINITY:
            return self.in_role("location", ZERO)
        return lower + self.in_role("scale", ONE) if upper is INFINITY else (lower + upper) / 2

    def log_density(self, x: Expr) -> Expr:
        raise NotImplementedError

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr | None:
        """Average `log_density` over the rows by sufficient statistics, which are `mean`s of functions of x alone."""
        return None

    def normalised(self, x: Expr) -> Expr | None:
        """Return the transform of x that is normal with the two arguments as its mean and sd, if there is one."""
        return None

    def log_cdf(self, x: Expr) -> Expr:
        """Return log P(X <= x). Declare this, `log_sf`, or both where the complement would lose a far tail."""
        return log1mexp(self.log_sf(x))

    def log_sf(self, x: Expr) -> Expr:
        """Return log P(X > x)."""
        return log1mexp(self.log_cdf(x))

    def log_never(self) -> Expr:
        """Return the log-probability of an infinite value, as for a unit that never fails. `log_sf` includes it."""
        return MINUS_INFINITY

    @property
    def has_tails(self) -> bool:
        declared = type(self).log_cdf is not Law.log_cdf or type(self).log_sf is not Law.log_sf
        return declared and all(law.has_tails for law in self.inner())

    def quantile(self, p: Expr) -> Expr | None:
        """Return the quantile at p, if it has a closed form. It needs no derivative."""
        return None

    def moments(self) -> tuple[Expr, ...]:
        """Return the mean, variance, skewness and excess kurtosis, at least one for each argument; NaN if infinite."""
        return ()

    def bulk(self) -> tuple[Expr, Expr] | None:
        """Return a range that holds nearly all the mass, if `moments` are only rough and there are no tails."""
        return None

    def lmoments(self) -> tuple[Expr, ...]:
        """Return the mean, L-scale and L-skewness, one for each argument, if quadrature would be slow or fail."""
        return ()

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array | None:
        """Draw by a faster way than inverting the distribution function, if there is one. `value` reads an argument."""
        return None

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.parts() == other.parts()

    def __hash__(self) -> int:
        return hash((type(self), self.parts()))


@lru_cache(maxsize=1024)
def expressions_in(law: Law) -> tuple[Expr, ...]:
    """Return every expression in a distribution: its arguments, and any bounds or density of its own."""
    found: list[Expr] = []

    def note(expr: Expr) -> Expr:
        found.append(expr)
        return expr

    law.mapped(note)
    return tuple(found)


class Family(Law):
    """Subclass this, with a `name` and one `Argument` attribute per parameter, to declare a family."""

    arguments: ClassVar[tuple[Argument, ...]] = ()
    # Another way to give one argument: {"rate": ("scale", lambda rate: 1 / rate)}. Each map is its own inverse.
    alternatives: ClassVar[dict[str, tuple[str, Callable[[Any], Any]]]] = {}
    limits: ClassVar[tuple[Limit, ...]] = ()
    # Further limits of a truncated form, which it reaches as the bulk of the distribution leaves the bounds.
    tail_limits: ClassVar[tuple[Limit, ...]] = ()
    # The scale of the data on which the location and scale arguments act.
    link: ClassVar[Literal["identity", "log"]] = "identity"
    # True where a location can settle on any cluster of the data once the scale is fixed, or held by a prior.
    follows_clusters: ClassVar[bool] = False
    # The family that a formula regresses in place of this one, whose arguments are its mean and the rest.
    by_mean: ClassVar[str | None] = None
    # True when a smooth maximum reached from `start` is the highest for a plain sample, though a limit may not be.
    trusted_start: ClassVar[bool] = False
    # The same distribution in SciPy, as model text with named arguments, and in R: "gamma(a=shape, scale=scale)".
    in_scipy: ClassVar[str] = ""
    in_r: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        declared = tuple(value for value in vars(cls).values() if isinstance(value, Argument))
        cls.arguments = declared or cls.arguments

    def __init__(self, *values: Operand) -> None:
        self.filled = {argument.name: as_expr(value) for argument, value in zip(self.arguments, values, strict=True)}

    def parts(self) -> tuple[Expr, ...]:
        return tuple(self.filled.values())

    def slots(self) -> list[tuple[Argument, Expr]]:
        return list(zip(self.arguments, self.filled.values(), strict=True))

    def guess(self, sample: Sample) -> list[Array]:
        return [np.full(sample.n.shape, value) for value in self.start(sample)]

    def restart_guesses(self, sample: Sample) -> list[tuple[Any, ...]]:
        return self.rival_starts(sample)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        """Return starting values for the arguments that follow the sample's units and keep it inside the support."""
        raise NotImplementedError

    def has_steep_end(self) -> Expr:
        """Return whether the density meets an end that the arguments move with an infinite slope."""
        return ZERO

    @staticmethod
    def rival_starts(sample: Sample) -> list[tuple[Any, ...]]:
        """Return further starts, for maxima or limits that `start` may not lead to."""
        return []

    @staticmethod
    def from_moments(sample: Sample) -> tuple[Any, ...] | None:
        """Return arguments that match the sample's moments, or come near with finite moments, if `start` may not."""
        return None

    @staticmethod
    def from_lmoments(sample: Sample) -> tuple[Any, ...] | None:
        """Return the arguments whose `lmoments` are the sample's, if a formula gives them."""
        return None
