"""Parse model text into statements and trees, by precedence climbing. One grammar serves arithmetic and formulas."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Literal, NamedTuple

from thetahat.errors import ModelError
from thetahat.model.syntax.tree import (
    NAME,
    PRECEDENCE,
    PREFIXES,
    WORDS,
    Call,
    Dot,
    Index,
    Name,
    Node,
    Number,
    Operation,
    Statement,
    Text,
    Tuple,
    excerpt,
)

# Far beyond any written model, and within Python's limit on recursion.
MAX_CHARACTERS, MAX_NESTING = 100_000, 50

_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\n]*) | (?P<quoted>`[^`\n]+`) | (?P<text>"[^"\n]*"|'[^'\n]*')
    | (?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?) | (?P<name>{NAME})
    | (?P<space>[^\S\n]+) | (?P<mark>\*\*|\|\||[<>=!]=|.|\n)""",
    re.VERBOSE,
)
_SPELLINGS = {"**": "^", "&": "and", "−": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">="}
_MARKS = {*PRECEDENCE, *PREFIXES, *"()[],=."}
# A line that ends in one of these goes on in the next.
_CONTINUING = ("+", "-", "*", "/", "~", "=")


class _Token(NamedTuple):
    """A piece of model text. `depth` counts the brackets around it."""

    kind: str
    text: str
    depth: int


_Side = tuple[_Token, ...]


def _tokens(text: str) -> Iterator[_Token]:
    opened: list[str] = []
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token in (")", "]") and (not opened or opened.pop() + token not in ("()", "[]")):
            raise ModelError(f"{token!r} closes no matching bracket in {excerpt(text[: match.end()], from_end=True)}")
        if match.lastgroup != "comment":
            yield _Token(match.lastgroup or "", token, len(opened))
        if token in ("(", "["):
            opened.append(token)
            if len(opened) > MAX_NESTING:
                raise ModelError(f"the model nests brackets more than {MAX_NESTING} deep")
    if opened:
        raise ModelError(f"{opened[-1]!r} is never closed in {excerpt(text)}")


def _joined(tokens: Collection[_Token]) -> str:
    return "".join(token.text for token in tokens).replace("\n", " ").strip()


@lru_cache(maxsize=512)
def _lines(text: str) -> tuple[tuple[Literal["~", "=", "require"], _Side, _Side], ...]:
    if len(text) > MAX_CHARACTERS:
        raise ModelError(f"the model has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    lines: list[list[_Token]] = [[]]
    last = ""
    for token in _tokens(text.removeprefix("\ufeff")):
        if not token.depth and (token.text == ";" or (token.text == "\n" and last not in _CONTINUING)):
            lines.append([])
            last = ""
        elif lines[-1] or token.text.strip():
            lines[-1].append(token)
            last = token.text.strip() or last
    if not any(lines):
        raise ModelError("the model is empty; give a family such as 'normal', or a line such as 'y ~ normal(a*x, sd)'")
    return tuple(_sides(tuple(line)) for line in lines if line)


def _sides(line: _Side) -> tuple[Literal["~", "=", "require"], _Side, _Side]:
    marks = [i for i, token in enumerate(line) if token.text in ("~", "=") and not token.depth]
    if not marks:
        return ("require", (), line[1:]) if line[0].text == "require" else ("~", (), line)
    if len(marks) > 1:
        advice = "put each statement on its own line, or after a ';'"
        raise ModelError(f"{excerpt(_joined(line))} has more than one '~' or '='; {advice}")
    left, mark, right = line[: marks[0]], line[marks[0]].text, line[marks[0] + 1 :]
    if not left or not _joined(right):
        raise ModelError(f"{excerpt(_joined(line))} has nothing on the {'right' if left else 'left'} of {mark!r}")
    return "~" if mark == "~" else "=", left, right


@lru_cache(maxsize=512)
def statements(text: str, columns: Collection[str] = ()) -> tuple[Statement, ...]:
    """Parse a model. A left side that is one of the `columns`, and is not made of others, needs no backticks."""

    def left_side(kind: str, left: _Side) -> Node | None:
        if kind == "~" and _joined(left) in columns and not any(token.text in columns for token in left):
            return Name(_joined(left))
        return _Parser(left).whole() if left else None

    return tuple(Statement(kind, left_side(kind, left), _Parser(right).whole()) for kind, left, right in _lines(text))


def possible_columns(text: str) -> set[str]:
    """Return every word of a model, or of a part of one, that could name a column."""
    lefts = {_joined(left) for _, left, _ in _lines(text)}
    return lefts | {token.text.strip("`") for token in _tokens(text)}


@lru_cache(maxsize=2048)
def parse(text: str) -> Node:
    """Return the tree of one expression."""
    return _Parser(tuple(_tokens(text))).whole()


class _Parser:
    def __init__(self, tokens: _Side) -> None:
        self._tokens, self._next = tokens, 0
        self._places = [i for i, token in enumerate(tokens) if token.text.strip()]
        # Operators and brackets in their usual spelling, and nothing for the rest. An empty one marks the end.
        self._marks = [
            _SPELLINGS.get(text, text) if kind == "mark" or text in WORDS else ""
            for kind, text, _ in map(tokens.__getitem__, self._places)
        ] + ["", ""]

    def whole(self) -> Node:
        text = excerpt(_joined(self._tokens)) if self._places else "''"
        try:
            tree = self._expression(0, 0)
            if self._next < len(self._places):
                raise SyntaxError
        except SyntaxError:
            for stray in (mark for mark in self._marks if mark and mark not in _MARKS):
                advice = "put an unusual column name in `backticks`"
                raise ModelError(f"cannot read {stray!r} in {text}, where it has no meaning; {advice}") from None
            if any(token.text == "=" and not token.depth for token in self._tokens):
                raise ModelError(f"cannot read {text}: to compare, write '==', as in site == \"north\"") from None
            raise ModelError(
                f"cannot read {text}: a value, a comma or an operator such as '+' is missing or out of place. "
                "Write products with '*', and put a column name that has spaces in `backticks`"
            ) from None
        except RecursionError:
            raise ModelError(f"{text} is too long for one expression; split it into definitions") from None
        return tree

    def _takes(self, mark: str) -> bool:
        found = self._marks[self._next] == mark
        self._next += found
        return found

    def _spelled(self, first: int, last: int) -> str:
        return _joined(self._tokens[self._places[first] : self._places[last] + 1])

    def _expression(self, least: int, depth: int) -> Node:
        """Return the longest expression whose operators all bind more tightly than `least`."""
        if depth > 4 * MAX_NESTING:
            raise RecursionError
        if (prefix := self._marks[self._next]) in PREFIXES:
            self._next += 1
            tree: Node = Operation((prefix,), (self._expression(max(PREFIXES[prefix], min(least, 7)), depth + 1),))
        else:
            tree = self._atom(depth)
        while (level := PRECEDENCE.get(self._marks[self._next], 0)) > least:
            operators: list[str] = []
            operands = [tree]
            while PRECEDENCE.get(mark := self._marks[self._next]) == level:
                self._next += 1
                operators.append(mark)
                # A power takes the powers to its right.
                operands.append(self._expression(level - (mark == "^"), depth + 1))
            tree = Operation(tuple(operators), tuple(operands))
        return tree

    def _atom(self, depth: int) -> Node:
        if self._takes("("):
            tree, is_tuple = self._expression(0, depth + 1), self._marks[self._next] == ","
            items = [tree]
            while self._takes(",") and self._marks[self._next] != ")":
                items.append(self._expression(0, depth + 1))
            if not self._takes(")"):
                raise SyntaxError
            if is_tuple:
                return Tuple(tuple(items))
            return replace(tree, bracketed=True) if isinstance(tree, Operation) else tree
        if self._takes("."):
            return Dot()
        first = self._next
        if self._marks[first] or first >= len(self._places):
            raise SyntaxError
        kind, text, _ = self._tokens[self._places[first]]
        self._next += 1
        if kind in ("number", "text"):
            return Number(float(text.replace("_", ""))) if kind == "number" else Text(text[1:-1])
        if self._takes("("):
            return self._call(text.strip("`"), first, depth)
        return self._index(text.strip("`"), depth) if self._takes("[") else Name(text.strip("`"), kind == "quoted")

    def _call(self, name: str, first: int, depth: int) -> Call:
        args: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while not self._takes(")"):
            value = self._expression(0, depth + 1)
            if isinstance(value, Name) and self._takes("="):
                keywords.append((value.name, self._expression(0, depth + 1)))
            elif keywords:
                raise SyntaxError
            else:
                args.append(value)
            if not self._takes(",") and self._marks[self._next] != ")":
                raise SyntaxError
        return Call(name, tuple(args), tuple(keywords), self._spelled(first, self._next - 1))

    def _index(self, name: str, depth: int) -> Index:
        first, outside = self._next, self._tokens[self._places[self._next - 1]].depth
        last = next(i for i in range(first, len(self._places)) if self._tokens[self._places[i]].depth == outside)
        spelled = self._spelled(first, last - 1)
        try:
            index = self._expression(0, depth + 1)
        except SyntaxError:
            if first == last:
                raise
            index = Text(spelled)
        index, self._next = index if self._next == last else Text(spelled), last + 1
        return Index(name, index, spelled)
