"""The errors that users catch, and the phrases that their messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from thetahat.messages import Message

# Controls, line breaks, and the marks that reverse the direction of the text after them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Spell out the characters that would act on a terminal instead of showing, apart from those to `keep`."""
    if isinstance(text, Message):  # It keeps its options, unless one has such a character in its value.
        return Message(*(part if (safe := printable(str(part), keep)) == str(part) else safe for part in text.parts))
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


class Error(Exception):
    """Base of every error that thetahat raises on purpose. Its message is safe to print, whatever it quotes."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


class DataError(Error, ValueError):
    """The data cannot be read, or cannot come from the model."""


class ModelError(Error, ValueError):
    """The model text, or an option, is wrong."""


class FitError(Error, RuntimeError):
    """No estimate exists, or none could be verified. `partial` holds what was reached, if anything."""

    def __init__(self, message: str, partial: Any = None) -> None:
        super().__init__(message)
        self.partial = partial

    def __reduce__(self) -> tuple[Any, ...]:
        """The message alone crosses to another process: an unverified result cannot be saved."""
        return type(self), self.args


class UnidentifiedError(ModelError, FitError):
    """The data cannot tell some parameters apart: a mistake in the model, and a fit with no estimate."""


class NotApplicableError(ModelError):
    """The method has no meaning for this model."""


def named_error(name: str, message: str) -> Error:
    """An error that was recorded by the name of its class."""
    kinds = {each.__name__: each for each in (DataError, ModelError, NotApplicableError, UnidentifiedError)}
    return kinds.get(name, FitError)(message)


def listing(names: Iterable[object], last: str = "and", most: int = 12) -> str:
    """Join names as "a, b and c", cutting a long list short."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def end_text(end: float) -> str:
    """An end of a range, with the infinite ones in words."""
    return f"{end:g}".replace("-inf", "minus inf").replace("inf", "infinity")


def to_install(extra: str) -> str:
    return f'run pip install ".[{extra}]" in the folder of thetahat\'s source'


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among the known ones, with the nearest spelling."""
    by_folded = {choice.casefold(): choice for choice in known}
    close = get_close_matches(str(name).casefold(), by_folded, n=1)
    if close:
        return f"unknown {kind} {name!r}; did you mean {by_folded[close[0]]!r}?"
    choices = listing(by_folded.values(), "or", most=60)
    return f"unknown {kind} {name!r}" + (f"; choose from {choices}" if choices else "")
