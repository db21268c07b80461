"""The page on families stays true."""

import re
from pathlib import Path

import pytest

from thetahat.families import FAMILIES, describe

PAGE = Path(__file__).parents[2] / "docs" / "families.md"


def test_the_table_lists_every_family():
    lines = {line.split("`")[1]: line for line in PAGE.read_text("utf-8").splitlines() if line.startswith("| `")}
    for record in describe():
        for text in (*record["parameters"], *record["aliases"], record["in_scipy"], record["in_r"]):
            assert text in lines[record["name"]]


def test_the_declared_family_reaches_its_closed_form_estimate(monkeypatch):
    monkeypatch.setitem(FAMILIES, "lindley", None)
    names = {"__name__": "manual"}
    exec(re.search(r"```python\n([^`]*@register.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], names)
    mean = names["waits"].mean()
    exact = (1 - mean + ((mean - 1) ** 2 + 8 * mean) ** 0.5) / (2 * mean)
    assert names["th"].fit(names["waits"], "lindley").params["theta"] == pytest.approx(exact, rel=1e-6)
