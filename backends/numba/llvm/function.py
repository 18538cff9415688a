"""Builds an LLVM function: variables, and control flow as `with` blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphcore.backends.numba.llvm import values
from graphcore.backends.numba.llvm.listing import ENTRY, Builder, LlvmModule, Register, Routine
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import WORD, Integer, Operand, Value, llvm_type
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.ir.dtypes import INT64, DType

_WEIGHTS = {
    None: "",
    True: ', !prof !{!"branch_weights", i32 99, i32 1}',
    False: ', !prof !{!"branch_weights", i32 1, i32 99}',
}
"""What a branch carries, by whether it is likely to be taken."""


class Variable:
    """A value that can be set again. LLVM keeps it in registers."""

    def __init__(self, initial: Value) -> None:
        self._like = initial
        self._slot = initial.builder.at_entry("ptr", f"alloca {initial.raw.type}")
        self.value = initial

    @property
    def value(self) -> Value:
        kind = self._like.raw.type
        return self._like.holding(self._like.builder.here(kind, f"load {kind}, {self._slot}"))

    @value.setter
    def value(self, value: Operand) -> None:
        self._like.builder.write(f"store {values.alike(self._like, value)[1].raw}, {self._slot}")


class Function:
    """A function under construction. It takes pointers to int64s, and int64s, and returns one."""

    def __init__(
        self, module: LlvmModule, pointers: int, integers: int = 0, name: str = ENTRY
    ) -> None:
        self.name, self.builder, self.target = name, Builder(module), module.target
        kinds = ["ptr"] * pointers + [WORD] * integers
        self._arguments = [Register(kind, f"%a{at}") for at, kind in enumerate(kinds)]
        self.pointers = [Pointer(self.builder, raw, INT64) for raw in self._arguments[:pointers]]
        self.integers = [Value(self.builder, raw, INT64) for raw in self._arguments[pointers:]]

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 1) -> Value:
        return values.constant(self.builder, number, dtype, lanes)

    def integer(self, number: Integer) -> Value:
        return number if isinstance(number, Value) else self.constant(number)

    def variable(self, initial: Integer) -> Variable:
        return Variable(self.integer(initial))

    def array(self, dtype: DType, length: int) -> Pointer:
        """Allocates memory on the stack."""
        alignment = ALIGNMENT if length * dtype.itemsize > ALIGNMENT else dtype.itemsize
        allocation = f"alloca [{length} x {llvm_type(dtype)}], align {alignment}"
        return Pointer(self.builder, self.builder.at_entry("ptr", allocation), dtype)

    def word(self, argument: Pointer, at: int) -> Value:
        """Reads, as the function starts, a word that one of its arguments points to."""
        place = self.builder.at_entry("ptr", f"getelementptr {WORD}, {argument.raw}, {WORD} {at}")
        return Value(self.builder, self.builder.at_entry(WORD, f"load {WORD}, {place}"), INT64)

    def call(self, callee: Function | Routine | Value, *arguments: Pointer | Integer) -> Value:
        """Calls a function of this kind: the same module's, a routine, or one at an address."""
        builder = self.builder
        raw = [(x if isinstance(x, Pointer) else self.integer(x)).raw for x in arguments]
        if isinstance(callee, Function | Value):
            target = pointer_at(callee).raw.name if isinstance(callee, Value) else f"@{callee.name}"
            instruction = f"call {WORD} {target}({', '.join(map(str, raw))})"
        else:
            instruction = builder.call_of(builder.module.routine(callee), WORD, raw)
        return Value(builder, builder.here(WORD, instruction), INT64)

    def address_of(self, function: Function) -> Value:
        return Value(
            self.builder, self.builder.here(WORD, f"ptrtoint ptr @{function.name} to {WORD}"), INT64
        )

    def clear_registers(self) -> None:
        """Has LLVM keep nothing in a vector register past here, so the next loop gets them all.

        It would else hold on to an outer loop's constants, and spill a tile's sums.
        """
        if kind := "xmm" if self.target.is_x86 else "v" if self.target.is_arm else None:
            clobbered = ",".join(f"~{{{kind}{number}}}" for number in range(32))
            self.builder.write(f'call void asm sideeffect "", "{clobbered}"()')

    def finish(self, result: Integer = 0) -> None:
        self.builder.write(f"ret {self.integer(result).raw}")
        linkage, arguments = (
            "internal " * (self.name != ENTRY),
            ", ".join(map(str, self._arguments)),
        )
        attributes = " ".join(["nounwind", *self.target.attributes])
        head = f"define {linkage}{WORD} @{self.name}({arguments}) {attributes}"
        self.builder.module.definitions.append(f"{head} {{\n{self.builder.body()}\n}}")

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        builder = self.builder
        then, done = builder.label(), builder.label()
        with builder.region(is_rare=likely is False):
            branch = f"br {condition.raw}, label %{then}, label %{done}{_WEIGHTS[likely]}"
            builder.write(branch, f"{then}:")
            yield
            builder.write(f"br label %{done}", f"{done}:")

    def either(self, condition: Value | bool) -> Iterator[bool]:
        """Yields True inside one branch, and False inside the other. A bool needs just one."""
        if isinstance(condition, bool):
            yield condition
            return
        builder = self.builder
        then, otherwise, done = builder.label(), builder.label(), builder.label()
        with builder.region():
            builder.write(f"br {condition.raw}, label %{then}, label %{otherwise}", f"{then}:")
            yield True
            builder.write(f"br label %{done}", f"{otherwise}:")
        with builder.region():
            yield False
            builder.write(f"br label %{done}", f"{done}:")

    @contextmanager
    def while_(self, condition: Callable[[], Value], tunable: bool = False) -> Iterator[None]:
        """Emits a loop. Unless it is `tunable`, LLVM neither unrolls it nor vectorises it."""
        builder, module = self.builder, self.builder.module
        head, body, done = builder.label(), builder.label(), builder.label()
        module.thorough |= tunable
        with builder.region(is_loop=True):
            builder.write(f"br label %{head}", f"{head}:")
            builder.write(f"br {condition().raw}, label %{body}, label %{done}", f"{body}:")
            yield
            hints = "" if tunable else f", !llvm.loop {module.loop_hints()}"
            builder.write(f"br label %{head}{hints}", f"{done}:")

    @contextmanager
    def loop(
        self, start: Integer, stop: Integer, step: Integer = 1, tunable: bool = False
    ) -> Iterator[Integer]:
        """Counts as `range` does."""
        if all(isinstance(x, int) for x in (start, stop, step)) and start < stop <= start + step:
            yield start
            return
        counter = self.variable(start)
        with self.while_(lambda: counter.value < stop, tunable):
            yield (at := counter.value)
            counter.value = values.without_wrapping("add", at, step)
