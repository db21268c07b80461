"""The No-U-Turn sampler, compiled once for all models."""

from thetahat.samplers.nuts.sampler import sample, segments

__all__ = ["sample", "segments"]
