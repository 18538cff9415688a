"""Chooses a kernel's code generator. Where that depends on its dims, the kernel gets each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphcore.backends.numba.codegen.attention import Attention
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
        return (
            Gemv(kernel, product, target, single=True)
            if product and streamed(product)
            else Nest(kernel, target, vectors)
        )
    if kernel.prepared and (convolution := as_convolution(product)):
        return Winograd(kernel, convolution, target)
    general = Matmul(kernel, product, target, vectors)
    if not streamed(product):
        return general
    few = [
        (1, Gemv(kernel, product, target, single=True)),
        (MAX_GEMV_ROWS, Gemv(kernel, product, target, single=False)),
    ]
    variants = Variants(extent(product.rows), few, general)
    return (
        variants
        if dims.symbols([extent(product.rows)])
        else variants.generators[variants.chosen({})]
    )


def streamed_argument(generator: Generator) -> int | None:
    """Which of its kernel's arguments it reads once and in order, each thread an even part."""
    if isinstance(generator, Variants):
        generator = generator.generators[0]
    matrix = generator.matrix.buffer if isinstance(generator, Gemv) else None
    arguments = enumerate(generator.kernel.arguments)
    return next((at for at, b in arguments if b is matrix or isinstance(b, kir.Panels)), None)


def tilings(generator: Generator) -> Sequence[int]:
    """The numbers of vectors side by side that are worth timing. Packed panels fix theirs."""
    if isinstance(generator, Nest):
        return 1, 2, 4
    packed = any(isinstance(buffer, kir.Panels) for buffer in generator.kernel.arguments)
    return (2, 3) if isinstance(generator, Matmul | Variants) and not packed else ()


class Variants:
    """Runs the first generator whose limit `size` is within, or else the general one."""

    def __init__(self, size: Size, limited: Sequence[tuple[int, Generator]], general: Generator):
        self.kernel, self._size = general.kernel, size
        self._limits = [limit for limit, _ in limited]
        self.generators = [*(generator for _, generator in limited), general]

    def chosen(self, sizes: Mapping[str, int]) -> int:
        return sum(dims.evaluate(self._size, sizes) > limit for limit in self._limits)

    def work(self, sizes: Mapping[str, int], threads: int, /) -> Work:
        work = self.generators[chosen := self.chosen(sizes)].work(sizes, threads)
        return work._replace(settings=(chosen, *work.settings))

    def emit(self, frame: Frame, /) -> None:
        for at, generator in enumerate(self.generators):
            with frame.scope.f.when(frame.settings[0].equals(at)):
                generator.emit(
                    frame._replace(scope=frame.scope.bound([], []), settings=frame.settings + 1)
                )
