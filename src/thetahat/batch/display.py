"""What a batch shows of itself: its first and last series, and a count of every outcome."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice

import numpy as np

from thetahat.arrays import Array
from thetahat.batch import tabulating
from thetahat.batch.batch import Batch
from thetahat.batch.labels import Labels
from thetahat.errors import listing
from thetahat.inference.assessment.ranking import Standing
from thetahat.output import numbers
from thetahat.output.grid import Grid
from thetahat.output.page import Page

_ENDS, _MOST_NAMES, _MOST_REASONS, _MOST_NOTES = 6, 8, 3, 6
_FIGURE = re.compile(r"-?\d[\d,.e+-]*")


def shown(count: int) -> list[int]:
    return list(range(count)) if count <= 3 * _ENDS else [*range(_ENDS), *range(count - _ENDS, count)]


def abridged(labels: Labels, header: Sequence[str], row: Callable[[int], Sequence[str]]) -> Grid:
    rows = [[labels.text(i), *row(i)] for i in shown(len(labels))]
    if hidden := len(labels) - len(rows):
        rows.insert(_ENDS, ["...", f"{hidden:,} more"])
    return Grid("", [", ".join(labels.names), *header], rows)


def tally(outcomes: Iterable[str]) -> str:
    """Count the outcomes in words, as in "98 ok and 2 failed"."""
    return listing(f"{count:,} {name}" for name, count in Counter(outcomes).most_common())


def _reasons(batch: Batch, status: str, statuses: Array) -> Iterable[str]:
    series = np.flatnonzero(statuses == status)
    yield from (f"{batch.labels.text(i)}, {status}: " + batch.detail(i).notes[0] for i in series[:_MOST_REASONS])
    if len(series) > _MOST_REASONS:
        yield f"{len(series) - _MOST_REASONS:,} more are marked {status}; the table gives each reason."


def _digest(labels: Labels, notes: Iterable[tuple[int, str]]) -> list[str]:
    """Return one example of each kind of note, from (series, note) pairs. Notes of a kind differ only in figures."""
    kinds: dict[str, tuple[int, str, set[int]]] = {}
    kind_of = cache(partial(_FIGURE.sub, ""))
    for i, note in notes:
        kinds.setdefault(kind_of(note), (i, note, set()))[2].add(i)
    lines = [
        f"{labels.text(i)}: " + note + f" Likewise in {len(series) - 1:,} more." * (len(series) > 1)
        for i, note, series in islice(kinds.values(), _MOST_NOTES)
    ]
    return lines + ["The table has further notes."] * (len(kinds) > _MOST_NOTES)


def _noted(batch: Batch, source: str = "") -> Iterator[tuple[int, str]]:
    """Yield each series with each of its notes. An estimator's note gets the prefix `source`; one on rows does not."""
    own = batch.estimates.described(tabulating.notes)
    for i in np.flatnonzero(own.astype(bool)).tolist():
        yield from ((i, note if note in batch.detail(i).remarks else source + note) for note in own[i])


def batch_page(batch: Batch) -> Page:
    """Return the printed summary of a batch, without any standard errors that would take a bootstrap."""
    figures, series = tabulating.figures(batch), shown(len(batch.labels))
    # The coefficients of a smooth, which has a slope too, mean nothing one by one.
    known = {*batch.names}
    places = [i for i, name in enumerate(batch.names) if f"slope_{name.rpartition('[')[0]}" not in known]
    # Nor may the levels of a state or of an effect crowd out the other parameters.
    widths = Counter(stems := [name.partition("[")[0] for name in batch.names])
    places = sorted(places, key=lambda i: widths[stems[i]] > _MOST_NAMES and stems[i] != "coef")[:_MOST_NAMES]
    names = [batch.names[i] for i in places]
    sizes = [numbers.count(n) for n in figures["n"][series]]
    cells: list[list[str]] = []
    header: list[str] = []
    both = batch.by_name("estimate"), batch.by_name("se") if batch.needs_bootstrap else batch.errors
    for name, found, errors in zip(names, *(each[series].T[places] for each in both), strict=False):
        texts = numbers.rounded([*found, *errors], [np.fmax.reduce(np.abs(found))], errors)
        header += [name] if batch.needs_bootstrap else [name, "(se)"]
        cells.append(texts[: len(series)])
        if not batch.needs_bootstrap:
            cells.append([text if text == numbers.ABSENT else f"({text})" for text in texts[len(series) :]])
    statuses = figures["status"]
    rows = dict(zip(series, zip(*cells, sizes, statuses[series], strict=True), strict=True))
    facts = [f"{len(batch.names) - len(names):,} more parameters are in the table."] * (len(batch.names) > len(names))
    if batch.job.samples:
        ess = np.nanmin([figures["ess_bulk"], figures["ess_tail"]])
        mixing = f"largest R-hat {numbers.fixed(np.nanmax(figures['rhat']), 3)}, least ESS {numbers.count(ess)}"
        facts.append(f"Samplers: {tally(filter(None, figures['sampler']))}; {mixing}; seed {batch.job.options.seed}.")
    notes = [note for status in ("failed", "unconverged", "boundary") for note in _reasons(batch, status, statuses)]
    notes += _digest(batch.labels, _noted(batch))
    return Page(
        f"{len(statuses):,} fits by {batch.job.method}: {tally(statuses)}",
        batch.lines,
        abridged(batch.labels, [*header, "n", "status"], rows.__getitem__),
        facts,
        [*notes, *batch.notes],
    )


def methods_page(batches: Mapping[str, Batch], truth: Mapping[str, float], notes: Sequence[str]) -> Page:
    """Return a page with a row for each method, with the median of each estimate over the series."""
    fullest = max(batches.values(), key=lambda each: len(each.lines))
    names = fullest.names[:_MOST_NAMES]
    rows = []
    for method, batch in batches.items():
        estimates = tabulating.estimates(batch)
        medians = [np.nanmedian(estimates[name]) if name in estimates else np.nan for name in names]
        statuses = batch.estimates.described(lambda detail: detail.status)
        rows.append([method, *map(numbers.number, medians), tally(statuses)])
    if truth:
        rows.append(["truth", *(numbers.number(truth.get(name, np.nan)) for name in names), ""])
    grid = Grid("", ["method", *names, "status"], rows, ["Medians over the series. The table has a row for each."])
    own = (each for method, batch in batches.items() for each in _noted(batch, f"({method}) "))
    notes = [*_digest(fullest.labels, own), *notes]
    return Page(f"Estimates of {len(fullest.labels):,} series by {listing(batches)}", fullest.lines, grid, (), notes)


def standings_page(
    labels: Labels, standings: list[list[Standing]], reason: Callable[[int], str], notes: Sequence[str]
) -> Page:
    def row(i: int) -> list[str]:
        leaders = [each for each in standings[i] if not each.same_as][:2]
        cells = [cell for each in leaders for cell in (each.name, numbers.fixed(each.weight, 3))]
        return [*cells, "", ""][:4] if cells else [reason(i)]

    # The notes of the best candidates come first, since the answers are theirs.
    ranked = sorted((place, i, each) for i, own in enumerate(standings) for place, each in enumerate(own))
    pairs = ((i, f"({x.name}) " + note) for _, i, x in ranked for note in x.detail.notes)
    best = ((i, note) for i, own in enumerate(standings) if own for note in own[0].detail.remarks)
    notes = [*_digest(labels, best), *_digest(labels, pairs), *notes]
    winners = tally(own[0].name if own else "with no fit" for own in standings)
    grid = abridged(labels, ["best", "weight", "second", "weight"], row)
    return Page(f"Rankings of {len(labels):,} series by AICc", (), grid, [f"Best: {winners}."], notes)
