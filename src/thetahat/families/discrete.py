"""Distributions of counts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import ONE, ZERO, Expr, Op, data, equal, exp, log, log1p, logistic, maximum, softplus, where
from thetahat.algebra.functions import floor, log1p_over, logit, xlogy
from thetahat.algebra.incomplete import beta_width, log_beta_lower, log_gamma_lower, log_gamma_upper
from thetahat.algebra.piecewise import slope_by_differences
from thetahat.algebra.special import lgamma, log_below_tangent, log_factorial, log_gamma_peak, log_rising_excess
from thetahat.arrays import Array
from thetahat.families.base import Argument, Evaluator, Family, Limit
from thetahat.families.sample import Sample
from thetahat.families.transformed import Positive


def _shortfall(x: Expr, rate: Expr) -> Expr:
    """Return the Poisson log-probability of x, less its saturated value at rate = x."""
    return where(equal(x, 0), -rate, x * log_below_tangent(rate / where(equal(x, 0), 1, x)))


def _log_saturated(x: Expr) -> Expr:
    return where(equal(x, 0), 0, log_gamma_peak(x) - log(x))


def _log_chance(successes: Expr, failures: Expr, p: Expr) -> Expr:
    return xlogy(successes, p) + where(equal(failures, 0), 0, failures * log1p(-p))


def _share(successes: Array, trials: Array) -> Array:
    """Return the share of successes, moved off 0 and 1 by half a trial."""
    return np.clip(successes, 0.5, np.maximum(trials - 0.5, 0.5)) / np.maximum(trials, 1)


class Count(Positive):
    """A family on 0, 1, 2 and so on."""

    discrete = True
    includes_ends = (True, False)
    unimodal = True


class Poisson(Count):
    """Probability rate^x·exp(-rate) / x!."""

    name = "poisson"
    rate = Argument("shape", lower=0, closed=True)
    in_scipy = "poisson(mu=rate)"
    in_r = "dpois(lambda=rate)"

    def log_density(self, x: Expr) -> Expr:
        if self.rate.op is exp:
            # Under a log link the plain formula saves a logarithm in every row.
            return x * log(self.rate) - self.rate - log_factorial(x)
        return _shortfall(x, self.rate) + _log_saturated(x)

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        return _shortfall(mean(x), self.rate) + mean(_shortfall(x, mean(x)) + _log_saturated(x))

    def log_cdf(self, x: Expr) -> Expr:
        return log_gamma_upper(x + 1, self.rate)

    def log_sf(self, x: Expr) -> Expr:
        return log_gamma_lower(x + 1, self.rate)

    def moments(self) -> tuple[Expr, ...]:
        return self.rate, self.rate

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.poisson(value(self.rate), size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return (np.where(sample.mean > 0, sample.mean, 0.5 / sample.n),)


class DiscreteUniform(Family):
    """Each whole number from `lower` to `upper` is equally likely."""

    name = "discrete_uniform"
    lower, upper = Argument("known"), Argument("known")
    discrete = True
    includes_ends = (True, True)
    in_scipy = "randint(low=lower, high=upper + 1)"
    in_r = "extraDistr::ddunif(min=lower, max=upper)"

    @property
    def _count(self) -> Expr:
        return self.upper - self.lower + 1

    def support(self) -> tuple[Expr, Expr]:
        return self.lower, self.upper

    def constraint(self) -> Expr:
        return equal(self.lower, floor(self.lower)) & equal(self.upper, floor(self.upper))

    def log_density(self, x: Expr) -> Expr:
        return -log(self._count)

    def log_cdf(self, x: Expr) -> Expr:
        return log((x - self.lower + 1) / self._count)

    def log_sf(self, x: Expr) -> Expr:
        return log((self.upper - x) / self._count)

    def moments(self) -> tuple[Expr, ...]:
        return (self.lower + self.upper) / 2, (self._count**2 - 1) / 12

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.min, sample.max


class Bernoulli(Count):
    """Probability p of a 1, and 1 - p of a 0."""

    name = "bernoulli"
    p = Argument("shape", lower=0, upper=1, closed=True)
    includes_ends = (True, True)
    in_scipy = "bernoulli(p=p)"
    in_r = "dbinom(size=1, prob=p)"

    def support(self) -> tuple[Expr, Expr]:
        return ZERO, ONE

    def log_density(self, x: Expr) -> Expr:
        if self.p.op is logistic:
            return -softplus((1 - 2 * x) * logit(self.p))
        return where(equal(x, 1), log(self.p), log1p(-self.p))

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        return _log_chance(mean(x), mean(1 - x), self.p)

    def log_cdf(self, x: Expr) -> Expr:
        return where(x < 1, log1p(-self.p), 0)

    def log_sf(self, x: Expr) -> Expr:
        return where(x < 1, log(self.p), -math.inf)

    def quantile(self, p: Expr) -> Expr:
        return p > 1 - self.p

    def moments(self) -> tuple[Expr, ...]:
        return self.p, self.p * (1 - self.p)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return (_share(sample.mean * sample.n, sample.n),)


class Geometric(Count):
    """Failures before the first success: probability p·(1 - p)^x."""

    name = "geometric"
    p = Argument("shape", lower=0, upper=1, closed=True)
    in_scipy = "geom(p=p, loc=-1)"
    in_r = "dgeom(prob=p)"

    def log_density(self, x: Expr) -> Expr:
        return _log_chance(ONE, x, self.p)

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr:
        return self.log_density(mean(x))

    def log_sf(self, x: Expr) -> Expr:
        return (x + 1) * log1p(-self.p)

    def moments(self) -> tuple[Expr, ...]:
        return (1 - self.p) / self.p, (1 - self.p) / self.p**2

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.geometric(value(self.p), size) - 1

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return (_share(sample.n, sample.n * (1 + sample.mean)),)


class NegativeBinomial(Count):
    """A Poisson whose rate is gamma with this mean and shape `size`. The variance is mean + mean²/size.

    Probability Γ(x + size) / (Γ(size)·x!)·p^size·(1 - p)^x, with p = size/(size + mean).
    """

    name = "negbinom"
    mean = Argument("shape", lower=0, closed=True)
    size = Argument("shape", lower=0)
    limits = (Limit("size", math.inf, "poisson"),)
    tail_limits = (Limit("size", 0, "the logarithmic series"),)
    in_scipy = "nbinom(n=size, p=size/(size + mean))"
    in_r = "dnbinom(size, mu=mean)"

    def log_density(self, x: Expr) -> Expr:
        inverse = 1 / self.size
        power = x * log(self.mean) if self.mean.op is exp else xlogy(x, self.mean)
        damping = (1 + x * inverse) * log1p_over(self.mean, inverse)
        return log_rising_excess(self.size, x) + power - damping - log_factorial(x)

    def log_cdf(self, x: Expr) -> Expr:
        return log_beta_lower(self.size, x + 1, log(self.size) - log(self.mean))

    def log_sf(self, x: Expr) -> Expr:
        return log_beta_lower(x + 1, self.size, log(self.mean) - log(self.size))

    def moments(self) -> tuple[Expr, ...]:
        return self.mean, self.mean + self.mean**2 / self.size

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.poisson(value(self.mean / self.size) * rng.standard_gamma(value(self.size), size))

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        (mean,) = Poisson.start(sample)
        return mean, mean**2 / np.maximum(sample.variance - mean, 0.02 * mean)


class SuccessCount(Count):
    """A count of successes in a known number of trials, which is its first argument."""

    includes_ends = (True, True)

    def support(self) -> tuple[Expr, Expr]:
        return ZERO, self.filled["n"]

    def constraint(self) -> Expr:
        return equal(self.filled["n"], floor(self.filled["n"]))


def _log_choose(n: Expr, x: Expr) -> Expr:
    return lgamma(n + 1) - log_factorial(x) - lgamma(n - x + 1)


class Binomial(SuccessCount):
    """Successes in n trials: probability C(n, x)·p^x·(1 - p)^(n-x)."""

    name = "binomial"
    n = Argument("known", lower=0, closed=True)
    p = Argument("shape", lower=0, upper=1, closed=True)
    in_scipy = "binom(n=n, p=p)"
    in_r = "dbinom(size=n, prob=p)"

    def _shortfalls(self, successes: Expr, failures: Expr) -> Expr:
        return _shortfall(successes, self.n * self.p) + _shortfall(failures, self.n * (1 - self.p))

    def log_density(self, x: Expr) -> Expr:
        if self.p.op is logistic:
            return x * logit(self.p) - self.n * softplus(logit(self.p)) + _log_choose(self.n, x)
        saturated = _log_saturated(x) + _log_saturated(self.n - x) - _log_saturated(self.n)
        return self._shortfalls(x, self.n - x) + saturated

    def mean_log_density(self, x: Expr, mean: Callable[[Expr], Expr]) -> Expr | None:
        if self.n.axis or self.n.varying:
            return None
        at_best = Binomial(self.n, mean(x) / maximum(self.n, 1)).log_density(x)
        return self._shortfalls(mean(x), mean(self.n - x)) + mean(at_best)

    def log_cdf(self, x: Expr) -> Expr:
        return log_beta_lower(self.n - x, x + 1, -logit(self.p))

    def log_sf(self, x: Expr) -> Expr:
        return log_beta_lower(x + 1, self.n - x, logit(self.p))

    def moments(self) -> tuple[Expr, ...]:
        return self.n * self.p, self.n * self.p * (1 - self.p)

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.binomial(value(self.n).astype(np.int64), value(self.p), size)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.max, _share(sample.mean * sample.n, sample.max * sample.n)


class BetaBinomial(SuccessCount):
    """A binomial whose p is beta(a, b): probability C(n, x)·B(x + a, n - x + b) / B(a, b)."""

    name = "beta_binomial"
    n = Argument("known", lower=0, closed=True)
    a = Argument("shape", lower=0)
    b = Argument("shape", lower=0)
    unimodal = False
    by_mean = "beta_binomial_mean"
    limits = (Limit("a", math.inf, "binomial"), Limit("b", math.inf, "binomial"))
    in_scipy = "betabinom(n=n, a=a, b=b)"
    in_r = "extraDistr::dbbinom(size=n, alpha=a, beta=b)"

    def log_density(self, x: Expr) -> Expr:
        excess = (
            log_rising_excess(self.a, x)
            + log_rising_excess(self.b, self.n - x)
            - log_rising_excess(self.a + self.b, self.n)
        )
        return excess - x * log1p(self.b / self.a) - (self.n - x) * log1p(self.a / self.b) + _log_choose(self.n, x)

    def log_cdf(self, x: Expr) -> Expr:
        return _log_beta_binomial_cdf(x, self.n, self.a, self.b)

    def log_sf(self, x: Expr) -> Expr:
        return _log_beta_binomial_cdf(self.n - x - 1, self.n, self.b, self.a)

    def moments(self) -> tuple[Expr, ...]:
        total = self.a + self.b
        return self.n * self.a / total, self.n * self.a * self.b * (total + self.n) / (total**2 * (total + 1))

    def random(self, rng: np.random.Generator, size: tuple[int, ...], value: Evaluator) -> Array:
        return rng.binomial(value(self.n).astype(np.int64), rng.beta(value(self.a), value(self.b), size))

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        n, p = Binomial.start(sample)
        inflation = sample.variance / np.maximum(n * p * (1 - p), 1e-9)
        total = 1 / np.clip((inflation - 1) / np.maximum(n - 1, 1), 0.1 / np.maximum(n, 1), 0.9) - 1
        return n, p * total, (1 - p) * total


def _sum_beta_binomial(x: Array, *arguments: Array) -> Array:
    count, *leaves = map(data, ("count", "n", "a", "b"))
    term = BetaBinomial(*leaves).log_density(count)
    values = {leaf: value[..., None] for leaf, value in zip(leaves, arguments, strict=True)}
    total = np.full(np.broadcast(x, *arguments).shape, -np.inf)
    # Add the probabilities a block of counts at a time, which bounds the memory.
    stop = int(np.max(x, initial=0, where=np.isfinite(x))) + 1
    block = min(max(100_000 // max(total.size, 1), 1), stop)
    for first in range(0, stop, block):
        counts = np.arange(first, first + block, dtype=float)
        terms = np.where(counts <= x[..., None], evaluate(term, {**values, count: counts}), -np.inf)
        total = np.logaddexp(total, np.logaddexp.reduce(terms, axis=-1))
    return total


def _beta_binomial_partials(y: Expr, x: Expr, n: Expr, a: Expr, b: Expr) -> tuple[Expr | None, ...]:
    by_a = slope_by_differences(y, 2, beta_width(a, 1 / (1 / b + 1 / n)))
    return None, None, by_a, slope_by_differences(y, 3, beta_width(b, 1 / (1 / a + 1 / n)))


_log_beta_binomial_cdf: Op = Op("log_beta_binomial_cdf", _sum_beta_binomial, _beta_binomial_partials)
