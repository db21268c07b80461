"""One method of estimation a file. Each turns a model into an `Estimate` for every series."""

from thetahat.errors import ModelError, unknown
from thetahat.estimators.methods.cdf_distance import CDF_DISTANCE
from thetahat.estimators.methods.least_squares import LEAST_SQUARES
from thetahat.estimators.methods.lmoments import LMOMENTS
from thetahat.estimators.methods.map import MAP
from thetahat.estimators.methods.mcmc import MCMC
from thetahat.estimators.methods.mle import MLE
from thetahat.estimators.methods.moments import MOMENTS
from thetahat.estimators.methods.reml import REML
from thetahat.estimators.methods.spacings import SPACINGS
from thetahat.estimators.strategies import Estimator

CORE = (MOMENTS, LEAST_SQUARES, MLE, MAP, MCMC)
ESTIMATORS = {estimator.name: estimator for estimator in (*CORE, REML, LMOMENTS, SPACINGS, CDF_DISTANCE)}


def find_estimator(name: str) -> Estimator:
    if not isinstance(name, str) or name not in ESTIMATORS:
        raise ModelError(unknown("method", name, ESTIMATORS))
    return ESTIMATORS[name]
