"""A data frame that shows its notes."""

from __future__ import annotations

from html import escape

import pandas as pd


class NotedFrame(pd.DataFrame):
    """Prints `attrs["notes"]` under its rows. Any frame that is made from it is a plain one."""

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and table + "".join(f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", ()))


def with_notes(frame: pd.DataFrame, notes: tuple[str, ...]) -> pd.DataFrame:
    if notes:
        frame = NotedFrame(frame)
        frame.attrs["notes"] = notes
    return frame
