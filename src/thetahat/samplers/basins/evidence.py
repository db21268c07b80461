"""The mass of a region, by bridge sampling between its draws and a normal distribution (Meng and Wong 1996)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from thetahat.arrays import Array
from thetahat.diagnostics import diagnose
from thetahat.samplers.basins.cloud import Cloud
from thetahat.samplers.importance import log_mean_exp
from thetahat.samplers.nuts.metric import Metric
from thetahat.target.base import Posterior
from thetahat.threads import serial_blas

DOUBTFUL = 0.5  # A larger error in the log of a mass rests on a few draws, and may itself be far too low.
_BATCHES = 4  # A normal draw costs far less than one from a chain, so there are this many for each.


class Evidence(NamedTuple):
    """The log of a mass, but for a constant; its standard error; and a bound above it that needs no overlap."""

    value: float
    error: float
    bound: float


def _log_volume(metric: Metric) -> float:
    return float(np.log(metric.scale).sum() + np.log(metric.stretches).sum())


@dataclass(frozen=True)
class Normal:
    """A normal approximation to a cloud, in the coordinates that suit it. `mass` is the log of its own."""

    form: Posterior
    centre: Array
    metric: Metric
    mass: float

    @classmethod
    def fitted(cls, cloud: Cloud) -> Normal:
        """Fit the draws with their gradients, which takes far fewer of them than their covariance would."""
        form = cloud.form
        points = form.coordinates.unconstrained(cloud.parameters[None])[0]
        values, gradients = (x[0] for x in form.kernel.value_and_gradient(points[None]))
        inside = np.isfinite(values + gradients.sum(1))
        points, values, gradients = points[inside], values[inside], gradients[inside]
        if len(points) < 8:
            return cls(form, cloud.centre, Metric.diagonal(cloud.sd), -np.inf)
        moves, metric = points - points.mean(0), Metric.diagonal(points.std(0) + 1e-300)
        with serial_blas():
            metric = metric.refitted(moves, gradients - gradients.mean(0), 2.0, 1e12, True)
        return cls(form, points.mean(0), metric, float(values.mean() + _log_volume(metric) + points.shape[1] / 2))

    def _stretched(self, rows: Array, stretches: Array) -> Array:
        return np.asarray(rows + (rows @ self.metric.directions.T * (stretches - 1)) @ self.metric.directions)

    def _log_ratios(self, points: Array) -> Array:
        standard = self._stretched((points - self.centre) / self.metric.scale, 1 / self.metric.stretches)
        return np.asarray(
            self.form.log_density(points[None])[0] + np.square(standard).sum(1) / 2 + _log_volume(self.metric)
        )

    @np.errstate(all="ignore")
    def evidence(self, draws: Array, holds: Callable[[Array], Array], rng: np.random.Generator) -> Evidence:
        """Weigh the region that `holds` some parameters, from chains of its draws on the natural scale."""
        coordinates, flat, theirs = self.form.coordinates, draws.reshape(-1, draws.shape[2]), []
        with serial_blas():
            ours = self._log_ratios(coordinates.unconstrained(flat[None])[0])
            for _ in range(_BATCHES):
                noise = self._stretched(rng.standard_normal(flat.shape), self.metric.stretches)
                points = self.centre + self.metric.scale * noise
                inside = holds(coordinates.natural(points[None])[0])
                theirs.append(np.where(inside, self._log_ratios(points), -np.inf))
        ours = np.where(np.isfinite(ours), ours, np.median(ours[np.isfinite(ours)]))
        return _bridge(ours.reshape(draws.shape[:2]), np.concatenate(theirs))


def rough_mass(cloud: Cloud, rng: np.random.Generator) -> tuple[float, float]:
    """Return ends between which the log of a basin's mass lies, from its cloud alone."""
    normal = Normal.fitted(cloud)
    if normal.mass == -np.inf:
        return -np.inf, -np.inf
    found = normal.evidence(cloud.parameters[None], lambda x: np.ones(len(x), bool), rng)
    if found.error < DOUBTFUL:
        return found.value - 3 * found.error, found.value + 3 * found.error
    # A normal that fits so ill is mostly too wide, so its own mass is no floor.
    return -np.inf, normal.mass + 3 + 0.05 * cloud.target.dimension


def _bridge(ours: Array, theirs: Array) -> Evidence:
    """Solve for the mass from log(p/q) at draws of each. The error is Frühwirth-Schnatter's (2004)."""
    balance, value = np.log(theirs.size / np.fmax(diagnose(ours).ess_bulk, 1)), float(np.median(ours))
    for _ in range(200):
        ahead, behind = -np.logaddexp(0, value + balance - theirs), -np.logaddexp(0, ours - value - balance)
        step = log_mean_exp(ahead) - log_mean_exp(behind.ravel()) + balance
        value += float(step)
        if not abs(step) > 1e-4:
            break
    ahead, back = expit(theirs - value - balance), diagnose(expit(value + balance - ours))
    error = np.hypot(ahead.std() / ahead.mean() / np.sqrt(ahead.size), back.mcse_mean / back.mean)
    return Evidence(value, float(np.fmin(error, np.inf)), float(ours.mean()))
