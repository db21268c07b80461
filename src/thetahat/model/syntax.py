"""Model text to statements and trees, and back. Python's parser reads the text; nothing evaluates it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from thetahat.errors import ModelError

MAX_CHARACTERS = 100_000
MAX_NESTING = 50


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Formula:
    """`linear(...)`, whose inside is a Wilkinson formula and no arithmetic."""

    text: str


@dataclass(frozen=True)
class Index:
    name: str
    index: Node


@dataclass(frozen=True)
class Call:
    name: str
    args: tuple[Node, ...] = ()
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True)
class Operation:
    """Operands of one precedence, read from the left. With as many operators as operands, the first is a prefix."""

    operators: tuple[str, ...]
    operands: tuple[Node, ...]


Node = Name | Number | Text | Formula | Index | Call | Operation


@dataclass(frozen=True)
class Statement:
    """The sides stay text until it is known how to read them. `left` is empty for `require` and for a bare family."""

    kind: Literal["~", "=", "require"]
    left: str
    right: str

    def words(self) -> set[str]:
        """The names on the right side."""
        return {token.strip("`") for kind, token, _ in tokens(self.right) if kind in ("name", "quoted")}


_NAME = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\n]*) | (?P<quoted>`[^`\n]+`) | (?P<text>"[^"\n]*"|'[^'\n]*')
    | (?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?) | (?P<name>{_NAME})
    | (?P<space>[^\S\n]+) | (?P<mark>\*\*|[<>=!]=|.|\n)""",
    re.VERBOSE,
)
_WORDS = ("and", "or", "not")
_SPELLINGS = {"^": "**", "&": " and ", "|": " or ", "−": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "\n": " "}
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^", ast.USub: "-", ast.UAdd: "+",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not",
}  # fmt: skip
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_PRECEDENCE = {"or": 1, "and": 2, "not": 3, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "^": 8}
_PREFIX_SIGN = 7


def tokens(text: str) -> Iterator[tuple[str, str, int]]:
    """Each token's kind, its text, and the number of brackets around it."""
    opened: list[str] = []
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token in (")", "]") and (not opened or opened.pop() + token not in ("()", "[]")):
            raise ModelError(f"{token!r} closes no matching bracket in {excerpt(text[: match.end()], from_end=True)}")
        if match.lastgroup != "comment":
            yield match.lastgroup or "", token, len(opened)
        if token in ("(", "["):
            opened.append(token)
            if len(opened) > MAX_NESTING:
                raise ModelError(f"the model nests brackets more than {MAX_NESTING} deep")
    if opened:
        raise ModelError(f"{opened[-1]!r} is never closed in {excerpt(text)}")


def excerpt(text: str, from_end: bool = False) -> str:
    text = " ".join(text.split())
    return repr(text if len(text) <= 80 else f"...{text[-77:]}" if from_end else f"{text[:77]}...")


@lru_cache(maxsize=512)
def statements(text: str) -> tuple[Statement, ...]:
    if len(text) > MAX_CHARACTERS:
        raise ModelError(f"the model has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
    lines: list[list[tuple[str, int]]] = [[]]
    for kind, token, depth in tokens(text.removeprefix("\ufeff")):
        line = lines[-1]
        last = next((word for word, _ in reversed(line) if word.strip()), "")
        if not depth and (token == ";" or (token == "\n" and last not in ("+", "-", "*", "/", "~", "="))):
            lines.append([])
        elif line or (kind != "space" and token != "\n"):
            line.append((" " if token == "\n" else token, depth))
    found = tuple(_statement(line) for line in lines if line)
    if not found:
        raise ModelError("the model is empty; give a family such as 'normal', or a line such as 'y ~ normal(a*x, sd)'")
    return found


def _statement(line: list[tuple[str, int]]) -> Statement:
    words = [token for token, _ in line]
    marks = [i for i, (token, depth) in enumerate(line) if token in ("~", "=") and not depth]
    whole = excerpt("".join(words))
    if not marks:
        if words[0] == "require":
            return Statement("require", "", "".join(words[1:]).strip())
        return Statement("~", "", "".join(words).strip())
    if len(marks) > 1:
        raise ModelError(f"{whole} has more than one '~' or '='; put each statement on its own line, or after a ';'")
    left, right = "".join(words[: marks[0]]).strip(), "".join(words[marks[0] + 1 :]).strip()
    if not left or not right:
        raise ModelError(f"{whole} has nothing on the {'right' if left else 'left'} of {words[marks[0]]!r}")
    return Statement("~" if words[marks[0]] == "~" else "=", left, right)


def head(text: str) -> str | None:
    """The name, if the text is one bare name or one call of it."""
    outer = [(kind, token) for kind, token, depth in tokens(text) if not depth and kind != "space"]
    if outer and outer[0][0] == "name" and [token for _, token in outer[1:]] in ([], ["(", ")"]):
        return outer[0][1]
    return None


@lru_cache(maxsize=2048)
def parse(text: str) -> Node:
    # Each atom becomes a placeholder, so that any column name, even a Python keyword, passes through the parser.
    atoms: dict[str, Node] = {}
    source: list[str] = []
    stream = tokens(text)
    for kind, token, depth in stream:
        atom: Node
        if token == "(" and source and atoms.get(source[-1].strip()) == Name("linear"):
            inside = []
            for _, word, inner_depth in stream:
                if inner_depth == depth:
                    break
                inside.append(word)
            atoms[source[-1].strip()] = Formula("".join(inside).strip())
            continue
        if kind == "space":
            continue
        if kind == "mark" or token in _WORDS:
            source.append(_SPELLINGS.get(token, f" {token} "))
            continue
        if kind == "number":
            atom = Number(float(token.replace("_", "")))
        else:
            atom = Text(token[1:-1]) if kind == "text" else Name(token.strip("`"))
        source.append(f" v{len(atoms)} ")
        atoms[f"v{len(atoms)}"] = atom
    if stray := re.search(r"[^ v0-9a-z()\[\],+*/<>=!-]", "".join(source)):
        raise ModelError(f"cannot read {stray.group()!r} in {excerpt(text)}; put an unusual column name in `backticks`")
    try:
        return _Converter(text, atoms).node(ast.parse("".join(source).strip(), mode="eval").body, 0)
    except SyntaxError:
        if any(word == "=" and not depth for _, word, depth in tokens(text)):
            raise ModelError(f"cannot read {excerpt(text)}: to compare, write '==', as in site == \"north\"") from None
        raise ModelError(
            f"cannot read {excerpt(text)}: an operator, a comma or a value is missing or out of place. "
            "Write products with '*', and put a column name that has spaces in `backticks`"
        ) from None
    except (RecursionError, MemoryError):
        raise ModelError(f"{excerpt(text)} is too long for one expression; split it into definitions") from None


@dataclass(frozen=True)
class _Converter:
    """From Python's tree to ours. What is not listed here is not model text."""

    text: str
    atoms: dict[str, Node]

    def name(self, placeholder: str | None) -> str:
        atom = self.atoms.get(placeholder or "")
        if not isinstance(atom, Name):
            raise SyntaxError
        return atom.name

    def node(self, tree: ast.expr, depth: int) -> Node:
        if depth > 4 * MAX_NESTING:
            raise RecursionError

        def each(trees: list[ast.expr]) -> tuple[Node, ...]:
            return tuple(self.node(inner, depth + 1) for inner in trees)

        match tree:
            case ast.Name(placeholder):
                return self.atoms[placeholder]
            case ast.Subscript(ast.Name(placeholder), index):
                return Index(self.name(placeholder), self.node(index, depth + 1))
            case ast.Call(ast.Name(placeholder), args, keywords):
                named = tuple((self.name(word.arg), self.node(word.value, depth + 1)) for word in keywords)
                return Call(self.name(placeholder), each(args), named)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return Operation((_OPERATORS[type(op)],), each([operand]))
            case ast.BoolOp(op, operands):
                return Operation((_OPERATORS[type(op)],) * (len(operands) - 1), each(operands))
            case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
                return Operation(tuple(_OPERATORS[type(op)] for op in ops), each([left, *others]))
            case ast.BinOp(_, op, _) if type(op) in _OPERATORS:
                # A long sum nests to the left; flatten it, so that its length is no depth.
                level, operators, operands = _PRECEDENCE[_OPERATORS[type(op)]], [], []
                while isinstance(tree, ast.BinOp) and _PRECEDENCE.get(_OPERATORS.get(type(tree.op), "")) == level:
                    operators.append(_OPERATORS[type(tree.op)])
                    operands.append(tree.right)
                    tree = tree.left
                    if operators[0] == "^":
                        break
                return Operation(tuple(reversed(operators)), each([tree, *reversed(operands)]))
        raise SyntaxError


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Call(_, args, keywords):
            return (*args, *(value for _, value in keywords))
        case Operation(_, operands):
            return operands
    return ()


def names_in(node: Node) -> list[str]:
    own = [node.name] if isinstance(node, Name | Index) else []
    return own + [name for child in children(node) for name in names_in(child)]


def quote(name: str) -> str:
    return name if re.fullmatch(_NAME, name) and name not in _WORDS else f"`{name}`"


def show(node: Node, outer: int = 0) -> str:
    """Text that parses back to the same tree."""
    match node:
        case Name(name):
            return quote(name)
        case Number(value):
            return repr(value).removesuffix(".0")
        case Text(value):
            return f"'{value}'" if '"' in value else f'"{value}"'
        case Formula(text):
            return f"linear({text})"
        case Index(name, index):
            return f"{quote(name)}[{show(index)}]"
        case Call(name, args, keywords):
            return f"{name}({', '.join([*map(show, args), *(f'{key}={show(value)}' for key, value in keywords)])})"
    operators, operands = node.operators, node.operands
    if len(operators) == len(operands):
        level = _PRECEDENCE["not"] if operators[0] == "not" else _PREFIX_SIGN
        text = operators[0].replace("not", "not ") + show(operands[0], level)
    else:
        level = _PRECEDENCE[operators[0]]
        gap = " " if level <= _PRECEDENCE["+"] else ""
        rest = zip(operators, operands[1:], strict=True)
        text = show(operands[0], level + 1) + "".join(f"{gap}{op}{gap}{show(term, level + 1)}" for op, term in rest)
    return f"({text})" if level < outer else text
