"""Catch a misspelt column, which would otherwise pass for a new parameter."""

from collections.abc import Iterable

from thetahat.errors import ModelError

# One letter's difference between shorter names, such as b1 and x1, is no sign of a typo.
_SHORTEST_TYPO = 4


def _one_edit_apart(a: str, b: str) -> bool:
    """Return whether one letter added, dropped, changed or swapped turns a into b. Digits number things on purpose."""
    common = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b, length = a[common:], b[common:], max(len(a), len(b))
    if a[:1].isdigit() or b[:1].isdigit():
        return False
    swapped = length >= 3 and len(a) > 1 and a[1] + a[0] + a[2:] == b
    return swapped or (length >= _SHORTEST_TYPO and (a[1:] in (b, b[1:]) or a == b[1:]))


def _folded(name: str) -> str:
    return "".join(character for character in name.casefold() if character not in " _.-")


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that this one would be but for its case, or for one letter."""
    folded = {_folded(each): each for each in sorted(known, key=lambda each: sorted(each) != sorted(name))}
    return folded.get(_folded(name)) or next(
        (x for key, x in folded.items() if _one_edit_apart(_folded(name), key)), None
    )


def check_spelling(parameters: Iterable[str], unused_columns: list[str]) -> None:
    for name in parameters:
        if column := nearest(name, unused_columns):
            raise ModelError(
                f"{name!r} is no column, so it would be estimated as a parameter; did you mean the column "
                f"{column!r}? If it is a parameter, rename it, or give it a prior or a start"
            )
