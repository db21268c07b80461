"""The files that a command reads and writes, checked before the work begins."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from thetahat.errors import ModelError, listing

TABLES, IMAGES, PAGES = (".csv", ".tsv", ".txt", ".parquet", ".pq"), (".png", ".svg", ".pdf"), (".html", ".htm")


class Destination(click.Path):
    """A file that can be written, with one of these suffixes if any are named."""

    def __init__(self, suffixes: tuple[str, ...] = (), allow_dash: bool = False) -> None:
        super().__init__(dir_okay=False, readable=False, writable=True, allow_dash=allow_dash)
        self.suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text = str(super().convert(os.path.expanduser(value), param, ctx))
        if text == "-" and self.allow_dash:
            return text
        if text == "-" or not os.path.basename(text):
            self.fail(f"{text!r} is not the name of a file", param, ctx)
        if os.path.exists(text) and not os.path.isfile(text):  # A pipe or a device.
            return text
        folder = os.path.dirname(text) or os.curdir
        if self.suffixes and Path(text).suffix.lower() not in self.suffixes:
            self.fail(f"the name {text!r} must end in {listing(self.suffixes, 'or')}", param, ctx)
        if not os.path.isdir(folder):
            self.fail(f"there is no folder {folder!r}", param, ctx)
        if not os.access(folder, os.W_OK):
            self.fail(f"the folder {folder!r} is not writable", param, ctx)
        return text


def _identity(path: str | os.PathLike[str]) -> object:
    """A key that is the same for every name of one file, and for standard input that is redirected from it."""
    path = os.path.expanduser(path)
    with suppress(OSError, ValueError, AttributeError):
        found = os.stat(sys.stdin.fileno() if path == "-" else path)
        if found.st_ino:  # On Windows it is 0 for pipes, devices and the files of some network drives.
            return found.st_dev, found.st_ino
    return os.path.normcase(os.path.realpath(path))


def keep_apart(inputs: Iterable[str | os.PathLike[str] | None], outputs: Iterable[str | None]) -> None:
    """Refuse an output that would overwrite an input or another output."""
    read = [path for path in inputs if path is not None]
    if read.count("-") > 1:
        raise click.UsageError("only one input can come from standard input")
    taken = dict.fromkeys(map(_identity, read), "is an input of this command")
    for path in outputs:
        if path is not None and path != "-":
            if reason := taken.get(_identity(path)):
                raise click.UsageError(f"{path!r} {reason}; choose another name to write to")
            taken[_identity(path)] = "is named for two outputs"


def model_source(argument: str | None, file: str | None) -> str | None:
    """The file that holds the model, or None if the argument is the model. A family's name is never a file's."""
    from thetahat.families import FAMILIES

    if (argument is None) == (file is None):
        raise click.UsageError("give the model either as MODEL, such as gamma, or with --model-file")
    if argument is None or argument in FAMILIES:
        return file
    path = os.path.expanduser(argument)
    exists = os.path.exists(path) and not os.path.isdir(path)
    return argument if argument == "-" or exists or re.fullmatch(r"[\w./\\:-]*\.[A-Za-z]+", argument) else None


def model_from(argument: str | None, source: str | None) -> str | Path | None:
    if source != "-":
        return argument if source is None else Path(source).expanduser()
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError as error:
        raise ModelError(f"cannot read the model from standard input: {error}") from None
