"""Turn the text of a flag into the value of its keyword. Each function is a Click callback."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import click

_OPENING, _CLOSING = "([", ")]"


def _items(texts: Iterable[str]) -> Iterator[str]:
    """Split the texts of a repeated flag at their commas, apart from those within brackets."""
    for text in texts:
        depth = start = 0
        for position, character in enumerate(text + ","):
            depth += (character in _OPENING) - (character in _CLOSING)
            if character == "," and (depth <= 0 or position == len(text)):
                yield text[start:position].strip()
                start = position + 1


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number") from None


def _by_name(items: Iterable[str], joints: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items:
        match = re.fullmatch(rf"\s*([^{joints}\[]+?(?:\[.*?\]+)?)\s*[{joints}]\s*(\S.*?)\s*", item, re.DOTALL)
        if match is None:
            raise click.BadParameter(f"{item!r} should look like {example}")
        if match[1] in found:
            raise click.BadParameter(f"{match[1]!r} is given twice")
        found[match[1]] = match[2]
    return found


def names(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    return list(_items(texts)) or None


def one_or_more(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> str | list[str] | None:
    return texts[0] if len(texts) == 1 else list(texts) or None


def numbers(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[float]:
    return list(map(_number, _items(texts)))


def numbers_by_name(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, float] | None:
    return {name: _number(text) for name, text in _by_name(_items(texts), "=", "a=1.5").items()} or None


def cells_by_name(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    """Read several values for each name. They stay text, to be read as cells: 1990 is a number, 007 a label."""
    found: dict[str, list[str]] = {}
    for item in _items(texts):
        if "=" in item or not found:
            ((name, item),) = _by_name([item], "=", "year=2050").items()
        found.setdefault(name, []).append(item)
    return found


def priors(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    return _by_name(_items(texts), "~=", '"a ~ normal(0, 5)"') or None


def proposal(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> str | dict[str, str] | None:
    """Read one proposal, or one for each parameter. Each stays text, be it a step size or a family."""
    if len(texts) == 1 and not re.search("[=~]", texts[0].partition("(")[0]):
        return texts[0]
    return _by_name(_items(texts), "=~", 'a=0.1 or "a=normal(current, 0.1)"') or None


def lines_to_skip(_: click.Context, __: click.Parameter, text: str | None) -> int | list[int] | None:
    if text is None:
        return None
    try:
        return [int(item) for item in text.split(",") if item] if "," in text else int(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a count, such as 2, nor line numbers, such as 1,3") from None


def probability(_: click.Context, __: click.Parameter, level: float) -> float:
    if not 0 < level < 1:
        raise click.BadParameter(f"{level:g} is not between 0 and 1; for 90%, give 0.9")
    return level


def matrix(_: click.Context, __: click.Parameter, path: str | None) -> Any:
    """Read a file of numbers, with or without a header and a column of labels."""
    if path is None:
        return None
    from thetahat.tables import as_table

    table = as_table(path)
    return list(zip(*(table.numbers(name) for name in table.names[-table.n_rows :]), strict=True))
