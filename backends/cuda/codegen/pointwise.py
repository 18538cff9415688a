"""The code generator for kernels with no inner loop: each thread takes a pack of neighbours."""

from __future__ import annotations

import math
from collections.abc import Mapping

from graphcore.backends.cuda.codegen.generator import THREADS, Work, looping
from graphcore.backends.cuda.codegen.scope import Scope
from graphcore.backends.cuda.codegen.sweep import Sweep
from graphcore.backends.cuda.codegen.writer import Writer
from graphcore.compilers.kernels import kir
from graphcore.ir import dims


class Pointwise:
    headers: tuple[str, ...] = ()

    def __init__(self, kernel: kir.Kernel) -> None:
        self._kernel = kernel
        self._body = kernel.plain
        self._sweep = Sweep(kernel.rows, self._body, packs=True)

    def work(self, sizes: Mapping[str, int], /) -> Work:
        blocks = math.ceil(dims.evaluate(self._sweep.steps, sizes) / THREADS)
        return Work(looping("pointwise", blocks))

    def emit(self, out: Writer, /) -> None:
        with Scope.function(out, self._kernel, "pointwise") as scope:
            first = out.let("i64", "i64(blockIdx.x) * THREADS + threadIdx.x", "first")
            steps = scope.index(self._sweep.steps)
            # An idle thread must not read a scalar that a busy one is replacing.
            out.line(f"if ({first} >= {steps}) return;")
            scope.hoist(kir.needs(self._body))
            # It seldom goes round twice, and to unroll it costs each thread a 64-bit division.
            out.line("#pragma unroll 1")
            with out.loop("step", first, steps, "i64(gridDim.x) * THREADS") as step:
                self._sweep.emit_step(scope, step, self._body)
