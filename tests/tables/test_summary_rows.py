import io
import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from thetahat import DataError
from thetahat.tables import as_table

Y = np.random.default_rng(0).normal(50, 10, 48).round(1)
A, B = Y[:24], Y[24:]


def rows(values, label=None):
    return [[label or f"s{n}", y] for n, y in enumerate(values.tolist())]


def row(label, value):
    return [[label, round(float(value), 2)]]


LEFT_OUT = {
    "mean and SD": rows(Y) + row("Mean", Y.mean()) + row("SD", Y.std(ddof=1)),
    "a long run": rows(Y) + row("N", 48) + row("Min", Y.min()) + row("Max", Y.max()) + row("Median", np.median(Y)),
    "at the top": row("Total:", Y.sum()) + row("Count", 48) + rows(Y),
    "between blocks": rows(A) + row("Subtotal", A.sum()) + rows(B) + row("Subtotal", B.sum()) + row("Total", Y.sum()),
    "above blocks": row("Summe", A.sum()) + rows(A) + row("Summe", B.sum()) + rows(B),
    "named": rows(A, "A") + row("Site A total", A.sum()) + rows(B, "B") + row("Site B total", B.sum()),
    "groups at the end": rows(A, "A") + rows(B, "B") + row("A mean", A.mean()) + row("B mean", B.mean()),
    "unlabelled": rows(Y) + row("", Y.mean()) + row("", Y.std(ddof=1)),
    "a laboratory's": rows(Y) + row("%RSD", 100 * Y.std(ddof=1) / Y.mean()),
    "quartiles": rows(Y) + row("Q1", np.quantile(Y, 0.25)) + row("Q3", np.quantile(Y, 0.75)),
    "hinges": rows(Y) + row("Lower quartile", np.median(np.sort(Y)[:24])) + row("Q3", np.median(np.sort(Y)[24:])),
    "their range": rows(Y) + row("IQR", np.ptp(np.quantile(Y, [0.25, 0.75]))),
    "a total of quarters": [[f"Q{n % 4 + 1}", y] for n, y in enumerate(Y.tolist())] + row("Total", Y.sum()),
    "in Chinese": rows(Y) + row("合计", Y.sum()) + row("平均值", Y.mean()),
    "among years": [[1950 + n, y] for n, y in enumerate(Y.tolist())] + row("Average", Y.mean()),
    "below a person": rows(Y[:-1]) + row("Max", Y[-1]) + row("Total", Y.sum()),
}


@pytest.mark.parametrize("body", LEFT_OUT.values(), ids=LEFT_OUT)
def test_summaries_are_left_out_with_a_note(body, from_file):
    table = from_file([["site", "y"], *body])
    assert_array_equal(table.numbers("y"), Y)
    assert "summaries" in table.notes[0]


DATA = {
    "people": row("Max", Y[0]) + rows(Y[1:20]) + row("Max Weber", Y[20]) + rows(Y[21:-1]) + row("Min", Y[-1]),
    "states": rows(Y[:-2]) + row("ND", Y[-2]) + row("SD", Y[-1]),
    "lost labels": rows(Y[:-2]) + row("", Y[-2]) + row("", Y[-1]),
    "questions": [[f"Q{n + 1}", y] for n, y in enumerate(Y.tolist())],
    "quarters": [[f"{2000 + n // 4} Q{n % 4 + 1}", y] for n, y in enumerate(Y.tolist())],
    "a company": rows(Y[:20]) + row("Total", Y[20]) + rows(Y[21:]),
    "an analyte": rows(Y[:-1]) + row("Total nitrogen", Y[-1]),
    **{
        "-".join(levels): [[level, y] for level, y in zip(levels * 24, Y.tolist(), strict=False)]
        for levels in (["min", "mean", "max"], ["N", "E", "S", "W"], ["Poor", "Fair", "Good", "Average"])
    },
    "a sorted level": rows(Y[:8], "Average") + rows(Y[8:], "Good"),
}


@pytest.mark.parametrize("body", DATA.values(), ids=DATA)
def test_levels_that_are_named_like_summaries_stay(body, from_file):
    table = from_file([["site", "y"], *body])
    assert_array_equal(table.numbers("y"), Y)
    assert not table.notes


IN_DOUBT = {
    "out of date": rows(Y) + row("Total", 1234),
    "out of date between blocks": rows(A) + row("Total", 1000) + rows(B) + row("Total", 1100),
    "a percentile": rows(Y) + row("95th percentile", np.quantile(Y, 0.95)),
    "unknown statistics": rows(Y) + row("Mean", Y.mean()) + row("Skewness", 0.1) + row("CV", 0.2),
    "describe": rows(Y) + [list(pair) for pair in pd.Series(Y).describe().items()],
    "a count between blocks": rows(A) + row("N", 24) + rows(B),
    "a count of something else": rows(Y) + row("Count", 50),
    "text for a number": [*rows(Y), ["Mean", "50 ± 10"]],
}


@pytest.mark.parametrize("body", IN_DOUBT.values(), ids=IN_DOUBT)
def test_a_row_in_doubt_is_refused_with_the_skip_that_mends_it(body, from_file):
    with pytest.raises(DataError, match="looks like a summary") as caught:
        from_file([["site", "y"], *body])
    skip = literal_eval(re.search(r"skip=(-\d+|\[.*?\])", str(caught.value))[1])
    assert_array_equal(from_file([["site", "y"], *body], skip=skip).numbers("y"), Y)
    assert from_file([["site", "y"], *body], skip=0).n_rows == len(body)


def test_a_total_is_found_among_many_unique_labels():
    text = "id,y\n" + "".join(f"s{n},{n % 7}\n" for n in range(35_000))
    assert as_table(io.StringIO(text + "GRAND TOTAL,105000\n")).n_rows == 35_000


def test_rows_keep_their_lines_and_a_counter_stays_hidden():
    table = as_table(io.StringIO(",y,z\n0,1.5,a\n1,2,b\nTotal,3.5,\n2,4,c\n3,oops,d\n4,1,e\nTotal,5,\n"))
    assert table.names == ("y", "z")
    with pytest.raises(DataError, match="'oops' in column 'y', line 6"):
        table.numbers("y")
