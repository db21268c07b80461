import csv
import io

import pandas as pd
import pytest

from thetahat import DataError, read
from thetahat.tables import write_table


def test_text_cannot_become_a_formula_and_numbers_stay_numbers():
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "a\r=1", "-1", ""]
    frame = pd.DataFrame({"=name": texts, "kind": pd.Categorical(texts), "mixed": ["=1", *[-1.5] * 7], "x": -2.5})
    stream = io.StringIO()
    write_table(frame, stream)
    header, *rows = csv.reader(io.StringIO(stream.getvalue()))
    safe = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "'\t=1", "a\n=1", "-1", ""]
    assert header[0] == "'=name"
    assert [row[0] for row in rows] == [row[1] for row in rows] == safe
    assert [row[2:] for row in rows[:2]] == [["'=1", "-2.5"], ["-1.5", "-2.5"]]
    assert frame["=name"].tolist() == texts


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_a_written_table_reads_back(tmp_path, suffix):
    frame = pd.DataFrame({"站": ["a, b", "c"], "x": [0.1 + 0.2, -1e-300]})
    write_table(frame.set_index("站"), tmp_path / f"out{suffix}")
    pd.testing.assert_frame_equal(read(tmp_path / f"out{suffix}"), frame, check_exact=True)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    class Interrupting:
        def __str__(self):
            raise KeyboardInterrupt

    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(pd.DataFrame({"x": [Interrupting()]}), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["absent/out.csv", "out.docx", "."])
def test_places_that_cannot_be_written(tmp_path, name):
    with pytest.raises(DataError, match="cannot write"):
        write_table(pd.DataFrame({"x": [1]}), tmp_path / name)
