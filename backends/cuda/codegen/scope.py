"""Writes a kernel's values and stores at one place in its loops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.scope import BaseScope
from graphcore.ir import Op, Size, dims, dtypes, ops
from graphcore.ir.dims import Atom, Axis, Unknown
from graphcore.ir.dtypes import BOOL, SHORT_NAMES, DType

_KEYWORDS = frozenset({ops.not_, ops.and_, ops.or_, ops.xor})


def stored_type(dtype: DType) -> str:
    return "flag" if dtype == BOOL else SHORT_NAMES[dtype]


def register_type(dtype: DType) -> str:
    return SHORT_NAMES[dtypes.compute_dtype(dtype)]


def setting(name: str) -> Unknown:
    """Stands in a size for one of a launch's settings."""
    return Unknown(f"%{name}")


def function_of(op: Op) -> str:
    """Names the prelude's function for an elementwise primitive."""
    return f"op::{op.name}{'_' * (op in _KEYWORDS)}"


def literal(number: float, dtype: DType) -> str:
    dtype, kind = dtypes.compute_dtype(dtype), register_type(dtype)
    if dtype.kind != "f":
        digits = int(number) if abs(number) < 2**31 else f"{int(number) % 2**64}ull"
        return f"{kind}({digits})"
    if math.isfinite(number):
        return f"{kind}({float(number)!r})"
    bits = np.array(number, dtype).view(f"u{dtype.itemsize}").item()
    return f"bit_cast<{kind}>({bits:#x}u{'ll' * (dtype.itemsize == 8)})"


class Scope(BaseScope[str, str]):
    """A place in a kernel's loops, at which values and statements are written as CUDA C."""

    def __init__(self, out: Writer, kernel: kir.Kernel) -> None:
        super().__init__()
        self.out, self._kernel = out, kernel
        self.pointers = {buffer: f"b{at}" for at, buffer in enumerate(kernel.arguments)}
        self.numbers = {s: f"d{at}" for at, s in enumerate(kernel.symbols)}

    @classmethod
    @contextmanager
    def function(
        cls,
        out: Writer,
        kernel: kir.Kernel,
        name: str,
        settings: Sequence[str] = (),
        declared: str = "KERNEL",
    ) -> Iterator[Scope]:
        """Opens a function with the arguments that `generator.py` describes."""
        scope = cls(out, kernel)
        parameters = ["i64* status", "char* workspace"]
        for buffer, pointer in scope.pointers.items():
            constant = "const " * (buffer not in kernel.written)
            parameters.append(f"{constant}{stored_type(buffer.spec.dtype)}* {pointer}")
        parameters += (f"i64 {each}" for each in ("failure", *scope.numbers.values(), *settings))
        scope.numbers |= {setting(each): each for each in settings}
        with out.block(f"{declared} {name}({', '.join(parameters)})"):
            if not kernel.failures:
                out.line("if (status[0]) return;")
            yield scope

    @classmethod
    @contextmanager
    def task(
        cls,
        out: Writer,
        kernel: kir.Kernel,
        name: str,
        counts: Sequence[Size],
        settings: Sequence[str] = (),
        declared: str = "KERNEL",
    ) -> Iterator[tuple[Scope, list[str]]]:
        """Opens a function that `one_each` launches, and gives its block's index among `counts`.

        A loop over the tasks would hold on to registers, for what it can work out beforehand.
        """
        with cls.function(out, kernel, name, [*settings, "first_task"], declared) as scope:
            yield scope, scope.unflatten(out.let("i64", "first_task + blockIdx.x", "task"), counts)

    def at(self, axes: Sequence[Axis], position: str) -> Scope:
        """Returns the scope at a flat position among `axes`."""
        return self.bound(axes, self.unflatten(position, [axis.extent for axis in axes]))

    def unflatten(self, position: str, extents: Sequence[Size]) -> list[str]:
        """Names the index at a flat position. It divides in 32 bits if it can: that is cheaper."""
        index: list[str] = []
        narrow = isinstance(total := dims.product(extents), int) and 0 < total < 1 << 32
        for extent in reversed(extents[1:]):
            if narrow:
                above = self.out.let("i64", f"u32({position}) / {extent}u", "i")
                rest = f"u32({position}) % {extent}u"
            else:
                above = self.out.let("i64", f"quotient({position}, {self.index(extent)})", "i")
                rest = f"{position} - {above} * {self.index(extent)}"
            index.append(self.out.let("i64", rest, "i"))
            position = above
        return [position, *reversed(index)] if extents else []

    def index(self, index: Size) -> str:
        """Writes an expression of 64 bits that needs no brackets. A wild index wraps around."""
        terms = []
        for monomial, factor in dims.terms(index).items():
            factors = [f"{factor}ll"] * (factor != 1 or not monomial)
            terms.append(" * ".join([*factors, *map(self._atom, monomial)]))
        text = " + ".join(terms) or "0ll"
        text = f"i64({text})" if kir.indirections(index) else text
        return f"({text})" if " " in text else text

    def address(self, buffer: kir.Buffer, index: Size) -> str:
        offset = self._kernel.arguments.get(buffer, 0)
        return f"{self.pointers[buffer]} + {self.index(index - offset)}"

    def encoded(self, store: kir.Store) -> str:
        return f"encode<{stored_type(store.buffer.spec.dtype)}>({self.value(store.value)})"

    def _store(self, store: kir.Store) -> None:
        guard = f"if ({self.known[store.guard]}) " if store.guard else ""
        address = self.address(store.buffer, store.index)
        if store.combine:
            value = self.known[store.value]
            self.out.line(f"{guard}atomic_{store.combine.name}({address}, {value});")
        else:
            self.out.line(f"{guard}*({address}) = {self.encoded(store)};")

    def _check(self, check: kir.Check) -> None:
        holds, shown = self.known[check.holds], self.known[check.value]
        number = self._kernel.failures.index(check.origin)
        self.out.line(f"if (!{holds}) fail(status, failure + {number}, i64({shown}));")

    def _computed(self, value: kir.Value) -> str:
        if isinstance(value, kir.Constant):
            return literal(value.number, value.dtype)
        return self.out.let(register_type(value.dtype), self._expression(value))

    def _expression(self, value: kir.Value) -> str:
        operands = ", ".join(self.known[x] for x in value.operands)
        match value:
            case kir.Position():
                return self.index(value.index)
            case kir.Within(extent=extent):
                return f"u64({self.index(value.index)}) < u64({self.index(extent)})"
            case kir.Load(buffer=buffer):
                element = f"decode(*({self.address(buffer, value.index)}))"
                zero = literal(0, value.dtype)
                return f"{operands} ? {element} : {zero}" if operands else element
            case kir.Apply(op=ops.cast):
                return f"convert<{stored_type(value.dtype)}>({operands})"
        assert isinstance(value, kir.Apply), f"{value} is used outside its loop"
        result = f"{function_of(value.op)}({operands})"
        halves = dtypes.is_half(value.dtype)
        return f"convert<{stored_type(value.dtype)}>({result})" if halves else result

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, kir.Indirect):
            return f"u64({self.value(atom.value)})"
        if isinstance(atom, Unknown):
            return self.numbers[atom]
        assert isinstance(atom, dims.BinaryOp)
        left, right = self.index(atom.left), self.index(atom.right)
        if atom.function in ("min", "max"):
            return f"{'lesser' if atom.function == 'min' else 'greater'}({left}, {right})"
        if not (dims.is_nonnegative(atom.left) and dims.is_nonnegative(atom.right)):
            return f"op::{'floor_div' if atom.function == '//' else 'mod'}<i64>({left}, {right})"
        quotient = f"quotient({left}, {right})"
        return quotient if atom.function == "//" else f"op::sub({left}, {quotient} * {right})"
