"""For an optimum that is not smooth: a search without derivatives, and the Hessian over a whole standard error."""

from __future__ import annotations

import numpy as np

from thetahat.arrays import Array
from thetahat.optimize.hessians import measure
from thetahat.target.base import Target

_ROUNDS = 40  # Each changes an axis by a factor of 2 to 10, so these correct a spread that is off by 1e12.
_FAR = 12.5  # The fall along an axis five standard errors long.


def broad_factor(target: Target, point: Array) -> tuple[Array, bool]:
    """Return axes one standard error long, from secants that span them, and whether they could be measured in full."""
    factor = np.diag(target.proposer.spread[0])
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            values, _, hessian = measure(target.kernel, point[None], factor[None], 1.0)
            outside = ~np.isfinite(values[0, 1:].reshape(2, -1)).all(0)
            if outside.any() or not np.isfinite(np.square(hessian)).all():
                factor = factor * np.where(outside | (not outside.any()), 0.5, 1)
                continue
            # Secants far beyond the peak say nothing of its shape, and a rotation would spoil the other axes too.
            if (far := (values[0, 0] - values[0, 1:]).reshape(2, -1).mean(0) > _FAR).any():
                factor = factor * np.where(far, 0.2, 1)
                continue
            curvature, rotation = np.linalg.eigh(hessian[0])
            factor = factor @ rotation / np.sqrt(np.clip(curvature, 0.1, 100))
            if curvature[0] > 0.75 and curvature[-1] < 1.33:
                return factor, True
    return factor, False


def _is_local_maximum(target: Target, point: Array, value: float) -> bool:
    """Whether no short step gains, as when the start was a closed form. Only a plane has so few directions to try."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    steps = 1e-4 * target.proposer.spread[0] * np.column_stack([np.cos(angles), np.sin(angles)])[:, : len(point)]
    return bool(target.log_density((point + steps)[None]).max() < value + 1e-10)


def polish(target: Target, point: Array) -> tuple[Array, float]:
    """Maximise by Nelder and Mead's (1965) method, with a fresh simplex until it gains nothing."""
    size, start = len(point), target.proposer.starts[0, 0]
    value, at_start = target.log_density(np.array([[point, start]]))[0].tolist()
    # An optimiser wanders along a level top, of which a start in closed form is the conventional point.
    if unmoved := at_start >= value - 1e-10:
        point, value = start, at_start
    factor, measured = broad_factor(target, point)
    factor = factor if measured else np.diag(target.proposer.spread[0])
    if measured and size <= 2 and unmoved and _is_local_maximum(target, point, value):
        return point, value
    from scipy.optimize import minimize

    def loss(shift: Array, origin: Array) -> float:
        return -float(target.log_density((origin + factor @ shift)[None, None])[0, 0])

    options: dict[str, object] = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 500 * size, "adaptive": size > 3}
    for attempt in range(10):
        options["initial_simplex"] = np.concatenate([np.zeros((1, size)), (-0.5) ** (attempt % 4) * np.eye(size)])
        with np.errstate(all="ignore"):
            found = minimize(loss, np.zeros(size), (point,), "Nelder-Mead", options=options)
        gain, point, value = -float(found.fun) - value, point + factor @ found.x, -float(found.fun)
        # In few dimensions a simplex that cannot settle is crawling up a spike, and would for ever.
        if attempt and (not gain > 1e-9 or (size <= 4 and attempt > 1 and not found.success)):
            break
    return point, value
