"""Metropolis-Hastings from a fitted t mixture, with every proposal drawn and evaluated in batches.

If the target p is nowhere more than M times the proposal q, the chain forgets its start at the rate 1 - 1/M
(Mengersen and Tweedie 1996). So the sampler watches the largest p/q at every point that it evaluates, wide pilots
included, and thins in proportion to M. If that takes too many, it says so: R-hat and ESS alone pass
chains that never saw a tail.
"""

from thetahat.samplers.independence.sampler import sample, sample_batch

__all__ = ["sample", "sample_batch"]
