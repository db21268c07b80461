"""Whatever the bytes, the reader raises only our own errors; and what it reads is what was written."""

import csv
import io
from contextlib import suppress
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from thetahat import Error
from thetahat.tables import as_table

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

CELLS = [
    *["", " ", "0", "1", "2", "007", "1.5", "1,5", "1,234", "1.234,5", "1 234", "-", "−3", "5%", "$4", "(2)", "1e999"],
    *["x", "y", "NA", "inf", "true", "F", "Total", "Source: us", "# c", "#N/A", "m/s", "<1", "2020", "2020-01-02"],
    *['"', '""', '"a\nb"', "sep=;", "é", "²", "٣", "9" * 400],
]
tables = st.builds(
    lambda rows, delimiter, ending, repeats: ending.join(map(delimiter.join, rows[:1] + rows[1:] * repeats)),
    st.lists(st.lists(st.sampled_from(CELLS), max_size=4), max_size=7),
    st.sampled_from([",", ";", "\t", " ", "|"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([1, 1, 25, 90]),
)
contents = st.one_of(
    st.builds(str.encode, tables),
    st.builds(str.encode, tables | st.text(), st.sampled_from(["utf-8", "utf-16", "gb18030"])),
    st.builds(bytes.__add__, st.sampled_from([b"", b"PK\x03\x04", b"PAR1", b"\x1f\x8b", b"\xff\xfe"]), st.binary()),
)
options = st.fixed_dictionaries(
    {},
    optional={
        "skip": st.integers(-3, 3) | st.lists(st.integers(1, 5)),
        "decimal": st.sampled_from(".,"),
        "encoding": st.sampled_from(["utf-8", "latin-1"]),
        "na": st.sampled_from(CELLS),
    },
)


@seeded
@given(contents, options, st.sampled_from([0, 10**6]))
def test_the_reader_raises_only_its_own_errors(data, options, bulk_bytes):
    with suppress(Error), mock.patch("thetahat.tables.files._BULK_BYTES", bulk_bytes):
        table = as_table(io.BytesIO(data), **options)
        assert table.locate(table.n_rows - 1)
        for source in (table, as_table(table.to_frame())):
            for name in source.names:
                assert len(source.levels(name)[0]) == table.n_rows
                with suppress(Error):
                    assert len(source.numbers(name)) == table.n_rows


@seeded
@given(st.text(st.characters(categories=["L", "S"]), min_size=1, max_size=4), st.booleans())
def test_utf_8_is_never_taken_for_another_encoding(word, leads):
    text = f"{word} a,y\n1.5,2\n" if leads else f"y,a {word}\n1.5,2\n"
    assert as_table(io.BytesIO(text.encode())).names == as_table(io.StringIO(text)).names


values = st.integers(-3000, 3000) | st.floats(allow_nan=False) | st.integers(-(10**6), 10**6).map(lambda n: n / 1000)


@seeded
@given(
    st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[values] * width), min_size=1, max_size=6)),
    st.sampled_from([",", ";", "\t", " "]),
    st.sampled_from(".,"),
)
def test_numbers_are_read_exactly_or_refused(rows, delimiter, decimal):
    names = ["a", "b", "c"][: len(rows[0])]
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows(
        [names, *([repr(v).replace(".", decimal) for v in r] for r in rows)]
    )

    def read_back(**options):
        table = as_table(io.StringIO(stream.getvalue()), not_na=[x for row in rows for x in row], **options)
        return list(zip(*(table.numbers(name).tolist() for name in names), strict=True))

    assert read_back(decimal=decimal) == rows
    with suppress(Error):
        assert read_back() == rows
