"""Users' names as plain text, in a font that has their letters."""

from __future__ import annotations

from functools import cache
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_USUAL = "DejaVu Sans"


def shorten(text: str, most: int) -> str:
    """Put text on one line, and cut out the middle if it is long: names often differ only at their ends."""
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def plain(text: str, size: float) -> dict[str, Any]:
    """Text properties that show `text` as it is, never as mathematics."""
    others = dict.fromkeys(filter(None, (_family_with(letter) for letter in text if not letter.isascii())))
    return {"fontsize": size, "parse_math": False, "usetex": False, "fontfamily": ["sans-serif", *others]}


@cache
def _installed() -> list[str]:
    """Font files, plain upright ones first. The system is asked, as Matplotlib's list may predate a font."""

    def oddness(path: str) -> tuple[int, str]:
        words = ("bold", "italic", "oblique", "light", "thin", "black", "serif", "mono")
        return sum(word in path.lower() for word in words), path

    return [font_manager.findfont(_USUAL), *sorted(font_manager.findSystemFonts(), key=oddness)]


@cache
def _family_with(letter: str) -> str | None:
    """The name of an installed font that has this letter. It is tried first for later letters, which then match."""
    paths = _installed()
    for place, path in enumerate(paths):
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        if font.scalable and font.get_char_index(ord(letter)):
            if all(each.name != font.family_name for each in font_manager.fontManager.ttflist):
                font_manager.fontManager.addfont(path)
            paths.insert(min(place, 1), paths.pop(place))
            return font.family_name
    return None
