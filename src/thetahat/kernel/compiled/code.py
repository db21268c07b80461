"""Write one LLVM function with Python's operators.

Vectors are explicit, so no loop depends on the vectoriser's goodwill, and LLVM alone compiles a kernel in a small
part of the time that importing Numba takes. A scalar that meets a vector is spread over its lanes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

REAL, INTEGER, SHORT, FLAG, POINTER = "double", "i64", "i32", "i1", "ptr"
# The bytes in a cache line, and in the widest vector register.
ALIGNMENT = 64


def _type(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def bits_of(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def _operator(on_reals: str, on_integers: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        operands = (other, self) if swap else (self, other)
        return self.code.binary(on_reals if self.kind == REAL else on_integers, *operands)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a literal. Arithmetic on it writes instructions, each rounded as IEEE 754 says."""

    code: Code
    name: str
    kind: str
    lanes: int = 1

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", swap=True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", "udiv"), _operator("fdiv", "udiv", swap=True)
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp ogt", "icmp sgt")
    __le__, __ge__ = _operator("fcmp ole", "icmp sle"), _operator("fcmp oge", "icmp sge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")
    __rlshift__ = _operator("", "shl", swap=True)

    @property
    def type(self) -> str:
        return _type(self.kind, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __neg__(self) -> Value:
        return self.code.emit(f"fneg {self}", REAL, self.lanes)

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self)

    def convert(self, instruction: str, kind: str) -> Value:
        return self.code.emit(f"{instruction} {self} to {_type(kind, self.lanes)}", kind, self.lanes)

    def real(self) -> Value:
        """An integer as a real."""
        return self.convert("sitofp", REAL)

    def shifted_down(self, bits: int) -> Value:
        """As `>>` does to an unsigned integer."""
        return self.code.binary("lshr", self, bits)

    def reinterpret(self) -> Value:
        """The bits of a real as an integer, or the reverse."""
        return self.convert("bitcast", INTEGER if self.kind == REAL else REAL)

    def select(self, yes: Operand, no: Operand) -> Value:
        yes, no = self.code.alike(yes, no, lanes=self.lanes)
        return self.code.emit(f"select {self}, {yes}, {no}", yes.kind, yes.lanes)

    def any(self) -> Value:
        return self if self.lanes == 1 else self.code.call("@llvm.vector.reduce.or", FLAG, 1, self, overload=self)

    def sqrt(self) -> Value:
        return self.code.intrinsic("sqrt", self)

    def split(self, width: int) -> list[Value]:
        """A vector as several of this width."""
        return [self.shuffled(self, range(first, first + width)) for first in range(0, self.lanes, width)]

    def shuffled(self, other: Value, lanes: range) -> Value:
        """These lanes of the two vectors laid end to end."""
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        return self.code.emit(f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{picks}>", self.kind, len(lanes))

    def at(self, index: Count, kind: str = REAL) -> Value:
        """The pointer `index` elements further on."""
        return self.code.emit(f"getelementptr {kind}, {self}, {self.code.integer(index)}", POINTER)

    def aligned(self, boundary: int) -> Value:
        """The next pointer that is a multiple of so many bytes."""
        return self.at((0 - self.convert("ptrtoint", INTEGER)) & (boundary - 1), "i8")

    def load(self, index: Count = 0, lanes: int = 1, kind: str = REAL) -> Value:
        alignment = 4 if kind == SHORT else 8
        return self.code.emit(f"load {_type(kind, lanes)}, {self.at(index, kind)}, align {alignment}", kind, lanes)

    def store(self, value: Value, index: Count = 0) -> None:
        self.code.write(f"store {value}, {self.at(index, value.kind)}, align 8")

    def load_where(self, mask: Value) -> Value:
        """A vector of reals, with zeros where the mask keeps it from touching memory."""
        zeros = self.code.literal(0, REAL, mask.lanes)
        return self.code.emit(self._masked("load", zeros.type, self, mask, zeros), REAL, mask.lanes)

    def store_where(self, mask: Value, value: Value) -> None:
        self.code.write(self._masked("store", "void", self.code.spread(value, mask.lanes), self, mask))

    def _masked(self, access: str, returns: str, *args: Value) -> str:
        at = args.index(self) + 1
        args = (*args[:at], self.code.literal(8, SHORT), *args[at:])
        function = f"{returns} @llvm.masked.{access}.v{args[-1].lanes}f64.p0"
        self.code.declarations[f"declare {function}({', '.join(x.type for x in args)})"] = None
        return f"call {function}({', '.join(map(str, args))})"


Operand = Value | float
Count = Value | int


def lesser(a: Value, b: Operand) -> Value:
    """Return the smaller, or b if a is NaN."""
    return (a < b).select(a, b)


def greater(a: Value, b: Operand) -> Value:
    """Return the larger, or b if a is NaN."""
    return (a > b).select(a, b)


class Variable:
    """A value that a loop or a branch may replace."""

    def __init__(self, initial: Value) -> None:
        self._like = initial
        self.pointer = initial.code.stack(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self.pointer.load(0, self._like.lanes, self._like.kind)

    def set(self, value: Operand, where: Value | None = None) -> None:
        value = value if isinstance(value, Value) else self._like.code.literal(value, self._like.kind, self._like.lanes)
        self.pointer.store(value if where is None else where.select(value, self.get()))

    def add(self, value: Operand) -> None:
        self.set(self.get() + value)


class Code:
    """One function, with the subroutines that it calls. One that returns a value must write its own `ret`."""

    def __init__(self, name: str, returns: str, *parameters: str) -> None:
        self._numbers = count()
        self.parameters = [Value(self, f"%v{next(self._numbers)}", kind) for kind in parameters]
        # Unless the stack is realigned, spilled vectors straddle cache lines, and now and then pages.
        attributes = 'noinline nounwind "stackrealign"'
        self._opening = [f"define {returns} @{name}({', '.join(map(str, self.parameters))}) {attributes} {{"]
        self._lines: list[str] = []
        self._closing = ["ret void"] if returns == "void" else []
        self._subroutines: dict[str, Code] = {}
        self.declarations: dict[str, None] = {}

    def __str__(self) -> str:
        return "\n".join([*self._opening, *self._lines, *self._closing, "}"])

    def module(self, *callers: Code) -> str:
        """Return the source of a whole module: this function, what it needs, and any functions that call it."""
        return "\n".join(map(str, [*self.declarations, *self._subroutines.values(), self, *callers]))

    def run(self, name: str, body: Callable[..., None], *args: Value) -> None:
        """Call the subroutine of this name, which `body(its code, *its parameters)` writes at its first use."""
        if name not in self._subroutines:
            inner = self._subroutines[name] = Code(name, "void", *(arg.kind for arg in args))
            inner.declarations, inner._subroutines = self.declarations, self._subroutines
            body(inner, *inner.parameters)
        self.write(f"call void @{name}({', '.join(map(str, args))})")

    def write(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, instruction: str, kind: str, lanes: int = 1) -> Value:
        result = Value(self, f"%v{next(self._numbers)}", kind, lanes)
        self.write(f"{result.name} = {instruction}")
        return result

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Write at the top of the function, from where a value reaches every later line."""
        lines, self._lines = self._lines, self._opening
        yield
        self._lines = lines

    def stack(self, content: str) -> Value:
        with self.at_entry():
            return self.emit(f"alloca {content}", POINTER)

    def opaque(self, value: Value) -> Value:
        """Hide how a value was made. LLVM's analysis of loops takes seconds over a long chain of addresses."""
        self.write(f"store volatile {value}, {(slot := self.stack(value.type))}")
        return self.emit(f"load volatile {value.type}, {slot}", value.kind, value.lanes)

    def heap(self, size: Value) -> Value:
        """Allocate bytes that are freed when the function returns."""
        self.declarations |= {"declare ptr @malloc(i64)": None, "declare void @free(ptr)": None}
        start = self.call("@malloc", POINTER, 1, size)
        self._closing.insert(0, f"call void @free({start})")
        return start

    def integer(self, number: Count) -> Value:
        return number if isinstance(number, Value) else self.literal(number, INTEGER)

    def literal(self, number: float, kind: str = REAL, lanes: int = 1) -> Value:
        text = f"0x{bits_of(number) % 2**64:016X}" if kind == REAL else str(int(number))
        return Value(self, text if lanes == 1 else f"splat ({kind} {text})", kind, lanes)

    def variables(self, *initial: Operand) -> list[Variable]:
        """One for each of these values. A Python number gives its kind by its type."""
        kinds = {bool: FLAG, int: INTEGER, float: REAL}
        return [Variable(x if isinstance(x, Value) else self.literal(x, kinds[type(x)])) for x in initial]

    def vector(self, elements: list[Value]) -> Value:
        result = Value(self, "poison", elements[0].kind, len(elements))
        for lane, element in enumerate(elements):
            result = self.emit(f"insertelement {result}, {element}, i32 {lane}", result.kind, result.lanes)
        return result

    def lane_numbers(self, lanes: int) -> Value:
        numbers = ", ".join(f"{INTEGER} {lane}" for lane in range(lanes))
        return Value(self, f"<{numbers}>" if lanes > 1 else "0", INTEGER, lanes)

    def spread(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        empty = Value(self, "poison", value.kind, lanes)
        first = self.emit(f"insertelement {empty}, {value}, i32 0", value.kind, lanes)
        return self.emit(f"shufflevector {first}, {empty}, <{lanes} x i32> zeroinitializer", value.kind, lanes)

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands in one type."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        lanes = max([lanes, *(value.lanes for value in values)])
        kind = values[0].kind if values else REAL
        return [self.spread(x, lanes) if isinstance(x, Value) else self.literal(x, kind, lanes) for x in operands]

    def binary(self, instruction: str, left: Operand, right: Operand) -> Value:
        left, right = self.alike(left, right)
        return self.emit(f"{instruction} {left}, {right.name}", FLAG if "cmp" in instruction else left.kind, left.lanes)

    def call(self, function: str, kind: str, lanes: int, *args: Value, overload: Value | None = None) -> Value:
        """Call a function of this module, an address, or the version of an intrinsic for the type of `overload`."""
        if overload is not None:
            function += f".{f'v{overload.lanes}' if overload.lanes > 1 else ''}{overload.kind.replace(REAL, 'f64')}"
            self.declarations[f"declare {_type(kind, lanes)} {function}({', '.join(x.type for x in args)})"] = None
        return self.emit(f"call {_type(kind, lanes)} {function}({', '.join(map(str, args))})", kind, lanes)

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        args = self.alike(*operands)
        return self.call(f"@llvm.{name}", args[0].kind, args[0].lanes, *args, overload=args[0])

    def fold(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine a vector's lanes pairwise, in a fixed order."""
        while vector.lanes > 2:
            vector = combine(*vector.split(vector.lanes // 2))
        return combine(*[self.emit(f"extractelement {vector}, i32 {lane}", vector.kind) for lane in (0, 1)])

    def copy(self, source: Value, target: Value, doubles: Value) -> None:
        self.declarations["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
        self.write(f"call void @llvm.memcpy.p0.p0.i64({target}, {source}, {doubles * 8}, i1 false)")

    def _label(self) -> str:
        return f"block{next(self._numbers)}"

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._label(), self._label()
        self.write(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def block(self, repeat: bool = False) -> Iterator[Callable[[Value], None]]:
        """Yield a function that leaves the block, from any depth, if its condition holds."""
        start, after = self._label(), self._label()

        def leave(condition: Value) -> None:
            self.write(f"br {condition}, label %{after}, label %{(rest := self._label())}\n{rest}:")

        self.write(f"br label %{start}\n{start}:")
        yield leave
        self.write(f"br label %{start if repeat else after}\n{after}:")

    @contextmanager
    def while_any(self, condition: Callable[[], Value]) -> Iterator[Value]:
        """Repeat while the condition holds in some lane. The body is told in which."""
        with self.block(repeat=True) as leave:
            leave(~(holds := condition()).any())
            yield holds

    def each(self, stop: Count, start: Count = 0, step: int = 1) -> Iterator[Value]:
        """`for i in code.each(n)` writes its body once, as a loop."""
        counter = Variable(self.integer(start))
        body, after = self._label(), self._label()
        self.write(f"br {counter.get() < stop}, label %{body}, label %{after}\n{body}:")
        index = counter.get()
        yield index
        counter.set(index + step)
        self.write(f"br {counter.get() < stop}, label %{body}, label %{after}\n{after}:")
