"""The function that a kernel becomes, and what its code generator tells the runtime.

A kernel's work is a count of independent units, and the function does any range of them. How the
range is split never changes a result.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.storage import stored_dtype
from graphcore.backends.numba.llvm.values import Pointer, Value, pointer_at
from graphcore.compilers.kernels import kir
from graphcore.ir.dtypes import INT64

MAX_SETTINGS = 6


class Work(NamedTuple):
    """A kernel's work at some sizes."""

    units: int
    cycles: float
    """A guess at the time for them all, from which the runtime decides whether to share them."""
    workspace: int = 0
    """The bytes that each thread needs."""
    settings: tuple[int, ...] = ()
    """Numbers for the function to read."""


class Frame(NamedTuple):
    """What the function is given."""

    scope: Scope
    begin: Value
    end: Value
    workspace: Pointer
    settings: Pointer


class Generator(Protocol):
    kernel: kir.Kernel

    def emit(self, frame: Frame, /) -> None: ...

    def work(self, sizes: Mapping[str, int], threads: int, /) -> Work: ...


def emit_kernel(generator: Generator, module: Any, name: str) -> None:
    """Defines `name(bases, words, workspace, begin, end)`.

    `words` holds the number of a base address and an offset from it, for the status and then for
    each buffer; then the dims; then the settings.
    """
    kernel = generator.kernel
    f = Function(module, name, pointers=3, integers=2)
    bases, words, workspace = f.pointers
    status, *addresses = (
        bases[words[2 * at]] + words[2 * at + 1] for at in range(len(kernel.arguments) + 1)
    )
    words += 2 * (len(addresses) + 1)
    scope = Scope(f, pointer_at(status, INT64), kernel.failures, zero=bases[0])
    for (buffer, offset), address in zip(kernel.arguments.items(), addresses, strict=True):
        scope.pointers[buffer] = pointer_at(address, stored_dtype(buffer.spec.dtype)) + -offset
    scope.numbers = {symbol: words[at] for at, symbol in enumerate(kernel.symbols)}
    begin, end = f.integers
    generator.emit(Frame(scope, begin, end, workspace, words + len(kernel.symbols)))
    f.finish()
