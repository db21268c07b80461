"""Rerun the manual's examples, rewrite their printed output and redraw their pictures.

    python docs/refresh.py [PAGE ...]

`tests/test_docs.py` runs the same examples and compares. The examples of a page share their variables and a folder.

| In a page | Meaning |
| --- | --- |
| A `python` block | It is run. A `py` block is an outline, and is not. |
| A `text` block right after it | What it prints. Leave the block empty, and this command fills it. |
| A picture right after either | The last figure that it draws. |
| A `console` block | Each `$ thetahat` line is run, and the lines under it are what it prints. |

A block that prints a random result must make that fit itself, in Python and with `seed=`.
"""

import argparse
import copy
import io
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from click.testing import CliRunner
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image

import thetahat as th
from thetahat.algebra.library import FUNCTIONS
from thetahat.cli import main as command_line
from thetahat.families import FAMILIES
from thetahat.samplers.registry import SAMPLERS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LARGEST_PICTURE = 40_000  # bytes

_LINES = r"(?:(?!```).*\n)*"
_PICTURE = r"\n+!\[.*\]\((?P<{}>[^)]+)\)"
EXAMPLE = re.compile(
    rf"^```python\n(?P<code>{_LINES})```(?:{_PICTURE.format('above')})?"
    rf"(?:\n+```text\n(?P<output>{_LINES})```)?(?:{_PICTURE.format('below')})?"
    rf"|^```console\n(?P<session>{_LINES})```",
    re.MULTILINE,
)
_NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")
_FEWEST_RERUNS, _MOST_RERUNS, _MOST_ERRORS = 5, 20, 6
_SEED_STEP = 1_000_003


@dataclass
class Example:
    """An example that has just run. `before` holds the page's variables as it found them."""

    page: Path
    found: re.Match[str]
    printed: str
    before: dict[str, object]
    figure: Figure | None = None

    @property
    def group(self) -> str:
        return "session" if self.found["code"] is None else "output"

    @property
    def shown(self) -> str | None:
        """The output that the page shows, if it shows any."""
        return self.found[self.group]

    @property
    def picture(self) -> Path | None:
        path = self.found["above"] or self.found["below"]
        return self.page.parent / path if path else None

    def agrees(self) -> bool:
        """Return whether the page shows what was printed: the same words, and numbers to their last digit.

        A sampler's draws differ between CPUs as they do between seeds, since one rounding error can change which
        proposal is accepted. So an example that differs is rerun with other seeds for its fits, on the same data.
        That measures the Monte Carlo error of each number, which is zero for one that is not random. The number
        shown must lie within six such errors of the reruns' mean.
        """
        if self.shown is None:
            return True
        words, numbers, rounding = _split(self.shown)
        runs = []
        for count, printed in enumerate(self._runs()):
            its_words, its_numbers, _ = _split(printed)
            if its_words != words:
                continue
            runs.append(its_numbers)
            if count == 0 or len(runs) > _FEWEST_RERUNS:
                error = np.std(runs, axis=0, ddof=1) if count else 0
                if np.all(abs(numbers - np.mean(runs, axis=0)) <= rounding + _MOST_ERRORS * error):
                    return True
        return False

    def _runs(self) -> Iterator[str]:
        """Yield what was printed, and then what is printed with other seeds if the example has a seeded fit."""
        yield self.printed
        seeds: dict[int, int] = {}

        def reseeded(call, shift, *arguments, **keywords):
            if (seed := keywords.get("seed")) is not None:
                keywords["seed"] = seed + shift
                seeds[seed + shift] = seed
            return call(*arguments, **keywords)

        for count in range(1, _MOST_RERUNS + 1 if self.found["code"] else 0):
            calls = {
                name: partial(reseeded, getattr(th, name), count * _SEED_STEP)
                for name in ("fit", "compare", "rank", "sample")
            }
            with patch.multiple(th, **calls):
                printed = _execute(self.found["code"], self.page, _snapshot(self.before))
            if not seeds:
                return
            for used, given in seeds.items():
                printed = printed.replace(str(used), str(given))
            yield printed


def _split(text: str) -> tuple[list[list[str]], np.ndarray, np.ndarray]:
    """Return the words between the numbers, the numbers, and how far rounding may move each.

    Spaces and the lengths of rules are left out, since they follow the widths of the numbers. A whole number is exact.
    """
    parts = _NUMBER.split(re.sub(r"-{3,}", "---", text))
    numbers = [each.replace(",", "") for each in parts[1::2]]
    rounding = []
    for number in numbers:
        digits, _, exponent = number.partition("e")
        decimals = len(digits.partition(".")[2])
        rounding.append(1.001 * 10.0 ** (int(exponent or 0) - decimals) if decimals else 0)
    return [each.split() for each in parts[::2]], np.array(numbers, float), np.array(rounding)


def _snapshot(names: dict[str, object]) -> dict[str, object]:
    """Copy the variables, so that a rerun draws the same data from the page's generators."""
    return {name: copy.deepcopy(x) if isinstance(x, np.random.Generator) else x for name, x in names.items()}


def _tidy(text: str) -> str:
    return "".join(line.rstrip() + "\n" for line in text.splitlines())


def _execute(code: str, page: Path, names: dict[str, object]) -> str:
    with redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, page.name, "exec"), names)
    return _tidy(printed.getvalue())


def _replay(session: str) -> str:
    """Return each command of a terminal session, followed by what it prints."""
    text = ""
    for command in re.findall(r"^\$ (thetahat .*)", session, re.MULTILINE):
        result = CliRunner().invoke(command_line, shlex.split(command)[1:], catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(f"{command}: {result.output}")
        text += f"$ {command}\n{result.stdout}"
    return _tidy(text)


@contextmanager
def running(page: Path) -> Iterator[Iterator[Example]]:
    """Run a page's examples one at a time, in an empty folder and as on a terminal of 100 columns."""

    def examples() -> Iterator[Example]:
        names: dict[str, object] = {"__name__": "example"}
        for found in EXAMPLE.finditer(page.read_text("utf-8")):
            pyplot.close("all")
            before = _snapshot(names)
            printed = _replay(found["session"]) if found["code"] is None else _execute(found["code"], page, names)
            yield Example(page, found, printed, before, pyplot.gcf() if pyplot.get_fignums() else None)

    pyplot.switch_backend("agg")
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(patch.dict(os.environ, COLUMNS="100"))
        stack.enter_context(pd.option_context("display.width", 100, "display.max_columns", 20))
        for registry in (FAMILIES, FUNCTIONS, SAMPLERS):
            stack.enter_context(patch.dict(registry))
        stack.callback(pyplot.close, "all")
        yield examples()


def _draw(figure: Figure, path: Path) -> None:
    """Save the figure as a PNG with a palette, at the highest resolution that keeps it small."""
    for dpi in (100, 90, 80, 70, 60):
        figure.savefig(full := io.BytesIO(), format="png", dpi=dpi)
        Image.open(full).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
        if path.stat().st_size <= LARGEST_PICTURE:
            return


def refresh(page: Path) -> None:
    """Rewrite the output that a page shows, and redraw its pictures."""
    text, pieces, done = page.read_text("utf-8"), [], 0
    with running(page) as examples:
        for example in examples:
            if example.picture:
                if example.figure is None:
                    raise RuntimeError(f"the example above {example.picture.name} draws no figure")
                _draw(example.figure, example.picture)
            if example.shown is not None:
                start, end = example.found.span(example.group)
                pieces += [text[done:start], example.printed]
                done = end
    page.write_text("".join([*pieces, text[done:]]), "utf-8", newline="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, metavar="PAGE", help="such as docs/gallery.md; by default, all")
    for each in parser.parse_args().pages or PAGES:
        print(os.path.relpath(each), flush=True)
        refresh(each.resolve())
