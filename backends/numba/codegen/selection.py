"""Chooses a kernel's code generator. Where that depends on its dims, the kernel gets each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphcore.backends.numba.codegen.attention import Attention
from graphcore.backends.numba.codegen.depthwise import Depthwise, as_depthwise
from graphcore.backends.numba.codegen.gemv import Gemv, streamed
from graphcore.backends.numba.codegen.generator import Frame, Generator, Work
from graphcore.backends.numba.codegen.matmul import Matmul
from graphcore.backends.numba.codegen.nest import Nest
from graphcore.backends.numba.codegen.winograd import Winograd, as_convolution
from graphcore.backends.numba.llvm.target import Target
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import as_contraction, extent
from graphcore.ir import Size, dims

MAX_GEMV_ROWS = 48
"""With more rows, packing the matrix costs less than combining the lanes of every sum."""


def generator_for(kernel: kir.Kernel, target: Target, vectors: int | None = None) -> Generator:
    """Chooses a kernel's generator. `vectors`, one of its `tilings`, overrides the cost model."""
    if isinstance(statement := kernel.body[0], kir.Attention):
        return Attention(kernel, statement, target)
    if (product := as_contraction(kernel)) is None:
        product = as_contraction(kernel, vectors=True)
        if product and streamed(product):
            return Gemv(kernel, product, target, single=True)
        if sliding := as_depthwise(kernel):
            return Depthwise(kernel, sliding, target)
        return Nest(kernel, target, vectors)
    if kernel.prepared and (convolution := as_convolution(product)):
        return Winograd(kernel, convolution, target)
    general = Matmul(kernel, product, target, vectors)
    if not streamed(product):
        return general
    one, few = (Gemv(kernel, product, target, single) for single in (True, False))
    variants = Variants(rows := extent(product.rows), {1: one, MAX_GEMV_ROWS: few}, general)
    return variants if dims.symbols([rows]) else variants.generators[variants.chosen({})]


def streamed_argument(generator: Generator) -> int | None:
    """Finds the argument that it reads once and in order, each thread an even part."""
    if isinstance(generator, Variants):
        generator = generator.generators[0]
    matrix = generator.matrix.buffer if isinstance(generator, Gemv) else None
    arguments = enumerate(generator.kernel.arguments)
    return next((at for at, b in arguments if b is matrix or isinstance(b, kir.Panels)), None)


def tilings(generator: Generator) -> Sequence[int]:
    """Lists the widths, in vectors, that are worth timing. Packed panels fix theirs."""
    if isinstance(generator, Nest):
        return 1, 2, 4
    packed = any(isinstance(buffer, kir.Panels) for buffer in generator.kernel.arguments)
    return (2, 3) if isinstance(generator, Matmul | Variants) and not packed else ()


class Variants:
    """Runs the first generator whose limit `size` is within, or else the general one."""

    def __init__(self, size: Size, limited: Mapping[int, Generator], general: Generator):
        self.kernel, self._size = general.kernel, size
        self._limits, self.generators = list(limited), [*limited.values(), general]

    def chosen(self, sizes: Mapping[str, int]) -> int:
        return sum(dims.evaluate(self._size, sizes) > limit for limit in self._limits)

    def work(self, sizes: Mapping[str, int], threads: int, /) -> Work:
        work = self.generators[chosen := self.chosen(sizes)].work(sizes, threads)
        return work._replace(settings=(chosen, *work.settings))

    def emit(self, frame: Frame, /) -> None:
        for at, generator in enumerate(self.generators):
            with frame.scope.f.when(frame.settings[0].equals(at)):
                own = frame._replace(scope=frame.scope.bound([], []), settings=frame.settings + 1)
                generator.emit(own)
