"""One method of estimation a file. Each turns a model into an `Estimate` for every series."""

from thetahat.errors import ModelError, unknown
from thetahat.estimators.cdf_distance import CDF_DISTANCE
from thetahat.estimators.least_squares import LEAST_SQUARES
from thetahat.estimators.lmoments import LMOMENTS
from thetahat.estimators.map import MAP
from thetahat.estimators.mcmc import MCMC
from thetahat.estimators.mle import MLE
from thetahat.estimators.moments import MOMENTS
from thetahat.estimators.spacings import SPACINGS
from thetahat.estimators.strategies import Estimator

CORE = (MOMENTS, LEAST_SQUARES, MLE, MAP, MCMC)
ESTIMATORS = {estimator.name: estimator for estimator in (*CORE, LMOMENTS, SPACINGS, CDF_DISTANCE)}


def find_estimator(name: str) -> Estimator:
    if not isinstance(name, str) or name not in ESTIMATORS:
        raise ModelError(unknown("method", name, ESTIMATORS))
    return ESTIMATORS[name]
