"""The modes of a posterior, each with its weight, for the user."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.arrays import Array
from thetahat.diagnostics.valleys import valleys
from thetahat.errors import listing
from thetahat.estimators.estimates import Estimate

# Parameters share their modes above this mean square contingency, which for two modes is a squared correlation.
_ASSOCIATED = 0.2
_MOST_LISTED, _MOST_NOTES, _MOST_NAMED = 16, 3, 4
_LEAST_LISTED = 0.002  # A lighter combination is a few draws, which may lie in a valley.


def _go_together(first: Array, second: Array) -> bool:
    table = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(table, (first, second), 1)
    return bool((table**2 / np.outer(table.sum(1), table.sum(0)).clip(1)).sum() - 1 > _ASSOCIATED)


def _modes(draws: Array, labels: list[Array]) -> list[tuple[float, Array]]:
    """Return the weight and the mean of each combination of the labels, the heaviest first."""
    _, which, counts = np.unique(labels, axis=1, return_inverse=True, return_counts=True)
    kept = [k for k in np.argsort(-counts, stable=True)[:_MOST_LISTED] if counts[k] >= _LEAST_LISTED * counts.max()]
    return [(float(counts[k] / len(draws)), draws[which.ravel() == k].mean(0)) for k in kept]


def _note(draws: Array, names: tuple[str, ...], labels: dict[int, Array]) -> str:
    shown = list(labels)[:_MOST_NAMED]
    modes = _modes(draws, [labels[shown[0]]])
    where = (", ".join(f"{names[i]} = {mean[i]:.4g}" for i in shown) for _, mean in modes)
    each = "; ".join(
        f"{100 * weight:.{int(not 0.1 <= weight <= 0.9)}f}% near {place}"
        for (weight, _), place in zip(modes[:6], where, strict=False)
    )
    return f"The posterior has {len(modes)} modes, so its mean describes none of them: {each}."


def _labels(draws: Array, judged: Array, places: Array, effective: Array) -> dict[int, Array]:
    """Number the modes of each parameter that has several among the `judged` draws. Those with most come first."""
    # Thousands of effects are judged on fewer draws, which still show any deep valley.
    cuts = valleys(judged[:: min(1 + len(places) // 300, 4)].T[places], effective[places]) if places.size else {}
    ranked = sorted(cuts, key=lambda k: -len(cuts[k]))
    return {int(places[k]): np.searchsorted(cuts[k], draws[:, places[k]]) for k in ranked}


def with_modes(estimate: Estimate, names: tuple[str, ...], levels: Array, with_effects: bool) -> Estimate:
    """Return the estimate with any `modes` in its diagnostics and notes. An effect has a level of 0 or more."""
    assert estimate.run is not None
    draws, effective = estimate.run.draws.reshape(-1, len(names)), estimate.run.diagnosis.ess_bulk
    labels = _labels(draws, draws, np.flatnonzero(levels < 0), effective)
    # Modes that were run and weighed apart are shown even if no deep valley lies between them.
    known = np.ravel(estimate.run.chains.statistics.get("mode", 0))
    if np.ptp(known) and not any(_go_together(known, each) for each in labels.values()):
        gaps = np.abs(draws[known > known.min()].mean(0) - draws[known == known.min()].mean(0)) / draws.std(0)
        labels = {int(np.nan_to_num(gaps * np.where(levels < 0, 2, 1)).argmax()): known} | labels
    if with_effects and (levels >= 0).any():
        # An effect has modes of its own only if it has them within one mode of the other parameters.
        within = np.all([own == np.bincount(own).argmax() for own in labels.values()], 0)
        judged = draws[within] if labels else draws
        labels = _labels(draws, judged, np.flatnonzero(levels >= 0), effective * len(judged) / len(draws)) | labels
        labels = dict(sorted(labels.items(), key=lambda pair: levels[pair[0]] >= 0))
    if not labels:
        return estimate
    # Parameters whose modes go together share a note.
    sets: list[dict[int, Array]] = []
    for i, own in labels.items():
        firsts = ((each, next(iter(each.values()))) for each in sets[:_MOST_NOTES])
        if (home := next((each for each, x in firsts if _go_together(x, own)), None)) is None:
            sets.append(home := {})
        home[i] = own
    notes = [_note(draws, names, each) for each in sets[:_MOST_NOTES]]
    if others := [names[i] for each in sets[_MOST_NOTES:] for i in each]:
        notes.append(f"There are several modes in {listing(others)} too.")
    modes = _modes(draws, [next(iter(each.values())) for each in sets])
    listed = [{"weight": weight, "params": dict(zip(names, mean.tolist(), strict=True))} for weight, mean in modes]
    return replace(estimate, diagnostics={**estimate.diagnostics, "modes": listed}).noting(*notes)
