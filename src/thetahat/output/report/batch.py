"""The table, remarks and verdict of many groups, from a data frame whose index names them."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

import numpy as np

from thetahat.errors import listing
from thetahat.output import numbers
from thetahat.output.frames import row_names
from thetahat.output.grid import Grid
from thetahat.output.report.document import Finding

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS, _MOST_REMARKS = 1000, 50


def _ours(table: pd.DataFrame, name: str) -> list[str]:
    """The column with this name of ours, if any. It has gained underscores if the user took the name."""
    return [each for each in table if each.rstrip("_") == name][-1:]


def _words(table: pd.DataFrame, name: str) -> list[str]:
    return next((table[each].fillna("").tolist() for each in _ours(table, name)), [""] * len(table))


def _cells(table: pd.DataFrame, name: str) -> list[str]:
    """Format a column, with all its numbers to the last place that suits a typical group's standard error."""
    if table[name].dtype.kind not in "iuf":
        return table[name].fillna("").astype(str).tolist()

    def typical(column: str) -> list[float]:
        sizes = np.abs(np.asarray(table.get(column, []), float))
        return [float(np.median(sizes[np.isfinite(sizes)]))] if np.isfinite(sizes).any() else []

    values, stem = table[name].to_numpy(float), name.removesuffix("_se")
    if f"{stem}_se" not in table and not (values[np.isfinite(values)] % 1).any():
        return list(map(numbers.count, values.tolist()))
    return numbers.rounded(values.tolist(), typical(stem) or typical(name), typical(f"{stem}_se"))


def findings(table: pd.DataFrame, noun: str) -> list[Finding]:
    counts = Counter(_words(table, "status"))
    if counts["ok"] == len(table):
        return [Finding("good", f"All {len(table):,} {noun} were fitted.", "Each estimate passed its checks.")]
    words = {"boundary": "at a limit", "unconverged": "not converged"}
    others = listing(f"{count:,} {words.get(status, status)}" for status, count in counts.items() if status != "ok")
    headline = f"{counts['ok']:,} of {len(table):,} {noun} were fitted without trouble."
    return [Finding("doubtful", headline, f"The remarks explain the others: {others}.")]


def grid(table: pd.DataFrame) -> Grid:
    shown = table.iloc[:MOST_ROWS].drop(columns=[*_ours(table, "reason"), *_ours(table, "note")])
    rows = list(zip(row_names(shown), *(_cells(shown, name) for name in shown), strict=True))
    cut = [f"These are the first {MOST_ROWS:,} of {len(table):,} rows."] * (len(table) > MOST_ROWS)
    return Grid("", [" / ".join(map(str, table.index.names)), *shown], rows, cut)


def remarks(table: pd.DataFrame) -> list[str]:
    """Each distinct reason or note, with the groups that it is about. Those of the groups in trouble come first."""
    rows = zip(row_names(table), *(_words(table, name) for name in ("status", "reason", "note")), strict=True)
    groups = defaultdict(list)
    for name, status, reason, note in sorted(rows, key=lambda row: row[1] == "ok"):
        if reason or note:
            groups[status, f"{reason} {note}".strip()].append(name)
    lines = [f"{listing(names)} ({state}): {text}" for (state, text), names in groups.items()]
    more = [f"{len(lines) - _MOST_REMARKS:,} more remarks are not shown."] * (len(lines) > _MOST_REMARKS)
    return [*lines[:_MOST_REMARKS], *more]
