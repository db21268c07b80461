"""Families restated so that one argument is the mean, which is the one that a regression moves."""

import math
from typing import Any

from thetahat.families.base import Argument, Law, Limit
from thetahat.families.bounded import Beta
from thetahat.families.discrete import BetaBinomial, SuccessCount
from thetahat.families.gamma import Gamma
from thetahat.families.sample import Sample
from thetahat.families.transformed import SpecialCase


class GammaByMean(SpecialCase):
    """The gamma distribution with this mean and shape, so with scale mean/shape; x > 0."""

    name = "gamma_mean"
    mean = Argument("scale", lower=0)
    shape = Argument("shape", lower=0)
    unimodal = True
    in_scipy = "gamma(a=shape, scale=mean/shape)"
    in_r = "dgamma(shape, scale=mean/shape)"

    @property
    def base(self) -> Law:
        return Gamma(self.shape, self.mean / self.shape)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, Gamma.start(sample)[0]


class BetaByMean(SpecialCase):
    """The beta distribution with a = mean·precision and b = (1 - mean)·precision; 0 < x < 1."""

    name = "beta_mean"
    mean = Argument("shape", lower=0, upper=1)
    precision = Argument("shape", lower=0)
    unimodal = True
    in_scipy = "beta(a=mean*precision, b=(1 - mean)*precision)"
    in_r = "dbeta(shape1=mean*precision, shape2=(1 - mean)*precision)"

    @property
    def base(self) -> Law:
        return Beta(self.mean * self.precision, (1 - self.mean) * self.precision)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        return sample.mean, sum(Beta.start(sample))


class BetaBinomialByMean(SpecialCase, SuccessCount):
    """The beta-binomial whose trials succeed with mean chance p, so with a = p·precision and b = (1 - p)·precision."""

    name = "beta_binomial_mean"
    n = Argument("known", lower=0, closed=True)
    p = Argument("shape", lower=0, upper=1)
    precision = Argument("shape", lower=0)
    unimodal = False
    limits = (Limit("precision", math.inf, "binomial"),)
    in_scipy = "betabinom(n=n, a=p*precision, b=(1 - p)*precision)"
    in_r = "VGAM::dbetabinom(size=n, prob=p, rho=1/(1 + precision))"

    @property
    def base(self) -> Law:
        return BetaBinomial(self.n, self.p * self.precision, (1 - self.p) * self.precision)

    @staticmethod
    def start(sample: Sample) -> tuple[Any, ...]:
        n, a, b = BetaBinomial.start(sample)
        return n, a / (a + b), a + b
