import csv
import io

import openpyxl
import pandas as pd
import pytest

from thetahat import read
from thetahat.tables import as_table


def _text(rows):
    stream = io.StringIO()
    csv.writer(stream).writerows(rows)
    return io.StringIO(stream.getvalue())


def _workbook(rows):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(stream)
    return io.BytesIO(stream.getvalue())


@pytest.fixture(params=["small", "large", "workbook", "read"])
def from_file(request, monkeypatch):
    """Make a table of rows of cells by each route that a file can take. Arrow needs twenty rows or more."""
    if request.param == "large":
        monkeypatch.setattr("thetahat.tables.files._BULK_BYTES", 0)
    if request.param == "read":
        return lambda rows, **options: as_table(read(_text(rows), **options))
    return lambda rows, **options: as_table((_workbook if request.param == "workbook" else _text)(rows), **options)


@pytest.fixture(params=[dict, pd.DataFrame])
def from_memory(request):
    return lambda columns, **options: as_table(request.param(columns), **options)
