"""Builds an LLVM function: variables, and control flow as `with` blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from llvmlite import ir as llvm_ir

from graphcore.backends.numba.llvm import values
from graphcore.backends.numba.llvm.values import (
    POINTER,
    Integer,
    Operand,
    Pointer,
    Value,
    llvm_type,
)
from graphcore.ir.dtypes import INT64, DType

WORD = llvm_type(INT64)


class Variable:
    """A value that can be set again. LLVM keeps it in registers."""

    def __init__(self, function: Function, initial: Value) -> None:
        self._like = initial
        self._slot = function.allocate(initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._like.holding(self._like.builder.load(self._slot, typ=self._like.raw.type))

    @value.setter
    def value(self, value: Operand) -> None:
        self._like.builder.store(values.alike(self._like, value)[1].raw, self._slot)


class Function:
    """A function under construction. It takes pointers to int64s, and int64s, and returns one."""

    def __init__(self, module: Any, name: str, pointers: int, integers: int = 0) -> None:
        self.raw = llvm_ir.Function(module, signature(pointers, integers), name)
        self.raw.attributes.add("nounwind")
        entry, body = self.raw.append_basic_block(), self.raw.append_basic_block()
        self._entry = llvm_ir.IRBuilder(entry)
        self._entry.position_before(self._entry.branch(body))
        self.builder = llvm_ir.IRBuilder(body)
        self.pointers = [Pointer(self.builder, raw, INT64) for raw in self.raw.args[:pointers]]
        self.integers = [Value(self.builder, raw, INT64) for raw in self.raw.args[pointers:]]

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 1) -> Value:
        return values.constant(self.builder, number, dtype, lanes)

    def integer(self, number: Integer) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def variable(self, initial: Integer) -> Variable:
        return Variable(self, self.integer(initial))

    def allocate(self, kind: Any) -> Any:
        slot = self._entry.alloca(kind)
        slot.type = POINTER
        return slot

    def array(self, dtype: DType, length: int) -> Pointer:
        """Allocates memory on the stack."""
        kind = llvm_ir.ArrayType(llvm_type(dtype), length)
        return Pointer(self.builder, self.allocate(kind), dtype)

    def call(self, callee: Function | Value, *arguments: Pointer | Integer) -> Value:
        """Calls another function of this kind, or the one at an address."""
        raw = [(x if isinstance(x, Pointer) else self.integer(x)).raw for x in arguments]
        if isinstance(callee, Function):
            return Value(self.builder, self.builder.call(callee.raw, raw), INT64)
        pointers = sum(isinstance(x, Pointer) for x in arguments)
        kind = signature(pointers, len(raw) - pointers).as_pointer()
        result = self.builder.call(self.builder.inttoptr(callee.raw, kind), raw)
        return Value(self.builder, result, INT64)

    def clear_registers(self) -> None:
        """Has LLVM keep nothing in a vector register past here, so the next loop gets them all.

        It would else hold on to an outer loop's constants, and spill a tile's sums.
        """
        if self.raw.module.triple.startswith("x86_64"):
            clobbered = ",".join(f"~{{xmm{number}}}" for number in range(32))
            self.builder.asm(llvm_ir.FunctionType(llvm_ir.VoidType(), []), "", clobbered, [], True)

    def finish(self, result: Integer = 0) -> None:
        self.builder.ret(self.integer(result).raw)

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.raw, likely):
            yield

    def either(self, condition: Value | bool) -> Iterator[bool]:
        """Yields True inside one branch, and False inside the other. A bool needs just one."""
        if isinstance(condition, bool):
            yield condition
            return
        with self.builder.if_else(condition.raw) as branches:
            for holds, branch in zip((True, False), branches, strict=True):
                with branch:
                    yield holds

    @contextmanager
    def while_(self, condition: Callable[[], Value], tunable: bool = False) -> Iterator[None]:
        """Emits a loop. Unless it is `tunable`, LLVM neither unrolls it nor vectorises it."""
        head, body, done = (self.raw.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(condition().raw, body, done)
        self.builder.position_at_end(body)
        yield
        back = self.builder.branch(head)
        if not tunable:
            back.set_metadata("llvm.loop", self._as_written)
        self.builder.position_at_end(done)

    @contextmanager
    def loop(
        self, start: Integer, stop: Integer, step: Integer = 1, tunable: bool = False
    ) -> Iterator[Any]:
        """Counts as `range` does."""
        if all(isinstance(x, int) for x in (start, stop, step)) and start < stop <= start + step:
            yield start
            return
        counter = self.variable(start)
        with self.while_(lambda: counter.value < stop, tunable):
            yield (at := counter.value)
            counter.value = at + step

    @cached_property
    def _as_written(self) -> Any:
        module = self.raw.module
        hints: Sequence[Any] = [
            module.add_metadata(["llvm.loop.unroll.disable"]),
            module.add_metadata(["llvm.loop.isvectorized", llvm_ir.IntType(32)(1)]),
        ]
        node = llvm_ir.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, *hints)  # A loop's metadata has to start with itself.
        return node


def signature(pointers: int, integers: int) -> Any:
    return llvm_ir.FunctionType(WORD, [POINTER] * pointers + [WORD] * integers)
