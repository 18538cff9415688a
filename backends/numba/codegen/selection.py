"""Chooses a kernel's code generator. Where that depends on its dims, the kernel gets each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from graphcore.backends.numba.codegen import words
from graphcore.backends.numba.codegen.attention import Attention
from graphcore.backends.numba.codegen.block_gemv import BlockGemv, streams_blocks
from graphcore.backends.numba.codegen.block_matmul import BlockMatmul
from graphcore.backends.numba.codegen.block_products import BlockProduct, as_blocks
from graphcore.backends.numba.codegen.depthwise import Depthwise, as_depthwise
from graphcore.backends.numba.codegen.gemv import Gemv, streamed
from graphcore.backends.numba.codegen.generator import MAX_SETTINGS, Frame, Generator, Work
from graphcore.backends.numba.codegen.matmul import Matmul
from graphcore.backends.numba.codegen.nest import Nest
from graphcore.backends.numba.codegen.planning import Number, Sizes, choose, size_of, whole
from graphcore.backends.numba.codegen.winograd import Winograd, as_convolution
from graphcore.backends.numba.llvm.target import Target
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, as_contraction, extent
from graphcore.ir import Size, dims, dtypes

MAX_GEMV_ROWS = 48
"""With more rows, packing the matrix costs less than combining the lanes of every sum."""

MAX_BLOCK_GEMV_ROWS = 4
"""The same for weights in blocks, whose lanes are combined at every block."""


def generator_for(kernel: kir.Kernel, target: Target, vectors: int | None = None) -> Generator:
    """Chooses a kernel's generator. `vectors`, one of its `tilings`, overrides the cost model."""
    if isinstance(statement := kernel.body[0], kir.Attention):
        return Attention(kernel, statement, target)
    product = as_contraction(kernel, vectors=True, integers=True)
    if product and (blocks := as_blocks(kernel, product)):
        return _for_blocks(kernel, blocks, target)
    few = _streaming(kernel, product, target) if product else {}
    if product is None or not product.rows:
        if few:
            return few[1]
        if sliding := as_depthwise(kernel):
            return Depthwise(kernel, sliding, target)
        return Nest(kernel, target, vectors)
    if kernel.prepared and (convolution := as_convolution(product)):
        return Winograd(kernel, convolution, target)
    general = Matmul(kernel, *words.for_dot(product, target), target, vectors)
    return _by_rows(product, few, general)


def _streaming(kernel: kir.Kernel, product: Contraction, target: Target) -> dict[int, Generator]:
    """Returns the generators that stream the matrix, by the most rows that each suits."""
    is_float = dtypes.is_float(product.dtype)
    product, dot = words.widened(product) if is_float else words.for_dot(product, target)
    limits = (1, MAX_GEMV_ROWS) if streamed(product) else ()
    return {rows: Gemv(kernel, product, dot, target, single=rows == 1) for rows in limits}


def _for_blocks(kernel: kir.Kernel, blocks: BlockProduct, target: Target) -> Generator:
    few: dict[int, Generator] = {}
    if streams_blocks(blocks):
        few[MAX_BLOCK_GEMV_ROWS] = BlockGemv(kernel, blocks, target)
    return _by_rows(blocks.product, few, BlockMatmul(kernel, blocks, target))


def _by_rows(product: Contraction, few: Mapping[int, Generator], general: Generator) -> Generator:
    """Chooses by the number of rows: now if that is fixed, and else at each call."""
    if not few:
        return general
    variants = Variants(rows := extent(product.rows), few, general)
    return variants if dims.symbols([rows]) else variants.generators[int(variants.chosen({}))]


def streamed_argument(generator: Generator) -> int | None:
    """Finds the argument that it reads once and in order, each thread an even part."""
    if isinstance(generator, Variants):
        generator = generator.generators[0]
    matrix = generator.matrix.buffer if isinstance(generator, Gemv) else None
    if isinstance(matrix, kir.Words):
        matrix = matrix.of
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

    def chosen(self, sizes: Sizes) -> Number:
        return sum(whole(size_of(self._size, sizes) > limit) for limit in self._limits)

    def work(self, sizes: Sizes, threads: Number, /) -> Work:
        def of(at: int) -> Work:
            work = self.generators[at].work(sizes, threads)
            spare = [0] * (MAX_SETTINGS - 1 - len(work.settings))
            return work._replace(settings=(at, *work.settings, *spare))

        if isinstance(chosen := self.chosen(sizes), int):
            return of(chosen)
        others = range(1, len(self.generators))
        return reduce(lambda work, at: choose(chosen.equals(at), of(at), work), others, of(0))

    def emit(self, frame: Frame, /) -> None:
        for at, generator in enumerate(self.generators):
            with frame.scope.f.when(frame.settings[0].equals(at)):
                own = frame._replace(scope=frame.scope.bound([], []), settings=frame.settings + 1)
                generator.emit(own)
