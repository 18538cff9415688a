"""Chooses the generator of each of a schedule's kernels, and has it write the kernel's code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from graphcore.backends.numba.codegen.generator import Emitted, Generator, emit_kernel
from graphcore.backends.numba.codegen.scalar_calls import compiled
from graphcore.backends.numba.codegen.selection import generator_for
from graphcore.backends.numba.llvm.target import Target
from graphcore.compilers.kernels.kir import Kernel
from graphcore.compilers.kernels.text import format_kernel
from graphcore.ir import ops


class Choice(NamedTuple):
    """What tuning has found for a kernel. None leaves it to the cost model."""

    vectors: int | None = None
    """The registers side by side in a tile, or in a step of a loop."""
    split: int | None = None
    """The chunks for each thread, or 0 for one thread alone. It holds at `sizes` only."""
    sizes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Code:
    """The code of all the kernels with one text."""

    generator: Generator
    text: str
    choice: Choice
    target: Target

    @cached_property
    def emitted(self) -> Emitted:
        return emit_kernel(self.generator, self.target)

    @property
    def source(self) -> str:
        """Its LLVM IR, under its text and its parameters."""
        listing, parameters = self.emitted
        lines = *self.text.splitlines(), f"parameters: {list(parameters)}"
        return "".join(f"; {line}\n" for line in lines) + listing.text

    def numbers(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[symbol.name] for symbol in self.generator.kernel.symbols)


def choose_codes(
    kernels: Iterable[Kernel], target: Target, choices: Mapping[str, Choice] = {}
) -> dict[Kernel, Code]:
    """Returns the code of each kernel. `choices` has what tuning found, by the kernel's text."""
    codes, known = dict[Kernel, Code](), dict[tuple[object, ...], Code]()
    for kernel in kernels:
        # Compiled now, since that may import Numba, which no holder of `compiling` may wait to do.
        users = [compiled(node) for node in kernel.failures if isinstance(node.op, ops.UserOp)]
        if (key := (text := format_kernel(kernel), *users)) not in known:
            choice = choices.get(text, Choice())
            known[key] = Code(generator_for(kernel, target, choice.vectors), text, choice, target)
        codes[kernel] = known[key]
    return codes
