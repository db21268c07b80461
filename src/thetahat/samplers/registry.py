"""The samplers that a user can choose by name."""

from collections.abc import Callable

from thetahat.samplers import gibbs, independence, metropolis, nuts, rejection, smc
from thetahat.samplers.base import Chains, Plan
from thetahat.target.base import Posterior

SAMPLERS: dict[str, Callable[[Posterior, Plan], Chains]] = {
    "independence": independence.sample,
    "nuts": nuts.sample,
    "metropolis": metropolis.sample,
    "componentwise": metropolis.sample_componentwise,
    "gibbs": gibbs.sample,
    "smc": smc.sample,
    "rejection": rejection.sample,
}
