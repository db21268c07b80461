"""What a fit says of each smooth: its effective degrees of freedom, its curve with a band, and a test of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.algebra.derivative import gradient
from thetahat.algebra.evaluate import evaluate
from thetahat.algebra.expr import SYMBOL, leaves
from thetahat.arrays import Array
from thetahat.inference.intervals.uncertainty import limiting_covariance
from thetahat.inference.questions.expressions import coefficients
from thetahat.inference.solution import Solution
from thetahat.model.formulas.smooths import Basis, Smooth, smooths_in
from thetahat.model.likelihood.assembly import log_likelihood

_CELLS = 2**26  # The draws times the rows whose scores give a posterior's degrees of freedom: about a second's work.
_BLOCK = 2**20


def _given_variances(solution: Solution, places: Array) -> Array:
    """Return the covariance of some coefficients and effects, were the scales and shapes known."""
    model, whole = solution.model, limiting_covariance(solution)
    others = model.places_of(each.symbol for each in model.spec.parameters if not each.latent)
    others = others[~coefficients(model)[others] & (whole.diagonal()[others] > 0)]
    errors = np.sqrt(whole.diagonal()[others])[:, None]
    across, among = whole[others[:, None], places] / errors, whole[others[:, None], others] / errors / errors.T
    return np.asarray(whole[places[:, None], places] - across.T @ np.linalg.lstsq(among, across)[0])


@dataclass(frozen=True)
class FittedSmooth:
    """One smooth of a solution."""

    solution: Solution
    smooth: Smooth

    @property
    def basis(self) -> Basis:
        found: Basis = self.solution.model.memory.state[self.smooth]
        return found

    @property
    def places(self) -> Array:
        return self.solution.model.places_of([self.smooth.effect])

    def _left_to_prior(self) -> Array:
        """Return the share of each of some independent functions that the penalty decides, and not the data."""
        solution = self.solution
        sd = solution.model.evaluate([self.smooth.sd], solution.point)[0].item()
        if not sd > 0 or any(solution.estimate.limits.get(x) == 0 for x in self._scales):
            return np.ones(len(self.places))
        matrix = _given_variances(solution, self.places) / sd**2
        return np.linalg.eigvalsh(matrix).clip(0, 1) if np.isfinite(matrix).all() else np.full(len(matrix), np.nan)

    @property
    def _scales(self) -> list[str]:
        return list(map(self.solution.model.spec.name_of, leaves([self.smooth.sd], SYMBOL)))

    def _of_posterior(self) -> float:
        """Return the trace of the covariance times the information, by Stein's identity: from the draws' scores."""
        model, draws = self.solution.model, self.solution.draws
        assert draws is not None
        likelihood = log_likelihood(model)
        (slope,), step = gradient(likelihood.expr, (self.smooth.effect,)), max(_BLOCK // likelihood.cost, 1)
        draws = draws[:, :: max(min(draws.shape[1] * likelihood.cost // _CELLS, draws.shape[1] // 400), 1)]
        some = (model.at(draws[:, i : i + step]) for i in range(0, draws.shape[1], step))
        scores = np.concatenate([evaluate(slope, likelihood.values | each)[0] for each in some])
        own = draws[0][:, self.places]
        return float(np.clip(-np.vecdot(own - own.mean(0), scores).mean(), 0, len(self.places)))

    @property
    def curved_edf(self) -> float:
        memo, key = self.solution.memo, ("edf", self.smooth)
        if key not in memo:
            memo[key] = (1 - self._left_to_prior()).sum() if self.solution.draws is None else self._of_posterior()
        return float(memo[key])

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, of which the straight line has one."""
        return self.curved_edf + (self.smooth.slope.op is SYMBOL)

    def test(self) -> tuple[float, Array]:
        """Return the degrees of freedom of Wood's (2013) test that the smooth is zero, and its two statistics.

        They differ in the arbitrary sign of one eigenvector. Each has the mean and the variance of a chi-square.
        """
        model, smooth, sizes, places = self.solution.model, self.smooth, self.basis.spline.strengths, self.places
        rank = float((1 - self._left_to_prior() ** 2).sum())
        if smooth.slope.op is SYMBOL:
            counts = model.values[model.counts][0, 0] if model.counts else None
            sizes = np.append(np.average(model.column(smooth.line)[0] ** 2, weights=counts), sizes)
            places, rank = np.append(model.places_of([smooth.slope]), places), rank + 1
        # The columns are orthogonal, so these weights turn the coefficients into the curve at the rows.
        sizes, rank = np.sqrt(sizes), max(rank, 1)
        variances, axes = np.linalg.eigh(_given_variances(self.solution, places) * sizes * sizes[:, None])
        z = (self.solution.estimate.point[places] * sizes) @ axes / np.sqrt(np.where(variances > 0, variances, np.inf))
        z, (whole, part) = np.append(z[::-1], 0), (int(rank), rank % 1)
        cross = np.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole]
        return rank, z[:whole] @ z[:whole] + part * z[whole] ** 2 + np.array([cross, -cross])

    def along(self, x: Array, level: float) -> tuple[Array, Array, Array]:
        """Return the curve at some ascending values, and the ends of its pointwise band."""
        solution, smooth = self.solution, self.smooth
        columns, places = self.basis.spline.at(x), self.places
        offset = (x - self.basis.centre) * solution.model.evaluate([smooth.slope], solution.point)[0].item()
        if smooth.slope.op is SYMBOL:
            columns, offset = np.vstack([x - self.basis.centre, columns]), 0 * x
            places = np.append(solution.model.places_of([smooth.slope]), places)
        curve, tail = solution.estimate.point[places] @ columns + offset, (1 - level) / 2
        if solution.draws is not None:
            return curve, *np.quantile(solution.draws[0][:, places] @ columns + offset, [tail, 1 - tail], axis=0)
        variances = (columns * (limiting_covariance(solution)[places[:, None], places] @ columns)).sum(0)
        reach = -special.ndtri(tail) * np.sqrt(variances.clip(0))
        return curve, curve - reach, curve + reach


def smooths_of(solution: Solution) -> list[FittedSmooth]:
    return [FittedSmooth(solution, each) for each in smooths_in(solution.model.spec.inputs)]
