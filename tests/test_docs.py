"""The manual's examples run, page by page, and its links lead somewhere. A block marked `py` is only an outline."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest

from thetahat.algebra.library import FUNCTIONS
from thetahat.families import FAMILIES
from thetahat.samplers.registry import SAMPLERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    with patch.dict(FAMILIES), patch.dict(FUNCTIONS), patch.dict(SAMPLERS):
        for example in EXAMPLE.findall(page.read_text("utf-8")):
            exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#\s]+)", re.sub(r"`[^`]*`", "", page.read_text("utf-8")))
    assert not [target for target in targets if not (page.parent / target).exists()]
