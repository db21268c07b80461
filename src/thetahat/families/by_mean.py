"""Families restated so that one argument is the mean, which is the one that a regression moves."""

from typing import Any

from thetahat.families.base import Argument, Law
from thetahat.families.bounded import Beta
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
