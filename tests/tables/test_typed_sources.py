import io
import zipfile
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from thetahat import DataError
from thetahat.tables import as_table


def workbook(rows, merged=(), edit=lambda xml: xml):
    book, saved, edited = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            target.writestr(name, edit(source.read(name).replace(b"<v />", b"<v/>").replace(b"<v></v>", b"<v/>")))
    return as_table(io.BytesIO(edited.getvalue()))


def test_merged_labels_titles_and_headings():
    heading = [["Trial of 2020"], ["g", "Height", None, "Weight"], [None, "before", "after", "before", "after"]]
    body = [["a", 1, 2, 3, 4], [None, 5, 6, 7, 8], ["b", 9, 1, 2, 3], [None, 4, 5, 6, 7]]
    table = workbook(heading + body, ["A1:E1", "A2:A3", "B2:C2", "D2:E2", "A4:A5", "A6:A7"])
    assert table.names == ("g", "Height before", "Height after", "Weight before", "Weight after")
    assert table.levels("g")[0].tolist() == [0, 0, 1, 1]
    assert table.numbers("Weight before").tolist() == [3, 7, 2, 6]


@pytest.mark.parametrize(("title", "merged"), [([["Flows"]], ["A1:B1"]), ([["Flows"], []], ["A1:B2"]), ([], ["A1:A1"])])
def test_a_merged_title_is_no_header(title, merged):
    assert workbook([*title, ["x", "y"], [1, 2], [3, 4]], merged).names == ("x", "y")


FORMULAS = [["x", "y", "g"], [1, 2, "a"], [2, "=A3*2", "=C2"], [3, 6, "b"]]


@pytest.mark.parametrize("placeholder", [b"<v/>", b"", b"<v>0</v>"])
def test_a_formula_with_no_saved_value_is_an_error_where_it_is_used(placeholder):
    table = workbook(FORMULAS, edit=lambda xml: xml.replace(b"<v/>", placeholder))
    assert table.numbers("x").tolist() == [1, 2, 3]
    for use, name in (table.numbers, "y"), (table.levels, "g"):
        with pytest.raises(DataError, match=r"row 3.*formula with no saved value"):
            use(name)


def test_calculated_formulas_may_give_zero_or_empty_text():
    def calculate(xml):
        xml = xml.replace(b'fullCalcOnLoad="1"', b"").replace(b"*2</f><v/>", b"*2</f><v>0</v>")
        return xml.replace(b'<c r="C3">', b'<c r="C3" t="str">')

    table = workbook(FORMULAS, edit=calculate)
    assert table.numbers("y").tolist() == [2, 0, 6]
    assert table.levels("g")[0].tolist() == [0, -1, 1]


FORMS = {
    "pandas": lambda frame: frame,
    "parquet": lambda frame: io.BytesIO(frame.to_parquet()),
    "arrow": pa.Table.from_pandas,
    "polars": lambda frame: pl.from_pandas(frame.reset_index()),
    "read": lambda frame: as_table(io.BytesIO(frame.to_parquet())).to_frame(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_types_of_data_frames(form):
    wide = [2**60, 2**60 + 1, None]
    autumn = pd.date_range("2020-10-25 00:30", periods=3, freq="h", tz="UTC").tz_convert("Europe/Paris")
    columns = {
        "day": pd.to_datetime(["2020-03-01", "2020-03-02", None]).tz_localize("Asia/Tokyo"),
        "hour": autumn,
        "id": pd.array(wide, dtype="Int64"),
        "key": [None if x is None else Decimal(x) for x in wide],
        "price": [Decimal("1.10"), Decimal("1.1"), Decimal("1.234")],
    }
    table = as_table(form(pd.DataFrame(columns, index=pd.RangeIndex(1980, 1983, name="year"))), na=-1)
    assert table.levels("day")[1] == ("2020-03-01", "2020-03-02")
    assert sorted(label[:16] for label in table.levels("hour")[1]) == [f"2020-10-25 0{h}:30" for h in (2, 2, 3)]
    assert table.numbers("year").tolist() == [1980, 1981, 1982]
    assert table.numbers("price").tolist() == [1.1, 1.1, 1.234]
    assert table.levels("price")[0].tolist() == [0, 0, 1]
    assert table.levels("id")[1] == table.levels("key")[1] == tuple(map(str, wide[:2]))


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_wide_integers_in_a_list(gap):
    assert as_table([2**60, 2**60 + 1, gap]).levels("x")[0].tolist() == [0, 1, -1]


def test_a_column_wins_over_an_index_of_its_name():
    table = as_table(pd.DataFrame({"g": ["a", "b"], "t": [1, 2]}).set_index(["g", "t"]).assign(t=[3, 4]))
    assert (table.names, table.index, table.numbers("t").tolist()) == (("g", "t"), ("g",), [3, 4])
