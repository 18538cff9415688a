"""Writes CUDA C for the kernel IR. It needs no GPU, driver or PyCUDA.

What is the same in every kernel of a kind is a template in a header. What is generated is the rest:
the operands, the loops over them, and the stores.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from importlib import resources
from typing import NamedTuple

from graphcore.backends.cuda.codegen.attention import Attention, AttentionGradients
from graphcore.backends.cuda.codegen.generator import Generator, Work
from graphcore.backends.cuda.codegen.matmul import Matmul, is_thin
from graphcore.backends.cuda.codegen.pointwise import Pointwise
from graphcore.backends.cuda.codegen.rows import Rows
from graphcore.backends.cuda.codegen.sorts import MAX_SHORT, LongSort
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import as_contraction
from graphcore.compilers.kernels.machine import Machine
from graphcore.errors import BackendError
from graphcore.ir import ops

GPU = Machine(atomics=True, splits_reductions=False, longest_fused_row=MAX_SHORT)
"""Its generators split reductions themselves, at each call's sizes."""

TYPICAL_PROCESSORS = 108
"""The multiprocessors of the GPU that code is generated for, if it is only to be shown."""


class Code(NamedTuple):
    headers: tuple[str, ...]
    """The names of those that it needs, in order."""
    functions: str
    work: Callable[[Mapping[str, int]], Work]

    @property
    def listing(self) -> str:
        """The code for people to read, in which the headers are only named."""
        return "".join(f'#include "{name}"\n' for name in self.headers) + self.functions

    @property
    def source(self) -> str:
        """All that NVRTC is given."""
        return "\n".join([*map(header, self.headers), self.functions])


@cache
def header(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


@cache
def _has_function(op: ops.Elementwise) -> bool:
    """Whether the prelude defines an op: as a function, or by one of its macros."""
    definition = rf"INLINE \w+ {op.name}_?\(|^[A-Z_]+\({op.name}\b"
    return op is ops.cast or bool(re.search(definition, header("prelude.cuh"), re.MULTILINE))


def generate(kernel: kir.Kernel, processors: int) -> Code:
    """Generates a kernel's code, for a GPU with so many multiprocessors."""
    for node in kernel.nodes:
        if isinstance(node.op, ops.UserOp):
            message = f"the cuda backend cannot run {node.op.name!r}, which is a Python function"
            raise BackendError(f"{message}; write it with tensor functions", node.source)
        if isinstance(node.op, ops.Elementwise) and not _has_function(node.op):
            raise BackendError(f"{node.op}: the cuda backend has no code for this op", node.source)
    generator, out = _generator(kernel, processors), Writer()
    generator.emit(out)
    return Code(("prelude.cuh", *generator.headers), out.text, generator.work)


def _generator(kernel: kir.Kernel, processors: int) -> Generator:
    if isinstance(statement := kernel.body[0], kir.Attention):
        if "g" not in statement.operands:
            return Attention(kernel, statement, processors)
        return AttentionGradients(kernel, statement)
    if (product := as_contraction(kernel)) and not is_thin(product):
        return Matmul(kernel, product, processors)
    if not kernel.loops:
        return Pointwise(kernel)
    return LongSort.of(kernel, processors) or Rows(kernel, processors)
