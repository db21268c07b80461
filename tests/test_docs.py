"""The manual's examples print what it shows, and its links lead somewhere. `docs/refresh.py` has the conventions."""

import difflib
import re
from dataclasses import replace

import pytest
from refresh import EXAMPLE, LARGEST_PICTURE, PAGES, ROOT, refresh, running

WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))]


def faults(page):
    """A diff for each example whose output is not what the page shows, and a line for each picture not drawn."""
    found = []
    with running(page) as examples:
        for example in examples:
            if example.picture and example.figure is None:
                found.append(f"nothing draws {example.picture.name}")
            if not example.agrees():
                sides = example.shown.splitlines(), example.printed.splitlines()
                found.append("\n".join(difflib.unified_diff(*sides, "shown", "printed", lineterm="")))
    return found


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_print_what_is_shown(page):
    if found := faults(page):
        pytest.fail("\n\n".join([*found, f"If that is right, run: python docs/refresh.py {page.relative_to(ROOT)}"]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], path


def test_every_picture_is_small_and_drawn_by_an_example():
    examples = [(page, found) for page in PAGES for found in EXAMPLE.finditer(page.read_text("utf-8"))]
    drawn = {page.parent / path for page, found in examples if (path := found["above"] or found["below"])}
    assert drawn == set((ROOT / "docs/pictures").iterdir())
    assert not [path.name for path in drawn if path.stat().st_size > LARGEST_PICTURE]


def page_of(folder, code, output="", between=""):
    page = folder / "page.md"
    page.write_text(f"```python\n{code}\n```\n\n{between}```text\n{output}```\n", "utf-8")
    return page


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("n = 60, status: ok\n------\nloc 1,252.83 -3.1e-05\n", True),
        ("n = 60,  status: ok\n---------\nloc   1,252.84  -3.2e-05\n", True),
        ("n = 60, status: boundary\n------\nloc 1,252.83 -3.1e-05\n", False),
        ("n = 61, status: ok\n------\nloc 1,252.83 -3.1e-05\n", False),
        ("n = 60, status: ok\n------\nloc 1,252.85 -3.1e-05\n", False),
        ("n = 60, status: ok\n------\nloc 1,252.83 3.1e-05\n", False),
        ("n = 60, status: ok\n------\nloc 1,252.83 -3.1e-06\n", False),
        ("n = 60, status: ok\n------\nloc 1,252.83\n", False),
        ("", False),
    ],
)
def test_words_must_be_the_same_and_numbers_to_their_last_digit(tmp_path, shown, same):
    page = page_of(tmp_path, r'print("n = 60, status: ok\n------\nloc 1,252.83 -3.1e-05")', shown)
    assert (not faults(page)) == same


def test_only_a_samplers_numbers_may_move_and_only_by_their_monte_carlo_error(tmp_path):
    code = """
fits = th.compare(rng.gumbel(10, 2, 50), "gumbel", methods=["mle", "mcmc"], seed={})
print(f"mle {{fits['mle'].params['loc']:.4f}} mcmc {{fits['mcmc'].params['loc']:.4f}}")"""
    setup = "import numpy as np, thetahat as th\nrng = np.random.default_rng(0)\n```\n```python"

    with running(page_of(tmp_path, setup + code.format(2))) as examples:
        *_, elsewhere = examples  # Another seed stands in for another CPU.
    _, mle, _, mcmc = elsewhere.printed.split()
    with running(page_of(tmp_path, setup + code.format(1))) as examples:
        *_, example = examples

        def accepts(shown):
            found = EXAMPLE.search(f"```python\n{example.found['code']}```\n```text\n{shown}\n```")
            return replace(example, found=found).agrees()

        assert example.printed != elsewhere.printed
        assert accepts(f"mle {mle} mcmc {mcmc}")
        assert not accepts(f"mle {mle} map {mcmc}")
        assert not accepts(f"mle {float(mle) + 0.0003:.4f} mcmc {mcmc}")
        assert not accepts(f"mle {mle} mcmc {float(mcmc) + 0.1:.4f}")  # A third of the posterior's sd.


def test_refresh_mends_a_page(tmp_path):
    code = "from matplotlib import pyplot\npyplot.plot([1, 2])\nprint(2 + 2)"
    page = page_of(tmp_path, code, "5\n", between="![A line](line.png)\n\n")
    page.write_text(page.read_text("utf-8") + "\n```console\n$ thetahat --version\nold\n```\n", "utf-8")
    assert len(faults(page)) == 2
    refresh(page)
    assert not faults(page)
    assert "```text\n4\n```" in page.read_text("utf-8")
    assert (tmp_path / "line.png").stat().st_size
