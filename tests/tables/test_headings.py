import io

import pytest

from thetahat import DataError
from thetahat.tables import as_table

STAMP = '"2020-01-01 00:00:00"'
# The heading, and a row of data in which y is 2.5.
WITH_UNITS = {
    "formats": ("# about\nagency\tday\ty\tcode\n5s\t10d\t8s\t33s", "USGS\t1975-03-25\t2.5\tA"),
    "formats of one number": ("agency\ty\n5s\t8n", "USGS\t2.5"),
    "marked": ("#YY  MM DD y    PRES\n#yr  mo dy nmi  hPa", "2021 01 01 2.5 1005.9"),
    "comments": ("# depth y\n# m kg", "1 2.5"),
    "logger": (
        '"TOA5","Site","CR1000","1234","Std.32","CPU:a.CR1","567","Hourly"\n"TIMESTAMP","RECORD","y","RH"\n'
        '"TS","RN","Deg C","%"\n"","","Avg","Avg"',
        f"{STAMP},0,2.5,50",
    ),
    "logger of one sensor": ('"TIMESTAMP","RECORD","y"\n"TS","RN",""\n"","","Smp"', f"{STAMP},0,2.5"),
    "spelled out": ("time,latitude,y\nUTC,degrees_north,PSU", "2020-01-01T00:00:00Z,51.5,2.5"),
    "one unknown": ("site,depth,y\n,m,NTU", "a,1,2.5"),
    "all unknown": ("site,cells,y\n,cfu,NTU", "a,1,2.5"),
    "types": ("id,x,y\ntext,numeric,numeric", "a,1,2.5"),
    "one word and no label": ("site,y\n,furlongs", "a,2.5"),
    "one word and no date": ("day,y\nyyyy-mm-dd,furlongs", "2020-01-01,2.5"),
    "questions": ('id,y\nResponse,How tall are you?\n{"ImportId":"_id"},{"ImportId":"QID1"}', "R_1,2.5"),
    "one column": ("y\ncells/mL", "2.5"),
}


@pytest.mark.parametrize("count", [6, 30_000])
@pytest.mark.parametrize(("heading", "row"), WITH_UNITS.values(), ids=WITH_UNITS)
def test_rows_of_units_need_no_option(heading, row, count):
    table = as_table(io.StringIO("\n".join([heading, *[row] * count])))
    assert table.numbers("y").tolist() == [2.5] * count
    assert not table.names[0].startswith("#")


@pytest.mark.parametrize(
    "first",
    ["s0,1.5,lost", "s0,lost,lost", "Zed,ND,ND", "s0,m,kg", "Zed,,M", "Zed,,12a", "Zed,absent,sick", ",1.5,mm"],
)
def test_a_first_row_with_bad_cells_does_not_vanish(first, from_file):
    table = from_file([["site", "x", "y"], first.split(","), *([f"s{n}", n + 0.5, n] for n in range(30))])
    with pytest.raises(DataError, match="in column 'y'"):
        table.numbers("y")


@pytest.mark.parametrize("encoding", ["cp1252", "gbk", "cp1251"])
def test_an_encoding_that_was_assumed_is_named(encoding):
    name = {"cp1252": "Größe", "gbk": "站點", "cp1251": "Москва"}[encoding]
    data = f"{name}\n1\n2\n".encode(encoding)
    table = as_table(io.BytesIO(data))
    assert "option encoding" in as_table(table.to_frame()).notes[0]
    with pytest.raises(DataError, match=r"unknown column.*read as (cp1252|gb2312).*option encoding"):
        table.numbers("other")
    assert not as_table(io.BytesIO(data), encoding=encoding).notes + as_table(io.BytesIO(name.encode() + b"\n1")).notes


def test_a_column_named_y_may_hold_y_and_n(tmp_path):
    (path := tmp_path / "cultures.csv").write_text("y,week,drug\n" + "y,2,a\nn,4,b\ny,6,a\n" * 5)
    assert list(as_table(path).names) == ["y", "week", "drug"]
