"""Split text into rows of cells, whatever the delimiter."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from thetahat.errors import DataError
from thetahat.messages import message
from thetahat.tables.cells import Notation, is_number
from thetahat.tables.rows import SAMPLE_ROWS, Row, RowSource

ONE_COLUMN = "\x1f"  # A delimiter that text does not use.
HEAD_BYTES = 1_000_000  # Within which a file shows its layout.
_DECLARED = re.compile(r'"?sep=([\t;|, ])"?[\r\n]')


def split_rows(text: str, delimiter: str, source: RowSource) -> Iterator[Row]:
    """Yield the rows that the user has not skipped, each with the line on which it starts."""
    numbered = enumerate(io.StringIO(text.replace("\r\r\n", "\n"), newline=None), 1)
    keeps_all, declaration = not source.skip, bool(_DECLARED.match(text))
    lines: Iterator[str] = (
        line if number > declaration and not line.isspace() and (keeps_all or source.keeps(number)) else "\n"
        for number, line in numbered
    )
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    # The blank line at the end comes back as a row of its own, unless an open quote has swallowed it.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    row, line = Row(1, []), 1
    try:
        for found in reader:
            row, line = Row(line, list(map(str.strip, found))), reader.line_num + 1
            yield row
    except csv.Error:  # A cell of over 128 kB.
        row = Row(line, [""])
    if row.cells:
        raise DataError(f"a quote that opens on {source.locate(row.line)} is not closed, or the cell is far too long")


def first_rows(head: str, delimiter: str, source: RowSource) -> list[Row]:
    """Return the first rows of a text, which may have been cut inside quotes or be split on the wrong delimiter."""
    rows, count = [], 0
    with suppress(DataError):
        for row in split_rows(head, delimiter, source):
            rows.append(row)
            count += row.is_content
            if count == SAMPLE_ROWS:
                break
    return rows


def find_dialect(text: str, source: RowSource, notation: Notation) -> tuple[str, RowSource, Notation]:
    """Return the delimiter, with what it implies about the source and its decimal mark.

    csv.Sniffer cannot do this: it takes decimal commas for delimiters and finds one in every single column.
    """
    declared = _DECLARED.match(text)
    delimiter = declared[1] if declared else _find_delimiter(text, source, notation)
    likely = None if delimiter == ";" else "."  # Semicolons come from lands where 1.234 may be over a thousand.
    return delimiter, replace(source, spaced=delimiter == " "), replace(notation, likely=likely)


def quotes_its_labels(head: str) -> bool:
    """Whether names and labels are in quotes and nothing else is, as R writes them. A bare NA is then missing."""
    header, _, rows = head[:5000].rpartition("\n")[0].partition("\n")
    if not (header.startswith('"') and header.rstrip().endswith('"') and '"' in rows):
        return False
    return not re.search(r"[^\W\d]", re.sub(r'"[^"]*"|NaN?|NA|TRUE|FALSE|Inf|\de[-+]', "", rows))


def _find_delimiter(head: str, source: RowSource, notation: Notation) -> str:
    candidates = [delimiter for delimiter in "\t;|" if delimiter in head] + [",", " ", ONE_COLUMN]
    samples = {mark: [row for row in first_rows(head, mark, source) if row.is_content] for mark in candidates}
    votes = {delimiter: _support(rows) for delimiter, rows in samples.items()}
    best = max((delimiter for delimiter in votes if delimiter != " "), key=votes.__getitem__)
    lines = samples[ONE_COLUMN]
    lower = [row.cells[0] for row in lines[len(lines) // 2 :]]
    tokens = [cell for row in samples[" "][len(lines) // 2 :] for cell in row.cells]
    stray_tabs = best == "\t" and votes[" "] > 2 * votes[best]
    if votes[best] and best != "," and not stray_tabs:
        return best

    numbers = sum(map(is_number, lower))
    if numbers > sum(not is_number(line) for line in lower if re.search(r",|\d\s+[-\d]", line)):
        return _delimiter_among_digits(lines, samples[","], source, notation)
    commas_fit = all(is_number(token) and re.search(r"\d,\d", token) for token in tokens if "," in token)
    if commas_fit and votes[" "] and any(map(is_number, tokens)):
        return " " if votes[" "] + all(map(is_number, tokens)) > votes[","] else ","
    return best if votes[best] else ONE_COLUMN


def _support(rows: list[Row]) -> int:
    """Return how many rows split into the usual number of cells, if most of the lower ones split at all."""
    widths = [len(row.cells) for row in rows[len(rows) // 2 :] if len(row.cells) > 1]
    if 4 * len(widths) < len(rows) or not widths:
        return 0
    usual = Counter(widths).most_common(1)[0][0]
    return sum(len(row.cells) == usual for row in rows)


def _delimiter_among_digits(lines: list[Row], by_comma: list[Row], source: RowSource, notation: Notation) -> str:
    """Return the delimiter when most lines read as one number, though 12 345 and 1,5 could each be two."""
    numeric = [row for row in lines if is_number(row.cells[0])]
    start = lines.index(numeric[0])
    header = lines[start - 1] if start else None
    spaced = all(re.search(r"\d \d", row.cells[0]) for row in numeric)
    if spaced and (not header or len(header.cells[0].split()) == len(numeric[0].cells[0].split())):
        return " "
    split = {row.line: row for row in by_comma}
    has_commas = any(len(split.get(row.line, row).cells) > 1 for row in numeric)
    return (
        "," if has_commas and not _commas_are_in_numbers(header, lines[start:], split, source, notation) else ONE_COLUMN
    )


def _commas_are_in_numbers(
    header: Row | None, lines: list[Row], split: dict[int, Row], source: RowSource, notation: Notation
) -> bool:
    """Whether lines such as 1,5 or 1,234.5 are one number each."""
    if header and len(split.get(header.line, header).cells) == 1:
        return True
    rows = [split[row.line] for row in lines if row.line in split]
    if any(len(row.cells) > 1 and not is_number(",".join(row.cells)) for row in rows):
        return False
    if header and ", " not in header.cells[0]:  # "flow, m3/s" may well be one name.
        return False
    if len({len(row.cells) for row in rows}) > 1:
        return True
    if notation.decimal:
        return notation.decimal == ","
    raise DataError(
        f"{lines[0].cells[0]!r}, {source.locate(lines[0].line)}, could be one number or several; "
        + message("set {decimal} for one column with decimal commas", decimal=",")
        + message(" or {decimal} for several columns", decimal=".")
    )
