"""The function that a kernel becomes, and what its code generator tells the runtime.

A kernel's work is a count of independent units, and the function does any range of them. How the
range is split never changes a result.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.codegen.parameters import Parameters
from graphcore.backends.numba.codegen.planning import Number, Sizes
from graphcore.backends.numba.codegen.scope import Scope
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.listing import Listing, LlvmModule
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.storage import stored_dtype
from graphcore.backends.numba.llvm.target import Target
from graphcore.backends.numba.llvm.values import Value
from graphcore.compilers.kernels import kir
from graphcore.ir import Size
from graphcore.ir.dtypes import INT64

MAX_SETTINGS = 6


class Work(NamedTuple):
    """A kernel's work at some sizes."""

    units: Number
    cycles: Number
    """A guess at the time for them all, from which the runtime decides whether to share them."""
    workspace: Number = 0
    """The bytes that each thread needs."""
    settings: tuple[Number, ...] = ()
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

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        """Works out its work with the arithmetic of `planning.py`. The cycles are a float."""


class Emitted(NamedTuple):
    """A kernel's code, which others may share, and what makes it this kernel's."""

    listing: Listing
    parameters: tuple[Size, ...]


def emit_kernel(generator: Generator, target: Target) -> Emitted:
    """Writes a `Kernel` function, as `abi.py` declares it."""
    kernel, module = generator.kernel, LlvmModule(target)
    f = Function(module, pointers=3, integers=2)
    (bases, words, workspace), (begin, end) = f.pointers, f.integers
    settings = 2 * len(kernel.arguments)
    parameters = Parameters(f, words, settings + MAX_SETTINGS)
    scope = Scope(f, kernel, parameters, pointer_at(bases[ARENA], INT64), zero=bases[0])
    for at, buffer in enumerate(kernel.arguments):
        start = pointer_at(bases[words[2 * at]]) + words[2 * at + 1]
        scope.pointers[buffer] = start.to(stored_dtype(buffer.spec.dtype))
    generator.emit(Frame(scope, begin, end, workspace, words + settings))
    f.finish()
    return Emitted(module.finished(), parameters.sizes)
