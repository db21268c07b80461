"""A floor under the noise beside a Gaussian process. Data with no noise would take the factorisation past rounding."""

from __future__ import annotations

from functools import lru_cache

from thetahat.algebra.axes import GATHER
from thetahat.algebra.derivative import derivative
from thetahat.algebra.expr import ONE, SYMBOL, ZERO, Expr, ordered, sqrt, substitute, symbol
from thetahat.families.gaussian_process import GaussianProcess
from thetahat.model.structure import Structure

# This share of a process's variance is added to the noise's. With less, rounding hides the top of the likelihood.
_JITTER = 1e-9


def _is_added(effect: Expr, location: Expr) -> bool:
    """Whether the effect is a term of the location, and so has the units of the noise."""
    value = symbol("a process's value", location.axis)
    look_ups = {x: value for x in ordered([location]) if x.op is GATHER and x.args[0] is effect}
    return derivative(substitute([location], look_ups)[0], value) is ONE


@lru_cache(maxsize=64)
def with_jitter(log_likelihood: Expr, structure: Structure) -> Expr:
    processes = [x for x in structure.processes if isinstance(x.prior, GaussianProcess)]
    floored = {}
    for law in (each.law for each in structure.observations):
        noise, location = law.in_role("scale", ZERO), law.in_role("location", ZERO)
        scales = [x.prior.in_role("scale", ZERO) for x in processes if x.prior and _is_added(x.symbol, location)]
        if scales and noise.op is SYMBOL and not noise.axis:
            floored[noise] = sqrt(sum((_JITTER * x * x for x in scales), noise * noise))
    return substitute([log_likelihood], floored)[0] if floored else log_likelihood
