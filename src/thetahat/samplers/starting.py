"""Where chains begin."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.errors import FitError, ModelError
from thetahat.samplers.base import Plan
from thetahat.samplers.modes import Modes, find_modes
from thetahat.target.base import MOST_CURVED, Posterior


def unsearchable(target: Posterior) -> str | None:
    """Say why a search for modes would not serve, if so. With group effects the mode can lie far from the mass."""
    if target.hierarchy:
        return "the model has random effects"
    return f"there are {target.dimension} parameters" if target.dimension > MOST_CURVED else None


def dispersed(target: Posterior, plan: Plan) -> Array:
    """Return a start for each chain: dispersed, but drawn in until it is not absurdly less likely than the centre."""
    if plan.starts is not None:
        return target.coordinates.unconstrained(plan.starts[None])[0, np.arange(plan.chains) % len(plan.starts)]
    centre = target.proposer.starts[0, 0] if plan.from_start or plan.centre is None else plan.centre
    if (
        target.proposer.explore
        and not plan.from_start
        and not np.isfinite(target.log_density(centre[None, None])).all()
    ):
        points = np.concatenate([target.proposer.starts, target.proposer.explored(1024)], 1)
        centre = points[0, target.log_density(points).argmax()]
    noise = plan.rng(0).uniform(-2, 2, (plan.chains, target.dimension))
    offsets = noise * target.proposer.spread[0] if plan.factor is None else noise @ plan.factor.T
    # The last row stays at the centre.
    offsets = np.vstack([offsets * (not plan.from_start), np.zeros(target.dimension)])
    for _ in range(50):
        log_p = target.log_density((centre + offsets)[None])[0]
        if not np.isfinite(log_p[-1]):
            raise FitError(
                "the log-density is not finite where the chains start. Check that the priors and any require lines "
                "can all hold at once, and give a start inside the support"
            )
        # A draw of a normal lies about dimension/2 log units below its mode, so only absurd points fail this.
        poor = ~(np.isfinite(log_p) & (log_p >= log_p[-1] - 50 - 10 * target.dimension))
        if not poor.any():
            break
        # Turning about finds the inside when the centre lies on a support boundary.
        offsets[poor] /= -3
    offsets[poor] = 0
    return centre + offsets[:-1]


def approximations(target: Posterior, plan: Plan) -> list[Plan]:
    """Return the plan with a `centre` and a `factor`, once for each mode with some mass, the heaviest first."""
    if unsearchable(target):
        return [replace(plan, centre=target.proposer.starts[0, 0])]
    return at_modes(plan, find_modes(target))


def at_modes(plan: Plan, modes: Modes) -> list[Plan]:
    pairs = zip(modes.centre[0], modes.factor[0], modes.weight[0], strict=True)
    return [replace(plan, centre=c, factor=f if modes.smooth[0] else None) for c, f, weight in pairs if weight > 0]


def starts_around(target: Posterior, plans: list[Plan]) -> Array:
    """Start the chains at the modes in turn, so that R-hat shows when they cannot travel between them."""
    chains = np.arange(plans[0].chains)
    return np.array([dispersed(target, plan) for plan in plans])[chains % len(plans), chains]


def check_start(target: Posterior, wanted: Array) -> None:
    """Refuse a start outside its range. `wanted` is on the natural scale, with NaN where the user gave none."""
    lower, upper = target.coordinates.ends(target.proposer.starts[:, :1])
    for series, _, i in np.argwhere((wanted <= lower) | (wanted >= upper)):
        raise ModelError(
            f"the chains cannot start at {target.names[i]} = {wanted[i]:g}: its prior and its place in the model need "
            f"it above {lower[series, 0, i]:g} and below {upper[series, 0, i]:g}"
        )
    if any(each.within for each in target.coordinates.ranges):
        reached = target.coordinates.natural(target.proposer.starts[:, :1])
        for *_, i in np.argwhere(np.abs(reached - wanted) > 1e-6 * np.abs(wanted) + 1e-9 * np.abs(reached).max()):
            raise ModelError(
                f"the chains cannot start at {target.names[i]} = {wanted[i]:g}: it lies outside the range that its "
                "prior has at the start of the other parameters"
            )
