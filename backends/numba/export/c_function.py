"""A function of an exported library: it has constant data, calls the C library, and can fail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from graphcore.backends.numba.export.interface import Instance, Status
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.listing import LlvmModule, Register, Routine
from graphcore.backends.numba.llvm.pointers import BYTE, Pointer, pointer_at
from graphcore.backends.numba.llvm.values import WORD, Integer, Value, llvm_type
from graphcore.ir.dtypes import INT32, INT64, DType

Argument: TypeAlias = "Pointer | Integer | str"

MESSAGE_BYTES = 1024
"""A longer message is cut."""


class CFunction(Function):
    """It takes words: by `kinds`, each a pointer to words (`p`) or an integer (`i`).

    If it can fail, it returns a `Status`.
    """

    def __init__(self, module: LlvmModule, name: str, kinds: str = "") -> None:
        super().__init__(module, pointers=0, integers=len(kinds), name=name)
        self.arguments: list[Any] = [
            pointer_at(word, INT64) if kind == "p" else word
            for kind, word in zip(kinds, self.integers, strict=True)
        ]

    def call(self, callee: Function | Routine | Value, *arguments: Pointer | Integer) -> Value:
        if isinstance(callee, CFunction):
            arguments = tuple(x.address if isinstance(x, Pointer) else x for x in arguments)
        return super().call(callee, *arguments)

    def c_call(self, name: str, *arguments: Argument, result: DType = INT64) -> Value:
        """CallWriter the C library. `result` is INT32 for a function that returns an `int`."""
        kind, raw = llvm_type(result), list(map(self._word, arguments))
        found = self.builder.here(kind, self.builder.call_of(name, kind, raw))
        return Value(self.builder, found, result).astype(INT64)

    def data(self, content: bytes, dtype: DType = BYTE) -> Pointer:
        """Returns the address of constant data."""
        declared = self.builder.module.declarations
        value = f"[{len(content)} x i8] {literal(content)}"
        if value not in declared:
            declared[value] = f"@data{len(declared)} = private constant {value}, align 8"
        return Pointer(self.builder, Register("ptr", declared[value].partition(" ")[0]), dtype)

    def words(self, numbers: Any) -> Pointer:
        return self.data(np.asarray(numbers, INT64).tobytes(), INT64)

    def text(self, text: str) -> Pointer:
        return self.data(encoded(text))

    def addresses(self, symbols: Sequence[str]) -> Pointer:
        """Returns the address of a table of other listings' functions."""
        declared = self.builder.module.declarations
        declared |= {symbol: f"declare {WORD} @{symbol}()" for symbol in symbols}
        name, entries = f"@table{len(declared)}", ", ".join(f"ptr @{x}" for x in symbols)
        declared[name] = f"{name} = private constant [{len(symbols)} x ptr] [{entries}]"
        return Pointer(self.builder, Register("ptr", name), INT64)

    @property
    def message(self) -> Pointer:
        """The calling thread's last error."""
        self.builder.module.declarations["message"] = (
            f"@message = internal thread_local global [{MESSAGE_BYTES} x i8] zeroinitializer"
        )
        return Pointer(self.builder, Register("ptr", "@message"))

    def leave(self, result: Integer) -> None:
        """Returns early."""
        self.builder.write(f"ret {self.integer(result).raw}", f"{self.builder.label()}:")

    def report(self, template: str, *arguments: Argument) -> None:
        """Sets the message, as `printf` would. Users' text is an argument, never the template."""
        fixed = self.message, MESSAGE_BYTES, template
        self.builder.module.declarations["snprintf"] = "declare i32 @snprintf(i64, i64, i64, ...)"
        listed = ", ".join(str(self._word(each)) for each in (*fixed, *arguments))
        self.builder.here(llvm_type(INT32), f"call i32 (i64, i64, i64, ...) @snprintf({listed})")

    def fail_if(self, wrong: Value, status: Status, template: str, *arguments: Argument) -> None:
        with self.when(wrong, likely=False):
            self.report(template, *arguments)
            self.leave(status)

    def needs(self, **pointers: Pointer) -> None:
        """Fails if any is null."""
        for name, pointer in pointers.items():
            self.fail_if(pointer.address.equals(0), Status.BAD_ARGUMENT, f"`{name}` is NULL")

    def attempt(self, callee: Function, *arguments: Pointer | Integer) -> None:
        """CallWriter a function, and fails if that does."""
        status = self.call(callee, *arguments)
        with self.when(status.differs(Status.OK), likely=False):
            self.leave(status)

    @contextmanager
    def locked(self, mutex: Pointer) -> Iterator[None]:
        """Holds a mutex. The block may not leave early."""
        self.c_call("pthread_mutex_lock", mutex)
        yield
        self.c_call("pthread_mutex_unlock", mutex)

    @contextmanager
    def holding_state(self, instance: Pointer, writes: bool) -> Iterator[None]:
        """Holds the state's lock. A writer that waits holds the gate, and so keeps readers back."""
        with self.locked(instance + Instance.STATE_GATE):
            self.c_call(
                f"pthread_rwlock_{'wr' if writes else 'rd'}lock", instance + Instance.STATE_LOCK
            )
        yield
        self.c_call("pthread_rwlock_unlock", instance + Instance.STATE_LOCK)

    def _word(self, argument: Argument) -> Register:
        given = self.text(argument) if isinstance(argument, str) else argument
        return (given.address if isinstance(given, Pointer) else self.integer(given)).raw


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace") + b"\0"


def literal(content: bytes) -> str:
    """Spells bytes as LLVM does."""
    return 'c"' + ("\\" + content.hex("\\") if content else "") + '"'
