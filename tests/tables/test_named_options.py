"""An error keeps the options that it names as parts, so that the command line can spell them as flags."""

import io
import re

import pytest

import thetahat as th
from thetahat.messages import spelled

ROWS = "".join(f"a,{k}.5,{k}\n" for k in range(1, 13))
TEXT = "g,y,t\n" + ROWS
CASES = [
    (TEXT + "a,lost,13\n", "y ~ normal", {}, "na"),
    (TEXT + "a,ND,13\n", "y ~ normal", {}, "na"),
    (TEXT + "a,-9999,13\n", "y ~ normal", {}, "not_na"),
    (TEXT + "NA,3.5,13\n", "y ~ g", {}, "not_na"),
    (TEXT + "a,,13\n", "y ~ normal", {}, "missing"),
    (TEXT + "a,3.5,\n", "y ~ normal", {"where": "t > 1"}, "where"),
    (TEXT + "Total,500,\n", "y ~ normal", {}, "skip"),
    (TEXT + "a,84,13\n", "y ~ normal", {}, "skip"),
    (TEXT + "a,1,2,3\n", "y ~ normal", {}, "skip"),
    ("g;y\na;1.234\nb;2.345\nc;3.456\n", "y ~ normal", {}, "decimal"),
    ("1,5\n2,5\n3,5\n", "normal", {}, "decimal"),
    (TEXT.replace("g,", "é,").encode("cp1252"), "y ~ normal", {"where": "e > 1"}, "encoding"),
    (TEXT, "y ~ normal", {"sheet": 2}, "sheet"),
    (TEXT, "y ~ normal", {"per_year": 2, "years": 2}, "years"),
    (TEXT, "y ~ lag(y)", {"counts": "t"}, "counts"),
    (TEXT, "y ~ lag(y)", {"series": "h"}, "series"),
]


@pytest.mark.parametrize(("text", "model", "options", "named"), CASES)
def test_an_error_marks_each_option_that_it_names(text, model, options, named):
    with pytest.raises(th.Error) as caught:
        th.fit(io.BytesIO(text if isinstance(text, bytes) else text.encode()), model, **options)
    marked = spelled(caught.value, lambda option: f"<{option.name}>")
    assert f"<{named}>" in marked and not re.search(r"\w=|option \w", marked)
