"""What a printed routine needs beyond a kernel's code: arrays and subroutines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from thetahat.kernel.compiled.code import INTEGER, POINTER, REAL, Code, Operand, Value
from thetahat.kernel.compiled.data import ALIGNMENT, LANES

# The doubles in one register.
WIDTH = LANES // 4
Count = Value | int
_MOST_ON_THE_STACK = 4096


@dataclass(frozen=True)
class Invocation:
    """As an index into plain doubles, a register's worth of them."""

    first: Value


Index = Count | Invocation


@dataclass(frozen=True)
class Memory:
    """An array whose elements have `lanes` numbers each, and lie `stride` numbers apart."""

    pointer: Value
    lanes: int = 1
    stride: int = 1
    kind: str = REAL

    def __add__(self, count: Count) -> Memory:
        return replace(self, pointer=self.pointer.at(count * self.stride))

    def _place(self, index: Index) -> tuple[Count, int]:
        return (index.first, WIDTH) if isinstance(index, Invocation) else (index * self.stride, self.lanes)

    def __getitem__(self, index: Index) -> Value:
        return self.pointer.load(*self._place(index), self.kind)

    def __setitem__(self, index: Index, value: Operand) -> None:
        (place, lanes), code = self._place(index), self.pointer.code
        self.pointer.store(
            code.spread(value if isinstance(value, Value) else code.literal(value, self.kind), lanes), place
        )

    def lane(self, lane: Count) -> Memory:
        """One lane of every element."""
        return replace(self, pointer=self.pointer.at(lane), lanes=1)


class Program(Code):
    """A function, with the subroutines that it calls."""

    def __init__(self, name: str, *parameters: str) -> None:
        super().__init__(name, "void", *parameters)
        self._subroutines: dict[str, str] = {}
        self._allocated: list[Value] = []

    def finish(self) -> str:
        """The source of the whole module."""
        return "\n".join([self._definition(), *self._subroutines.values(), *self.declarations])

    def _definition(self) -> str:
        for pointer in self._allocated:
            self.write(f"call void @free({pointer})")
        self.write("ret void")
        return str(self)

    def run(self, name: str, body: Callable[..., None], *args: Value) -> None:
        """Call the subroutine of this name, which `body(its program, *its parameters)` writes at its first use."""
        if name not in self._subroutines:
            inner = Program(name, *(arg.kind for arg in args))
            inner.declarations, inner._subroutines = self.declarations, self._subroutines
            body(inner, *inner.parameters)
            self._subroutines[name] = inner._definition()
        self.write(f"call void @{name}({', '.join(map(str, args))})")

    def integer(self, count: Count) -> Value:
        return count if isinstance(count, Value) else self.literal(count, INTEGER)

    def each(self, stop: Count, start: Count = 0, step: int = 1) -> Iterator[Value]:
        """`for i in code.each(n)` writes its body once, as a loop."""
        with self.loop(start, self.integer(stop), step) as index:
            yield index

    def memory(self, count: Count, lanes: int = 1, kind: str = REAL) -> Memory:
        """An array that lasts until the function returns. Ask for one whose size is a `Value` outside any loop."""
        if isinstance(count, int) and count * lanes <= _MOST_ON_THE_STACK:
            return Memory(self.stack(f"[{count * lanes} x {kind}], align {ALIGNMENT}"), lanes, lanes, kind)
        if isinstance(count, int):
            with self.at_entry():
                return self.memory(self.integer(count), lanes, kind)
        self.declarations |= {"declare ptr @malloc(i64)": None, "declare void @free(ptr)": None}
        start = self.call("@malloc", POINTER, 1, count * (8 * lanes) + ALIGNMENT)
        self._allocated.append(start)
        return Memory(start.at((0 - start.convert("ptrtoint", INTEGER)) & (ALIGNMENT - 1), "i8"), lanes, lanes, kind)

    def table(self, numbers: Sequence[float], kind: str = REAL) -> Memory:
        """Constants that a loop can look up."""
        found = self.memory(len(numbers), kind=kind)
        with self.at_entry():
            for i, number in enumerate(numbers):
                found[i] = number
        return found


def lesser(a: Value, b: Operand) -> Value:
    """b, if a is NaN."""
    return (a < b).select(a, b)


def greater(a: Value, b: Operand) -> Value:
    """b, if a is NaN."""
    return (a > b).select(a, b)
