"""Standard output, standard error and the exit status."""

import errno
import io
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import click

from thetahat.cli.spelling import as_flags
from thetahat.errors import DataError, Error, FitError, ModelError, printable

_STATUS = {DataError: 3, ModelError: 4, FitError: 5, Error: 1}
_INTERRUPTED = 130
_PIPED_WIDTH, _WIDEST = 100, 120


class Commands(click.Group):
    """Ends each foreseen failure with a message and its own exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *arguments: Any, **settings: Any) -> Any:
        _prepare_streams()
        # On Windows, Click would take the `*` of a model for a pattern of file names, and expand `~`, `$X` and `%X%`.
        return super().main(*arguments, **settings, windows_expand_args=False)

    def invoke(self, ctx: click.Context) -> Any:
        # Figures only go to files, and Matplotlib's usual choice would start a window toolkit.
        os.environ["MPLBACKEND"] = "agg"
        # It would tell every pipe and log about its font cache, and about a home folder that is read-only.
        logging.getLogger("matplotlib").setLevel(logging.ERROR)
        try:
            return super().invoke(ctx)
        except Error as error:
            _complain(f"Error: {as_flags(error)}")
            ctx.exit(next(status for kind, status in _STATUS.items() if isinstance(error, kind)))
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message(), keep="\n"), error.ctx) from None
        except MemoryError:
            _complain("Error: out of memory; try fewer rows, draws or chains")
            ctx.exit(1)
        except KeyboardInterrupt:
            _complain("Interrupted.")
            ctx.exit(_INTERRUPTED)


def _prepare_streams() -> None:
    """Make pipes and files UTF-8 with plain newlines. Windows would give them a legacy code page."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # The shell closed it.
            setattr(sys, name, io.StringIO())
        elif isinstance(stream, io.TextIOWrapper):
            if not stream.isatty():
                stream.reconfigure(encoding="utf-8", newline="\n")
            stream.reconfigure(errors="backslashreplace")


def _complain(message: str) -> None:
    click.echo(printable(message, keep="\n"), err=True)


@contextmanager
def results() -> Iterator[TextIO]:
    """Yield standard output. If its reader has gone, as `head` does, the command goes on to write its files."""
    try:
        yield sys.stdout
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is Windows's word for a closed pipe.
            raise DataError(f"cannot write to standard output: {error.strerror}") from None


def say(text: str) -> None:
    with results() as stream:
        print(text, file=stream)


def say_json(record: Any) -> None:
    from thetahat.output.records import json_text

    say(json_text(record))


def mention(text: str) -> None:
    """Tell a person at a terminal, but no log or pipe."""
    if sys.stderr.isatty():
        _complain(text)


def width() -> int:
    return min(max(shutil.get_terminal_size().columns, 40), _WIDEST) if sys.stdout.isatty() else _PIPED_WIDTH
