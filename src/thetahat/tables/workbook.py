"""Read one sheet of an xlsx workbook."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from thetahat.errors import DataError, listing, unknown
from thetahat.messages import message
from thetahat.tables.cells import UNCALCULATED, Notation, is_number, spell
from thetahat.tables.layout import from_rows
from thetahat.tables.rows import FORMATS, Row, RowSource, collect
from thetahat.tables.table import Table

# A formula that is followed by no value, an empty one, or the 0 that some writers put until it is calculated.
_NO_VALUE = re.compile(rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f\b[^>]*/>)(?!\s*<(?:\w+:)?v>(?!0?<))")
_NOT_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


def from_workbook(data: bytes, sheet: str | int | None, source: RowSource, notation: Notation) -> Table:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They concern styles and extensions, not values.
            has_merges, lacks_values, is_stale = _survey(data)
            # The fast mode does not show merged cells.
            pages = load_workbook(io.BytesIO(data), read_only=not has_merges, data_only=True).worksheets
            page = _choose_sheet(list(map(_unbounded, pages)), sheet, source.name)
            values: Iterable[Any] = page.values
            if lacks_values:
                formulas = _unbounded(load_workbook(io.BytesIO(data), read_only=True)[page.title])
                values = _marking_uncalculated(page, formulas, is_stale)
            spelled = (
                Row(line, [spell(value, notation.decimal) for value in row] if _has_content(row) else [])
                for line, row in enumerate(values, 1)
            )
            rows = collect(spelled, source.name)
            if has_merges:
                _spread_merged(rows, page.merged_cells.ranges)
            rows = [row for row in rows if source.keeps(row.line)]
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever the zip and XML parsers raise.
        raise DataError(f"{source.name} is damaged or is not {FORMATS} ({error})") from None
    name = source.name if len(pages) == 1 else f"sheet {page.title!r} of {source.name}"
    return from_rows(rows, replace(source, name=name, unit="row"), notation)


def _survey(data: bytes) -> tuple[bool, bool, bool]:
    """Return whether any cells are merged, any formula may lack its value, and the book awaits calculation."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = [archive.read(name) for name in archive.namelist() if re.search(r"(?:sheets/.*|workbook)\.xml$", name)]
    return (
        any(b"mergeCell " in part for part in parts),
        any((b"<f" in part or b":f>" in part) and _NO_VALUE.search(part) for part in parts),
        any(b"fullCalcOnLoad" in part and _NOT_CALCULATED.search(part) for part in parts),
    )


def _unbounded(page: Any) -> Any:
    if hasattr(page, "reset_dimensions"):  # Some programs record a wrong size, which would cut the rows short.
        page.reset_dimensions()
    return page


def _marking_uncalculated(page: Any, formulas: Any, is_stale: bool) -> Iterator[list[object]]:
    """Yield the rows of values. A formula whose result is empty text has a value, and is not marked."""
    places = {(cell.row, cell.column) for row in formulas.rows for cell in row if cell.data_type == "f"}
    unsaved = (None, 0) if is_stale else (None,)
    for line, row in enumerate(page.rows, 1):
        yield [
            UNCALCULATED if (line, at) in places and cell.data_type == "n" and cell.value in unsaved else cell.value
            for at, cell in enumerate(row, 1)
        ]


def _spread_merged(rows: list[Row], ranges: Iterable[Any]) -> None:
    """Give a merged cell's text to all the cells that it covers, except in titles and headings over other names."""
    headings: dict[int, list[tuple[int, str]]] = {}
    for area in sorted(ranges, key=lambda area: -area.min_row):
        top, *others = rows[area.min_row - 1 : area.max_row] or [Row(0, [])]
        text, columns = top.cell(area.min_col - 1), range(area.min_col - 1, area.max_col)
        under = rows[area.max_row] if area.max_row < len(rows) else Row(0, [])
        if len(columns) > 1 and all(under.cell(at) for at in columns) and not any(map(is_number, under.cells)):
            headings.setdefault(area.max_row, []).extend((at, text) for at in columns)
        elif len(columns) == 1 or (top.filled > 1 and any(map(is_number, top.cells))):
            for row in (row for row in (top, *others) if row.cells):
                row.cells[columns.start : columns.stop] = [text] * len(columns)
    for index, above in sorted(headings.items(), reverse=True):
        names = rows[index].cells
        if len({*names} - {""}) < rows[index].filled:  # "Before" under "Height" and under "Weight".
            for at, text in above:
                names[at] = f"{text} {names[at]}"


def _choose_sheet(pages: list[Any], sheet: str | int | None, name: str) -> Any:
    """Return the sheet that the user named, or else the only one that holds numbers."""
    by_title = {page.title: page for page in pages}
    if sheet is not None:
        by_position = {str(position): page for position, page in enumerate(pages, 1)}
        if (page := (by_position | by_title).get(str(sheet))) is None:
            raise DataError(f"{name}: {unknown('sheet', sheet, by_title)}")
        return page
    visible = [page for page in pages if page.sheet_state == "visible"]
    used = [page for page in visible if any(is_number(spell(value)) for row in page.values for value in row)]
    if len(used) > 1:
        titles = listing([repr(page.title) for page in used], "or")
        raise DataError(message("{} has several sheets; set the option {sheet:bare} to {}", name, titles))
    return (used or pages)[0]


def _has_content(values: Iterable[object]) -> bool:
    return any(value is not None and value != "" for value in values)
