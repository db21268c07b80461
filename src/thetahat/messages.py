"""Messages that know where they name an option, so that each interface can spell it in its own way."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from string import Formatter
from typing import Any, NamedTuple


class Option(NamedTuple):
    """An option in a message, with a value to give it or none. A `bare` one is named without its equals sign."""

    name: str
    value: Any = None
    bare: bool = False

    def __str__(self) -> str:
        is_json = isinstance(self.value, str | dict | list)
        value = json.dumps(self.value, ensure_ascii=False) if is_json else "" if self.value is None else self.value
        return self.name if self.bare else f"{self.name}={value}"


class Message(str):
    """Text in Python's spelling that keeps its parts. `+` and `message` keep them; an f-string or `join` does not."""

    parts: tuple[str | Option, ...]

    def __new__(cls, *pieces: object) -> Message:
        parts = tuple(part for piece in pieces for part in _parts_of(piece))
        text = super().__new__(cls, "".join(map(str, parts)))
        text.parts = parts
        return text

    def __add__(self, other: str) -> Message:
        return Message(self, other)

    def __radd__(self, other: str) -> Message:
        return Message(other, self)


def _parts_of(piece: object) -> tuple[str | Option, ...]:
    if isinstance(piece, BaseException) and len(piece.args) == 1:
        piece = piece.args[0]
    return piece.parts if isinstance(piece, Message) else (piece if isinstance(piece, Option) else str(piece),)


def message(template: str, /, *pieces: object, **values: Any) -> Message:
    """Fill a literal template: `{}` takes the next piece, and `{name}` is that option, with its value if given.

    `message("{} cannot be used; set {skip}", row, skip=2)` reads `skip=2` in Python and `--skip 2` in a terminal.
    `{name:bare}` is the option's name alone. Users' text goes in as a piece, never into the template.
    """
    remaining, parts = iter(pieces), list[object]()
    for text, field, style, _ in Formatter().parse(template):
        parts.append(text)
        if field is not None:
            parts.append(Option(field, values.get(field), style == "bare") if field else next(remaining))
    return Message(*parts)


def spelled(text: object, spell: Callable[[Option], str]) -> str:
    """Return a message or an error as text, with `spell` applied to each option that it names."""
    return "".join(spell(part) if isinstance(part, Option) else part for part in _parts_of(text))


def as_precise(value: float, se: float) -> str:
    """Return a value with four digits, or with as many as it takes to show a tenth of its standard error."""
    ratio = abs(value) / se if se > 0 else 0
    return f"{value:.{min(int(math.log10(ratio)) + 2, 15) if 1e3 <= ratio < math.inf else 4}g}"
