"""The parts of a report, and the one HTML file that holds them."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Literal

import jinja2
import matplotlib.style

from thetahat import __version__
from thetahat.errors import printable
from thetahat.output.grid import Grid
from thetahat.output.plots.canvas import Panel, Sheet, detached
from thetahat.progress import task
from thetahat.tables.writing import atomic_path

_SIZES = {False: (4.6, 3.3), True: (3.2, 2.3)}
# The names of groups would repeat from one picture to the next, and the style sheet would reach the whole page.
_UNWANTED = re.compile(r'(?<=<g) id="[^"]*"|<style.*?</style>| xmlns(?::xlink)?="[^"]*"(?=[^<]*>)', re.DOTALL)


@dataclass(frozen=True)
class Finding:
    grade: Literal["good", "neutral", "doubtful", "bad"]
    headline: str
    detail: str = ""


@dataclass(frozen=True)
class Picture:
    svg: str
    description: str


@dataclass(frozen=True)
class Section:
    heading: str
    code: Sequence[str] = ()
    grids: Sequence[Grid] = ()
    pictures: Sequence[Picture] = ()
    small: bool = False
    asides: Sequence[str] = ()
    notes: Sequence[str] = ()


def _picture(panel: Panel, size: tuple[float, float], salt: str) -> Picture:
    """Draw a panel as inline SVG, whose text stays text for the browser's fonts. The salt keeps identifiers apart."""
    settings = {"svg.fonttype": "none", "svg.hashsalt": salt}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, text = detached(Sheet([panel], cell=size)), io.StringIO()
        figure.savefig(text, format="svg", dpi=160, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    ax, svg = figure.axes[0], text.getvalue()
    description = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel()]))
    return Picture(_UNWANTED.sub("", svg[svg.index("<svg") :]), f"Plot of {description}")


def gallery(heading: str, sheets: Iterable[Sheet], asides: Sequence[str] = (), small: bool = False) -> Section:
    """Return a section with a picture for each panel, so that they flow into one column on a phone."""
    pictures, captions = list[Picture](), dict.fromkeys(asides)
    with task("Drawing the report") as advance:
        for sheet in sheets:
            width, height = _SIZES[small]
            if sheet.cell is not None and not (small and sheet.cell[1] < 3.5):
                height = max(height, sheet.cell[1])
            captions[sheet.caption] = None
            for panel in filter(None, [*sheet.above, *sheet.panels]):
                pictures.append(_picture(panel, (width, height), f"{heading} {len(pictures)}"))
                advance(1)
    return Section(heading, pictures=pictures, small=small, asides=list(captions))


def _as_shown(value: object) -> object:
    """Spell out the control characters of plain text. Markup of our own making passes as it is."""
    return printable(value, keep="\n") if type(value) is str else value


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    findings: Sequence[Finding]
    sections: Sequence[Section]

    def write(self, path: str | PathLike[str]) -> Path:
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined, finalize=_as_shown
        )
        template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
        with atomic_path(path) as draft:
            draft.write_text(template.render(vars(self), version=__version__), "utf-8")
        return Path(path).expanduser()
