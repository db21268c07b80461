"""Check a sampler's draws for convergence, on the natural scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from thetahat.arrays import Array
from thetahat.diagnostics import Diagnosis, diagnose
from thetahat.samplers.base import Chains
from thetahat.samplers.improper import runaway
from thetahat.target.base import Posterior
from thetahat.threads import cores

_LEAST_ESS = 400  # Vehtari and others (2021), as is the limit of 1.01 on R-hat.
_BLOCK = 2**17  # Numbers converted at a time.


@dataclass(frozen=True)
class Run:
    """Checked `chains` on the natural scale. `route` says which samplers were tried, and why.

    `improper` says that the `trouble` is the posterior's own, so that no other sampler would help.
    """

    chains: Chains
    diagnosis: Diagnosis
    trouble: str | None
    route: tuple[str, ...] = ()
    improper: bool = False

    @property
    def draws(self) -> Array:
        return self.chains.points

    @property
    def warmup(self) -> Array:
        return self.chains.warmup

    @property
    def least_ess(self) -> float:
        return float(np.nan_to_num(np.minimum(self.diagnosis.ess_bulk, self.diagnosis.ess_tail)).min())

    def after(self, *steps: str) -> Run:
        return replace(self, route=(*steps, *self.route))


def _natural(target: Posterior, points: Array) -> Array:
    """Convert points to the natural scale: in place and in blocks if there are many, so they are never held twice."""

    def converted(some: Array) -> Array:
        natural = target.coordinates.natural(some)
        return target.relabel(natural) if target.relabel else natural

    if points.size <= _BLOCK:
        return converted(points.reshape(1, -1, target.dimension)).reshape(points.shape)
    step = max(1, _BLOCK // target.dimension)
    for chain in points:
        for first in range(0, len(chain), step):
            chain[first : first + step] = converted(chain[None, first : first + step])[0]
    return points


def _joined(earlier: Array, later: Array) -> Array:
    """Return every other earlier draw and then the later ones, in the memory of the earlier."""
    kept = earlier.shape[1] - later.shape[1]
    for chain, more in zip(earlier, later, strict=True):
        chain[:kept], chain[kept:] = chain[len(chain) - 2 * kept + 1 :: 2].copy(), more
    return earlier


def check_run(target: Posterior, chains: Chains, earlier: Run | None = None, threads: int | None = None) -> Run:
    """Diagnose chains, which may continue an `earlier` run at twice its thinning. It reuses the memory of both."""
    escape = runaway(target, chains.points) if target.improper else None
    draws, statistics = _natural(target, chains.points), chains.statistics
    if earlier is not None:
        draws = _joined(earlier.draws, draws)
        statistics = {name: _joined(earlier.chains.statistics[name], x) for name, x in statistics.items()}
    warmup = _natural(target, chains.warmup) if earlier is None else earlier.warmup
    diagnosis = diagnose(np.moveaxis(draws, 2, 0), threads=1 if draws.size <= _BLOCK else threads or cores())
    chains = replace(chains, points=draws, warmup=warmup, statistics=statistics)
    return judged(chains, diagnosis, target.names, escape)


def check_runs(target: Posterior, runs: list[Chains]) -> list[Run]:
    """Diagnose the chains of every series of a batch, together where that is quicker."""
    if len(runs) == 1 or target.improper:
        return [check_run(target.one_series(i), chains) for i, chains in enumerate(runs)]
    draws, warmup = (
        target.coordinates.natural(x.reshape(len(x), -1, target.dimension)).reshape(x.shape)
        for x in (np.array([chains.points for chains in runs]), np.array([chains.warmup for chains in runs]))
    )
    figures = vars(diagnose(np.moveaxis(draws, 3, 1))).values()
    return [
        judged(replace(chains, points=draws[i], warmup=warmup[i]), Diagnosis(*(x[i] for x in figures)), target.names)
        for i, chains in enumerate(runs)
    ]


def judged(chains: Chains, diagnosis: Diagnosis, names: tuple[str, ...], escape: str | None = None) -> Run:
    if chains.sampler == "marginal" and (known := diagnosis.sd == 0).any() and not known.all():
        # Effects are drawn afresh, so one that never moves is certain, as a state's given first value is.
        size = chains.points[..., 0].size
        exact = {"rhat": 1, "ess_bulk": size, "ess_tail": size, "mcse_mean": 0, "mcse_sd": 0}
        diagnosis = replace(diagnosis, **{key: np.where(known, x, getattr(diagnosis, key)) for key, x in exact.items()})
    trouble = "; ".join(filter(None, [chains.trouble, *_faults(diagnosis, names, chains.points[..., 0].size)])) or None
    return Run(chains, diagnosis, escape, improper=True) if trouble and escape else Run(chains, diagnosis, trouble)


def _faults(diagnosis: Diagnosis, names: tuple[str, ...], total: int) -> list[str]:
    # A short run that the user asked for is held to a standard that it can meet.
    needed = min(_LEAST_ESS, total / 10)
    ess = np.fmax(np.minimum(diagnosis.ess_bulk, diagnosis.ess_tail), 0)
    rhat = np.fmin(diagnosis.rhat, np.inf)
    faults = []
    # R-hat's own noise is about 1/ESS, so the usual limit of 1.01 goes with an ESS of 400.
    if rhat.max() >= 1 + 4 / needed:
        name, worst = names[rhat.argmax()], rhat.max()
        faults.append(f"the chains disagree on {name} (R-hat {worst:.3f})" if worst < 1e3 else f"{name} is stuck")
    if ess.min() < needed:
        faults.append(f"{names[ess.argmin()]} has only {ess.min():.0f} effective draws, where {needed:.0f} are needed")
    return faults
