"""Name a model's lines about the data, and find the one that a user means."""

from __future__ import annotations

from collections.abc import Sequence

from thetahat.errors import ModelError, NotApplicableError, listing, unknown
from thetahat.messages import message
from thetahat.model.observation import Observation


def _subject(line: Observation) -> str:
    return line.response.column or line.response.text


def _about(lines: Sequence[Observation], name: str) -> list[int]:
    """The positions of the lines with this column or left side."""
    return [k for k, each in enumerate(lines) if name in (each.response.column, each.response.text)]


def line_names(lines: Sequence[Observation]) -> list[str]:
    """A distinct name for each line: its column, or else its left side, or else that with the line's number."""
    return [
        next(
            (name for name in (_subject(each), each.response.text) if len(_about(lines, name)) == 1),
            f"{each.response.text} (line {k})",
        )
        for k, each in enumerate(lines, 1)
    ]


def shares_a_column(lines: Sequence[Observation]) -> bool:
    """Whether several lines are about one column."""
    return len(set(map(_subject, lines))) < len(lines)


def choose_line(lines: Sequence[Observation], response: object, in_at: bool = False) -> Observation:
    """The line with this name, column or left side, or with this number among the lines about the data.

    `in_at` says that the user names it among the covariates, and not by an option of its own.
    """

    def example(line: object) -> str:
        return message("{at}", at={"response": line}) if in_at else message("{response}", response=line)

    names, name = line_names(lines), str(response)
    if response is None:
        found = list(range(len(lines)))
    else:
        found = _about(lines, name) or [k for k, each in enumerate(names) if name in (each, str(k + 1))]
    if len(found) == 1:
        return lines[found[0]]
    if not found:
        raise ModelError(unknown("response", response, names))
    if response is None and not shares_a_column(lines):
        raise ModelError(
            f"the model has the responses {listing(map(repr, names))}; name one, as in " + example(names[0])
        )
    choices = listing((f"{k + 1} for {lines[k].response.text} ~ {lines[k].law.name}" for k in found), "or")
    raise ModelError(
        f"the model has {len(found)} lines about {'the data' if response is None else repr(name)}, each with its own "
        "distribution; name one by its number, as in " + example(found[0] + 1) + f". Give {choices}"
    )


def check_one_line_each(lines: Sequence[Observation]) -> None:
    """Refuse to draw a column that has several distributions."""
    for name in map(_subject, lines):
        if len(found := _about(lines, name)) > 1:
            choices = listing(f"{lines[k].response.text} ~ {lines[k].law.name}" for k in found)
            raise NotApplicableError(
                f"{name!r} cannot be drawn, since {len(found)} lines each give it a distribution: {choices}. "
                "Use a model with only the line that you mean"
            )
