"""Sample the few parameters with the effects integrated out, and the effects given those.

Where Laplace's approximation is exact, any sampler serves for the parameters and the effects are drawn directly.
Otherwise it only proposes, and Metropolis's rule on the true joint density corrects it.
"""

from thetahat.samplers.marginal.sampler import sample, with_effects

__all__ = ["sample", "with_effects"]
