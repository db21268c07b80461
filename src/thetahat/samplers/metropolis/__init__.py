"""Metropolis-Hastings, with all parameters at once or one at a time. Numba is imported when it first runs."""

from thetahat.samplers.metropolis.sampler import sample

__all__ = ["sample"]
