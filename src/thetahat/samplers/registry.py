"""The samplers that a user can choose by name."""

from collections.abc import Callable
from functools import partial

from thetahat.samplers import gibbs, independence, metropolis, nuts, rejection, smc
from thetahat.samplers.base import Chains, Plan
from thetahat.target.base import Posterior

SAMPLERS: dict[str, Callable[[Posterior, Plan], Chains]] = {
    "independence": independence.sample,
    "nuts": nuts.sample,
    "metropolis": metropolis.sample,
    "componentwise": partial(metropolis.sample, jointly=False),
    "gibbs": gibbs.sample,
    "smc": smc.sample,
    "rejection": rejection.sample,
}
MARGINAL = "marginal"  # This one takes a model with its effects integrated out, in place of a posterior.
TAKE_PROPOSALS = ("metropolis", "componentwise", "rejection")
