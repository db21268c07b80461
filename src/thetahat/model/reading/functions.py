"""The user's own Python functions, and their calls in a model's tree."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from thetahat.algebra.expr import Expr
from thetahat.errors import ModelError
from thetahat.model.syntax.tree import Call, Name, Node, PythonCall, Statement, Text, excerpt, with_children


@dataclass(frozen=True)
class _Spelled:
    """A function that takes by position what its call gives by keyword. Text is passed as it stands."""

    function: Callable[..., Any]
    keywords: tuple[str | None, ...]
    texts: tuple[str | None, ...]

    def __hash__(self) -> int:
        return id(self.function)

    def __call__(self, *numbers: Any) -> Any:
        rest = iter(numbers)
        values, count = [next(rest) if x is None else x for x in self.texts], self.keywords.count(None)
        return self.function(*values[:count], **dict(zip(map(str, self.keywords[count:]), values[count:], strict=True)))


@dataclass(frozen=True, eq=False)
class PythonFunction:
    """A function as one call of thetahat was given it. Each call traces it afresh, as its globals may have changed."""

    name: str
    function: Any
    derivative: Callable[..., Any] | None = None

    def _check_arguments(self, call: Call) -> None:
        from inspect import signature

        try:
            signature(self.function).bind(*call.args, **dict(call.keywords))
        except TypeError as error:
            own = f"{self.name}{signature(self.function)}"
            raise ModelError(f"{excerpt(call)} does not fit the function {own}: {error}") from None
        except ValueError:  # A function written in C may have no signature.
            pass

    def __call__(self, call: Call, read: Callable[[Node], Expr]) -> Expr:
        from thetahat.algebra.calls import called
        from thetahat.algebra.tracing import traced

        keywords, nodes = zip(*((None, x) for x in call.args), *call.keywords, (None, Text("")), strict=True)
        form = keywords[:-1], tuple(x.value if isinstance(x, Text) else None for x in nodes[:-1])
        args, function = [read(x) for x in nodes if not isinstance(x, Text)], _Spelled(self.function, *form)
        if self.derivative is None and (found := traced(function, args)) is not None:
            return found
        self._check_arguments(call)
        if not args:
            raise ModelError(f"{excerpt(call)} needs a column or a parameter as an argument")
        return called(self.name, function, args, self.derivative and _Spelled(self.derivative, *form))


def functions_from(given: Mapping[str, Any]) -> tuple[PythonFunction, ...]:
    return tuple(PythonFunction(name, *(x if isinstance(x, tuple | list) else [x])) for name, x in given.items())


def with_calls(node: Node, functions: tuple[PythonFunction, ...]) -> Node:
    """Mark the calls of these functions, which come before anything else of their names."""
    if not functions:
        return node
    own = next((x for x in functions if isinstance(node, Call | Name) and x.name == node.name), None)
    node = with_children(node, lambda each: with_calls(each, functions))
    if own and is_distribution(own.function):
        from thetahat.families.from_scipy import name_of

        return replace(node, name=name_of(own.function, own.name))  # type: ignore[type-var]
    if own and isinstance(node, Call):
        return PythonCall("", node.args, node.keywords, node.spelled, function=own)
    return node


def with_calls_in(lines: tuple[Statement, ...], functions: tuple[PythonFunction, ...]) -> tuple[Statement, ...]:
    def marked(line: Statement) -> Statement:
        left = with_calls(line.left, functions) if line.left and line.kind == "~" else line.left
        return replace(line, left=left, right=with_calls(line.right, functions))

    return tuple(map(marked, lines))


def is_distribution(candidate: Any) -> bool:
    """Whether it is one of `scipy.stats`, which is slow to import and so is not asked."""
    return any(each.__name__ in ("rv_continuous", "rv_discrete") for each in type(candidate).__mro__)
