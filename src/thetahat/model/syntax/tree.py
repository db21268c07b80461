"""The syntax tree of model text, how to build one, and how to write it back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

NAME = r"[^\W\d][\w.]*"
WORDS = ("and", "or", "not")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# In a formula `:` is an interaction, and `|` or `||` a group effect. Elsewhere `|` is `or`.
PRECEDENCE = {"or": 1, "|": 1, "||": 1, "and": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6}
PRECEDENCE |= {":": 8, "^": 9}
PREFIXES = {"not": 3, "-": 7, "+": 7}


class Node:
    """A node of the tree. Arithmetic on nodes builds the tree that the same text would, but 0 and 1 drop out."""

    __array_ufunc__ = None

    def __add__(self, other: Node | float) -> Node:
        match other:
            case 0:
                return self
            case Operation(("*", *_) as operators, (Operation(("-",), (size,)), *rest)):
                return self - Operation(operators, (size, *rest))
        return _chained(self, "+", as_node(other))

    def __radd__(self, other: float) -> Node:
        return self if other == 0 else as_node(other) + self

    def __sub__(self, other: Node | float) -> Node:
        return self if other == 0 else _chained(self, "-", as_node(other))

    def __rsub__(self, other: float) -> Node:
        return as_node(other) - self

    def __mul__(self, other: Node | float) -> Node | float:
        return 0 if other == 0 else self if other == 1 else _chained(self, "*", as_node(other))

    def __rmul__(self, other: float) -> Node | float:
        return 0 if other == 0 else self if other == 1 else as_node(other) * self

    def __truediv__(self, other: Node | float) -> Node:
        return _chained(self, "/", as_node(other))

    def __rtruediv__(self, other: float) -> Node:
        return as_node(other) / self

    def __pow__(self, other: Node | float) -> Node:
        return Operation(("^",), (self, as_node(other)))

    def __neg__(self) -> Node:
        return Operation(("-",), (self,))


@dataclass(frozen=True)
class Name(Node):
    """A bare name. One that was `quoted` in backticks is never a family."""

    name: str
    quoted: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Text(Node):
    value: str


@dataclass(frozen=True)
class Dot(Node):
    """In a formula, every column that the line does not name."""


@dataclass(frozen=True)
class Index(Node):
    """A name with an index, `spelled` as written. One that is no expression, as in `coef[s[T.Le Mans]]`, is text."""

    name: str
    index: Node
    spelled: str = field(default="", compare=False)


@dataclass(frozen=True)
class Call(Node):
    """A call. `spelled` is how it was written, which names its coefficient in a formula."""

    name: str
    args: tuple[Node, ...] = ()
    keywords: tuple[tuple[str, Node], ...] = ()
    spelled: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class PythonCall(Call):
    """A call of a user's Python function. Its own name is empty, so that nothing else of that name is taken for it."""

    function: Any


@dataclass(frozen=True)
class Operation(Node):
    """Operands of one precedence, read from the left. With as many operators as operands, the first is a prefix."""

    operators: tuple[str, ...]
    operands: tuple[Node, ...]
    bracketed: bool = field(default=False, compare=False)

    @property
    def is_prefix(self) -> bool:
        return len(self.operators) == len(self.operands)

    @property
    def precedence(self) -> int:
        return (PREFIXES if self.is_prefix else PRECEDENCE)[self.operators[0]]


@dataclass(frozen=True)
class Tuple(Node):
    """The elements of a vector, as in `(u, v)`."""

    items: tuple[Node, ...]


@dataclass(frozen=True)
class Linear(Node):
    """A formula of fixed terms, lowered: each term lists its factors, and the intercept has none.

    Its coefficients have the given `name`, or else a number. One `beside_intercept` is coded as if it had one.
    """

    text: str
    terms: tuple[tuple[Node, ...], ...]
    name: str = ""
    beside_intercept: bool = False


@dataclass(frozen=True)
class Statement:
    """One line of a model. `left` is None for `require` and for a bare family."""

    kind: Literal["~", "=", "require"]
    left: Node | None
    right: Node
    # The range of a definition that was written for the user, such as a correlation.
    span: tuple[float, float] | None = None

    @property
    def sides(self) -> tuple[Node, ...]:
        return (self.right,) if self.left is None else (self.left, self.right)


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else -Number(-float(value)) if value < 0 else Number(float(value))


def _chained(left: Node, operator: str, right: Node) -> Operation:
    def parts(node: Node, splice: bool) -> tuple[tuple[str, ...], tuple[Node, ...]]:
        if splice and isinstance(node, Operation) and not node.bracketed and node.precedence == PRECEDENCE[operator]:
            return node.operators, node.operands
        return (), (node,)

    (before, first), (after, second) = parts(left, True), parts(right, operator in "+*")
    return Operation((*before, operator, *after), (*first, *second))


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Call(_, args, keywords):
            return (*args, *(value for _, value in keywords))
        case Operation(_, operands) | Tuple(operands):
            return operands
        case Linear(_, terms):
            return tuple(dict.fromkeys(factor for term in terms for factor in term))
    return ()


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return the same call or operation on changed operands."""
    if isinstance(node, Call):
        keywords = tuple((key, change(value)) for key, value in node.keywords)
        return replace(node, args=tuple(map(change, node.args)), keywords=keywords)
    if isinstance(node, Tuple):
        return Tuple(tuple(map(change, node.items)))
    return replace(node, operands=tuple(map(change, node.operands))) if isinstance(node, Operation) else node


def walk(*nodes: Node) -> Iterator[Node]:
    """Yield each node and all below it, in the order of the text. An index is not entered."""
    for node in nodes:
        yield node
        yield from walk(*children(node))


def names_in(*nodes: Node) -> list[str]:
    return [each.name for each in walk(*nodes) if isinstance(each, Name | Index)]


def calls_in(*nodes: Node) -> list[Call]:
    return [each for each in walk(*nodes) if isinstance(each, Call)]


def head(node: Node) -> str | None:
    """Return the name, if the node is one bare name or a call of it."""
    return node.name if isinstance(node, Call) or (isinstance(node, Name) and not node.quoted) else None


def plain_name(node: Node) -> str | None:
    """Return the name that a node spells with no column in it: `a`, `beta[1]` or `transition[1,2]`."""
    match node:
        case Name(name):
            return name
        case Index(name, Number() as place):
            return f"{name}[{show(place)}]"
        case Index(name, Text(), spelled) if re.fullmatch(r"\d+(\s*,\s*\d+)+", spelled):
            return f"{name}[{''.join(spelled.split())}]"
    return None


def quote(name: str) -> str:
    return name if re.fullmatch(NAME, name) and name not in WORDS else f"`{name}`"


def excerpt(text: str | Node, from_end: bool = False) -> str:
    """Return model text in quotes for a message, cut to about a line."""
    text = " ".join((text if isinstance(text, str) else show(text, spelled=True)).split())
    return repr(text if len(text) <= 80 else f"...{text[-77:]}" if from_end else f"{text[:77]}...")


def show(node: Node, outer: int = 0, spelled: bool = False) -> str:
    """Return text that parses back to the same tree; if `spelled`, with each call as it was written."""
    match node:
        case Name(name):
            return name if re.fullmatch(rf"{NAME}\[\d+(,\d+)+\]", name) else quote(name)
        case Number(value):
            return repr(value).removesuffix(".0")
        case Text(value):
            return f"'{value}'" if '"' in value else f'"{value}"'
        case Linear(text, _, name):
            return f"linear({text}, name={show(Text(name))})" if name else f"linear({text})"
        case Index(name, index):
            return f"{quote(name)}[{node.spelled if index == Text(node.spelled) else show(index)}]"
        case Tuple(items):
            return f"({', '.join(show(each, 0, spelled) for each in items)}{',' * (len(items) == 1)})"
        case Call() if spelled and node.spelled:
            return node.spelled
        case Call(name, args, keywords):
            name = node.function.name if isinstance(node, PythonCall) else name
            return f"{name}({', '.join([*map(show, args), *(f'{key}={show(value)}' for key, value in keywords)])})"
        case Operation((operator,), (operand,)):
            level = PREFIXES[operator]
            text = operator.replace("not", "not ") + show(operand, level, spelled)
        case Operation(operators, (first, *rest)):
            level = PRECEDENCE[operators[0]]
            gap = " " if level <= PRECEDENCE["+"] else ""
            others = (f"{gap}{op}{gap}{show(x, level + 1, spelled)}" for op, x in zip(operators, rest, strict=True))
            text = show(first, level + 1, spelled) + "".join(others)
        case _:
            return "."
    return f"({text})" if level < outer else text
