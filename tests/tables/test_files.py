import gzip
import io
import re
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal

import thetahat as th
from thetahat import DataError, read
from thetahat.tables import as_table

NAN = np.nan
XY = {"x": [1.5, -2.25, 3000], "y": [4, 5, 6.5]}
X = {"x": [1.5, -2.25, 3000]}
CLEAN = "x,y\n1.5,4\n-2.25,5\n3000,6.5\n"


def table(text, **options):
    return as_table(io.BytesIO(text.encode() if isinstance(text, str) else text), **options)


def numbers(found):
    return {name: found.numbers(name) for name in found.names if found.kind(name) not in ("text", "date")}


READABLE = {
    "clean": (CLEAN, XY),
    "crlf": (CLEAN.replace("\n", "\r\n"), XY),
    "cr": (CLEAN.replace("\n", "\r"), XY),
    "doubled returns": (CLEAN.replace("\n", "\r\r\n"), XY),
    "tabs": (CLEAN.replace(",", "\t"), XY),
    "pipes": (CLEAN.replace(",", " | "), XY),
    "space after comma": (CLEAN.replace(",", ", "), XY),
    "aligned": ("   x    y\n 1.5    4\n-2.25 \t 5\n3000  6.5", XY),
    "trailing delimiters": (CLEAN.replace("\n", ",\n"), XY),
    "trailing delimiters below the header": ("x,y\n1.5,4,\n-2.25,5,\n3000,6.5,", XY),
    "semicolons": ("x;y\n1,5;4\n-2,25;5\n3.000;6,5", XY),
    "spaces and decimal commas": ("x y\n1,5 4,0\n-2,25 5,0\n3000,0 6,5", XY),
    "declared delimiter": ("sep=;\n" + CLEAN.replace(",", ";"), XY),
    "title": ("Flows, by year\nStation 12\n\n" + CLEAN, XY),
    "padded title": ("Flows,\n,\n" + CLEAN, XY),
    "metadata": ("Station,Big River\nLatitude,51.5\n\n" + CLEAN, XY),
    "comments": ("# a, b\nx,y\n1.5,4\n# checked\n-2.25,5\n3000,6.5\n#end", XY),
    "Markdown fence": (f"```csv\n{CLEAN}```\n", XY),
    "Markdown fence around one column": ("```\nx\n1.5\n-2.25\n3000\n```", X),
    "commented header": ("# x y\n1.5 4\n-2.25 5\n3000 6.5", XY),
    "empty rows": ("\nx,y\n\n1.5,4\n,\n  \n-2.25,5\n3000,6.5\n,\n", XY),
    "units": ("x,y\nm3/s,(mm)\n1.5,4\n-2.25,5\n3000,6.5", XY),
    "dashes for units": ("x,y\n-,-\n1.5,4\n-2.25,5\n3000,6.5", XY),
    "footnote": (CLEAN + "\nSource: the agency, 2020\n", XY),
    "pandas index": (",x,y\n0,1.5,4\n1,-2.25,5\n2,3000,6.5", XY),
    "R row names": ('"x" "y"\n"1" 1.5 4\n"2" -2.25 5\n"3" 3000 6.5', XY),
    "typeset": ('x,y\n1.5,$4\n−2.25,$5\n"3,000.00",$6.50', XY),
    "accounting": ("x\n1.5\n(2.25)\n3 000", X),
    "no header": ("1.5,4\n-2.25,5\n3000,6.5", {"x1": XY["x"], "x2": XY["y"]}),
    "no header, one column": ("1.5\n-2.25\n3000", X),
    "no header, missing first": ("NA\n1\n2", {"x": [NAN, 1, 2]}),
    "no header, a title": ("Annual flows\n1.5,4\n2.5,5", {"x1": [1.5, 2.5], "x2": [4, 5]}),
    "one value": ("7", {"x": [7]}),
    "one column, decimal commas": ("x\n1,5\n-2,25\n3000,0", X),
    "one column, decimal commas, no header": ("1,5\n-2,25\n3000", X),
    "one column, thousands": ("x\n1.5\n-2.25\n3,000.0", X),
    "one column, blank line": ("x\n1.5\n\n-2.25\n3000", X),
    "one column, quoted gap": ('x\n1\n""\n2', {"x": [1, NAN, 2]}),
    "one column, title": ('Annual report\n""\nx\n1.5\n-2.25\n3000', X),
    "one column, long title": ("Peak flows at Alder Creek\nx\n1.5\n-2.25\n3000", X),
    "one column, spaced name": ("peak flow\n1\n2", {"peak flow": [1, 2]}),
    "whole numbers under two names": ("a,b\n1,5\n2,25", {"a": [1, 2], "b": [5, 25]}),
    "names that look like truth values": ("t,y\n1,2\n3,4", {"t": [1, 3], "y": [2, 4]}),
    "spaces in labels": ("site,n\nSite 1,5\nSite 2,7", {"n": [5, 7]}),
    "percentages": ("p\n12.5%\n7 %", {"p": [0.125, 0.07]}),
    "missing": ("a,b\n1,NA\nn/a,2\n#N/A,.\n-,null\n3", {"a": [1, NAN, NAN, NAN, 3], "b": [NAN, 2, NAN, NAN, NAN]}),
    "infinity": ("x\ninf\n-Inf\n1", {"x": [np.inf, -np.inf, 1]}),
    "truth": ("a,b\nTRUE,yes\nfalse,No\nT,", {"a": [1, 0, 1], "b": [1, 0, NAN]}),
    "a long preamble": ("# about\n" * 500 + CLEAN, XY),
    "title over spaces": ("Flows at Alder\n" + CLEAN.replace(",", " "), XY),
    "years as names": ("site,2019,2020\nA,1,2\nB,3,4", {"2019": [1, 3], "2020": [2, 4]}),
    "numbered labels": ("id,x\n#1,5\n#2,6", {"x": [5, 6]}),
    "total as a level": ("kind,x\ntotal,1\npart,2\ntotal,3", {"x": [1, 2, 3]}),
    "doubling is no total": ("x\n1\n1\n2\n4\n8\n16\n32", {"x": [1, 1, 2, 4, 8, 16, 32]}),
    "a few counts are no total": ("x\n1\n0\n1\n0\n1\n0\n3", {"x": [1, 0, 1, 0, 1, 0, 3]}),
    "a count may equal the mean": ("x\n1\n2\n3\n4\n5\n3", {"x": [1, 2, 3, 4, 5, 3]}),
    "a centre point is no mean": (
        "x,y\n0,1\n1,4\n0,2\n1,5\n0,1\n1,6\n0.5,5",
        {"x": [0, 1, 0, 1, 0, 1, 0.5], "y": [1, 4, 2, 5, 1, 6, 5]},
    ),
    "other columns settle the mark": ('a,b\n"1,234",0.5\n12,1.5', {"a": [1234, 12], "b": [0.5, 1.5]}),
}


@pytest.mark.parametrize(("text", "expected"), READABLE.values(), ids=READABLE)
def test_files_as_people_save_them(text, expected):
    assert_equal(numbers(table(text)), expected)
    assert_equal(numbers(as_table(read(io.StringIO(text)))), expected)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *[("流量", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "gbk")],
        *[(name, "utf-8") for name in ("ΔT", "σ²", "x→y", "Größe", "€")],
        *[(name, encoding) for name in ("débit", "año", "Höhe", "température °C") for encoding in ("utf-8", "cp1252")],
    ],
)
@pytest.mark.parametrize("repeats", [1, 100])
def test_encodings(name, encoding, repeats):
    found = table((f"{name},y\n" + "1.5,4\n2.5,5\n" * repeats).encode(encoding))
    assert found.names == (name, "y")


MEANS = "x,y\n100,1.5\n900,90.5\n400,33.1\n700,60.2\n230,7.3\n466,38.5"
# The text, a phrase of its error, the option that settles it, and the numbers that result.
AMBIGUOUS = [
    ('x,g\n"1,234",a\n12,b', "'1,234' in column 'x'.*decimal", {"decimal": "."}, {"x": [1234, 12]}),
    ("x\n1,234\n12", "'1,234' in column 'x'.*decimal", {"decimal": ","}, {"x": [1.234, 12]}),
    ("x;g\n1.234;a\n12;b", "'1.234' in column 'x'.*decimal", {"decimal": ","}, {"x": [1234, 12]}),
    ("1,5\n2,25", "'1,5', line 1.*decimal", {"decimal": ","}, {"x": [1.5, 2.25]}),
    ("1,5\n2,25", "'1,5', line 1.*decimal", {"decimal": "."}, {"x1": [1, 2], "x2": [5, 25]}),
    ("q, m3/s\n1,5\n2,25", "'1,5', line 2.*decimal", {"decimal": ","}, {"q, m3/s": [1.5, 2.25]}),
    ("x\n1\nlost\n3", "'lost' in column 'x'.*option na", {"na": "lost"}, {"x": [1, NAN, 3]}),
    ("x\nlost\n1\n3", "'lost' in column 'x'", {"na": ["lost", 3.0]}, {"x": [NAN, 1, NAN]}),
    ("x\n<1\n<1\n3", "'<1' in column 'x'", {"na": "<1"}, {"x": [NAN, NAN, 3]}),
    ("<0.5\n1\n3", "'<0.5' in column 'x'", {"skip": 1}, {"x": [1, 3]}),
    ("1.5,lost\n2,3\n4,5.5", "'lost' in column 'x2'", {"skip": 1}, {"x1": [2, 4], "x2": [3, 5.5]}),
    ("x,y\nfurlong,ell\n1,2\n3,4", "'furlong' in column 'x'", {"skip": [2]}, {"x": [1, 3], "y": [2, 4]}),
    ("g,x\na,1\nb,2\nTotal,4", "line 4.*skip=-1", {"skip": -1}, {"x": [1, 2]}),
    ("g,x\na,1\nb,2\nTotal,4\n\nSource: us", "line 4.*skip=-2", {"skip": -2}, {"x": [1, 2]}),
    ("g,x\na,1\nb,2\nc,4\nd,2\ne,3\n,12\n\nSource: us", "'x', line 7.*skip=-2", {"skip": -2}, {"x": [1, 2, 4, 2, 3]}),
    ("x\n1\n2\n4\n2\n3\n12", "sum of those above.*skip=0", {"skip": 0}, {"x": [1, 2, 4, 2, 3, 12]}),
    ("x\n1\n2\n4\n2\n3\n2.4", "line 7.*mean of those above.*skip=-1", {"skip": -1}, {"x": [1, 2, 4, 2, 3]}),
    (MEANS, "mean of those", {"skip": -1}, {"x": [100, 900, 400, 700, 230], "y": [1.5, 90.5, 33.1, 60.2, 7.3]}),
    ("0\n.1\n.2\n.3\n.4\n.5", "line 1.*skip=1", {"skip": 1}, {"x": [0.1, 0.2, 0.3, 0.4, 0.5]}),
    ("0\n.1\n.2\n.3\n.4\n.5", "line 1.*skip=0", {"skip": 0}, {"x": [0, 0.1, 0.2, 0.3, 0.4, 0.5]}),
    ("x,y\n1,2\n3,4,5\n6,7.5", "line 3 of the input has 3 cells", {"skip": [3]}, {"x": [1, 6], "y": [2, 7.5]}),
    ("x y\n1 2\n3\n6 7", "line 3 of the input has 1 cells", {"skip": [3]}, {"x": [1, 6], "y": [2, 7]}),
    ('x,g\n1,a\n2,"b\n3,c', "quote that opens on line 3", {"skip": [3]}, {"x": [1, 3]}),
    ("x;g\n1,5;a\n2,5;a\n3.5;a", "'3.5' in column 'x'.*decimal", {"skip": -1}, {"x": [1.5, 2.5]}),
    ("x\n5%\n6%\n7", "'7' in column 'x'.*unit", {"skip": -1}, {"x": [0.05, 0.06]}),
]


@pytest.mark.parametrize(("text", "phrase", "options", "expected"), AMBIGUOUS)
def test_doubt_is_an_error_that_an_option_settles(text, phrase, options, expected):
    with pytest.raises(DataError, match=phrase):
        numbers(table(text))
    with pytest.raises(DataError, match=phrase):
        numbers(as_table(read(io.StringIO(text))))
    assert_equal(numbers(table(text, **options)), expected)


def test_a_stray_word_is_located_in_the_file_and_spares_other_columns(tmp_path):
    path = tmp_path / "flows.csv"
    path.write_text('Title\n\nnote,x,y\n"two\nlines",1,1\n\na,oops,2\nb,3,3\n')
    found = as_table(path)
    assert found.kind("x") == "number"
    assert_array_equal(found.numbers("y"), [1, 2, 3])
    assert_array_equal(found.take([2, 0]).numbers("x"), [3, 1])
    with pytest.raises(DataError, match=r"'oops' in column 'x', line 7 of flows\.csv"):
        found.take([2, 1]).numbers("x")


def test_a_decimal_comma_does_not_join_two_named_columns():
    assert_equal(numbers(table("a,b\n0,0", decimal=",")), {"a": [0], "b": [0]})


@pytest.mark.parametrize("other", ["Ri\u0301o alto", "Río\u00a0alto", "Río  alto", "Ｒíｏ　ａｌｔｏ"])
def test_texts_that_look_alike_are_one_level(other):
    codes, labels = table(f"an\u0303o,x\nRío alto,1\n{other},2\nrío alto,3").levels("año")
    assert len(labels) == 2 and codes[0] == codes[1] != codes[2]


def test_a_gzip_file_is_read_as_its_contents():
    assert_equal(numbers(table(gzip.compress(CLEAN.encode()))), XY)


def test_identifiers_keep_their_digits():
    found = table("id,sex\n007,F\n7,F\n12345678901234567891,F\n12345678901234567892,F")
    assert found.levels("id")[1] == ("007", "7", "12345678901234567891", "12345678901234567892")
    assert found.kind("sex") == "text"


@pytest.mark.parametrize(
    ("data", "options", "phrase"),
    [
        (b"", {}, "no data"),
        (b"x,y\n", {}, "no rows"),
        (b"x,x\n1,2", {}, "named 'x'"),
        (bytes(range(256)) * 4, {}, "is not CSV"),
        (b"PK\x03\x04 cut short", {}, "damaged"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "damaged"),
        (CLEAN.encode("utf-16-le"), {}, "zero bytes.*utf-16-le"),
        (b"PAR1 cut short PAR1", {}, "damaged"),
        (b"x\n1", {"encoding": "klingon"}, "unknown encoding"),
        (b"\xe9\n1", {"encoding": "utf-8"}, "option encoding"),
        (b"x\n1", {"sheet": 1}, "only to an xlsx"),
        (b"x\n1", {"skip": "two"}, "skip must"),
        (b"x\n1", {"decimal": ";"}, "decimal must"),
    ],
)
def test_unreadable_files(data, options, phrase):
    with pytest.raises(DataError, match=phrase):
        table(data, **options)


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(DataError, match="is a folder"):
        read(tmp_path)
    with pytest.raises(DataError, match="no file"):
        read(tmp_path / "absent.csv")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    found = as_table("-")
    assert_equal(numbers(found), XY)
    assert found.locate(0) == "line 2 of standard input"


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    page = book.create_sheet("flows")
    for row in [[None, "Title"], [], [None, "x", "ok", "y"], [None, 1.234, True, "2,5"], [None, 2, False, "3,25"]]:
        page.append(row)
    book.save(path)
    expected = {"x": [1.234, 2], "ok": [1, 0], "y": [2.5, 3.25]}
    assert_equal(numbers(as_table(path)), expected)

    book.create_sheet("other").append([1])
    book.save(path)
    with pytest.raises(DataError, match="sheet to 'flows' or 'other'"):
        as_table(path)
    with pytest.raises(DataError, match="did you mean 'flows'"):
        as_table(path, sheet="flow")
    assert_equal(numbers(as_table(path, sheet=2, decimal=",")), expected)
    assert as_table(path, sheet="flows").locate(1) == "row 5 of sheet 'flows' of book.xlsx"


def test_parquet_leaves_out_an_unnamed_index(tmp_path):
    pd.DataFrame(XY, index=[7, 3, 5]).to_parquet(tmp_path / "data.parquet")
    assert_equal(numbers(as_table(tmp_path / "data.parquet")), XY)


def test_parquet_strings_are_text_and_its_dictionaries_are_categories():
    texts = ["s10", None, " s2", "s2", "s1"]
    frame = pd.DataFrame({"g": texts, "x": list("12345"), "c": pd.Categorical(list("12345"), list("54321"))})
    found = table(frame.to_parquet(row_group_size=2))
    assert_equal(found.levels("g"), ([2, -1, 1, 1, 0], ("s1", "s2", "s10")))
    assert_array_equal(found.numbers("x"), [1, 2, 3, 4, 5])
    assert (found.kind("x"), found.kind("c"), found.levels("c")[1]) == ("number", "text", tuple("54321"))


def _large(rows=1000):
    random = np.random.default_rng(1)
    lines = [f"{value:.4f},{count},site{count % 3}" for count, value in enumerate(random.normal(size=rows))]
    return "\n".join(["x,n,g", *lines]) + "\n"


def test_a_large_file_may_be_overwritten_once_it_is_read(tmp_path):
    path = tmp_path / "large.csv"
    path.write_text(_large(30_000))
    found, expected = as_table(path), pd.read_csv(path)
    assert as_table(path, skip=-1).n_rows == 29_999
    pd.testing.assert_frame_equal(read(path), expected)
    path.write_text("")
    assert_array_equal(found.numbers("x"), expected["x"])
    assert found.locate(29_999) == "line 30001 of large.csv"


def test_doubled_returns_end_one_line_each():
    assert table("x\r\r\n1\r\r\n2\r\r\n").locate(1) == "line 3 of the input"


def _late(line):
    return lambda text: re.sub(r"(?m)^.*,600,site0$", line, text)


# A change to a large file, and whether Arrow should still be the one to read it.
LARGE = {
    "clean": (str, True),
    "crlf and title": (lambda text: ("\ufeffFlows\n\n" + text).replace("\n", "\r\n"), True),
    "bare returns": (lambda text: text.replace("\n", "\r"), True),
    "doubled returns": (lambda text: text.replace(",", "  ").replace("\n", "\r\r\n"), True),
    "doubled returns and short rows": (lambda text: text.replace(",site1", "").replace("\n", "\r\r\n"), True),
    "no header": (lambda text: "\ufeff" + text.partition("\n")[2], True),
    "decimal commas": (lambda text: text.replace(",", ";").replace(".", ","), True),
    "semicolons and whole numbers": (lambda text: re.sub(r"\.\d+", "", text.replace(",", ";")), True),
    "spaces": (lambda text: text.replace(",", " "), True),
    "one column": (lambda text: re.sub(",.*", "", text), True),
    "trailing delimiters": (lambda text: text.replace("\n", ",\n"), True),
    "missing": (_late("NA,,"), True),
    "stray word": (_late("oops,900,site0"), True),
    "blank line": (_late("\noops,900,site0"), True),
    "quoted newline": (_late('1,900,"a\nb"'), True),
    "accent": (_late("1,900,Cañon"), True),
    "padding": (_late(" 1.5 ,NA , site1"), True),
    "thousands": (_late('"1,234.5",900,site0'), True),
    "open quote": (_late('1,900,"a'), False),
    "empty row": (_late(",,"), False),
    "comment": (_late("# a,b,c"), True),
    "error value": (_late("#N/A,900,site0"), True),
    "comment about an error value": (lambda text: re.sub(",.*", "", _late("\n#N/A is a gap")(text)), False),
    "two fenced blocks": (lambda text: re.sub(",.*", "", _late("```\n\n```")(text)), False),
    "declaration below the header": (lambda text: re.sub(",.*", "", _late("")(text)).replace("x", "x\nsep=;"), True),
    "ragged": (_late("1,2,3,4"), False),
    "last cells left off": (lambda text: _late("\noops")(text).replace(",site1\n", "\r\n"), True),
    "total": (lambda text: text + "Total,1,\n", True),
    "Markdown fence": (lambda text: f"```csv\n{text}```\n", True),
    "footnote": (lambda text: text + "Source: us,,\n", True),
    "aligned": (lambda text: text.replace(",", "   ").replace("\n", " \n  "), True),
    "utf-16": (lambda text: text.encode("utf-16"), True),
    "a late Western accent": (lambda text: _late("1,900,Cañon")(text).encode("cp1252"), True),
    "comments and a stray word": (lambda text: _late("# a\n#\noops,900,site0")(text) + "# end\n", True),
    "aligned, with a stray word": (lambda text: _late("\noops,900,site0")(text).replace(",", "  "), True),
    "unlabelled mean": (lambda text: text + ",499.5,\n", True),
    "unlabelled total": (lambda text: text + ",499500,\n\nSource: us\n", True),
}


def _everything(text, **options):
    try:
        found = table(text, **options)
        outcome = [found.names, found.locate(0), found.locate(found.n_rows - 1)]
        outcome += [(found.kind(name), found.levels(name)) for name in found.names]
    except DataError as error:
        return str(error)
    for name in found.names:
        try:
            outcome.append(found.numbers(name))
        except DataError as error:
            outcome.append(str(error))
    return outcome


@pytest.mark.parametrize("skip", [None, -2, [3, 700]])
@pytest.mark.parametrize(("change", "is_regular"), LARGE.values(), ids=LARGE)
def test_the_reader_for_large_files_agrees_with_the_general_one(change, is_regular, skip, monkeypatch):
    text = change(_large())
    expected = _everything(text, skip=skip)
    monkeypatch.setattr("thetahat.tables.files._BULK_BYTES", 0)
    if is_regular and not isinstance(skip, list):
        monkeypatch.delattr("thetahat.tables.files.from_rows")
    assert_equal(_everything(text, skip=skip), expected)


@pytest.mark.parametrize("labels", ["wxyz", "yn"])
def test_a_column_named_y_beside_one_that_holds_that_letter(labels, tmp_path):
    path = tmp_path / "letters.csv"
    path.write_text("y,answer\n" + "".join(f"{k}.5,{labels[k % len(labels)]}\n" for k in range(24)))
    assert th.fit(path, "y ~ normal").params["loc"] == pytest.approx(12)
