"""Products of quantised tensors, as products of their bytes, with the zero points taken out.

`(a - za) * (b - zb)` is summed term by term. That is exact, as int32 wraps. The left side is made
unsigned and the right side signed, which is what a CPU's instruction takes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from graphcore.compilers.fusion.accesses import in_memory_order
from graphcore.formats.importing.operands import along
from graphcore.ir import Node, Size, dims, ops
from graphcore.ir.dtypes import INT8, INT32, UINT8, DType
from graphcore.ir.node import ancestry
from graphcore.language import functions as fn
from graphcore.language.functions.padding import Widths
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.formats.onnx.context import Context

MAX_FLOAT_TERMS = (1 << 24) // 255**2
"""A sum of so many products of bytes is exact in float32."""

MAX_TERMS = (1 << 31) // 255**2
"""And of so many, in int32."""

MAX_SUM_DEPTH = 2
"""A product with its bias, and a residual."""

WORD = 4
"""The channels that a dot instruction takes at once. Groups that do not fill it use floats."""


class Steps(NamedTuple):
    """Integers that count from a zero point, which is an int32 that broadcasts to them."""

    values: Tensor
    zero: Tensor | int

    @classmethod
    def of(cls, ctx: Context, x: Tensor, zero: Tensor | None) -> Steps:
        if zero is None:
            return cls(x, 0)
        known = ctx.importer.constants.value(in_memory_order(zero.node))
        if known is not None and known.size and (known == known.flat[0]).all():
            return cls(x, int(known.flat[0]))
        return cls(x, zero.astype(INT32))

    @property
    def is_centred(self) -> bool:
        return isinstance(self.zero, int) and self.zero == 0

    @property
    def counts(self) -> Tensor:
        return self.values.astype(INT32) - self.zero

    def as_bytes(self, dtype: DType) -> Steps:
        """Returns the same counts from bytes of this signedness, unless they are wider."""
        if self.values.dtype == dtype or self.values.dtype.itemsize > 1:
            return self
        flipped = fn.bitwise_xor(self.values.astype(UINT8), 128).astype(dtype)
        return Steps(flipped, self.zero + (128 if dtype == UINT8 else -128))


class Dequantized(NamedTuple):
    """What a `DequantizeLinear` made a tensor of: bytes, with a scale for all or along one axis."""

    steps: Steps
    scale: Tensor

    @property
    def T(self) -> Dequantized:
        values, zero = self.steps
        return Dequantized(Steps(values.T, zero if isinstance(zero, int) else zero.T), self.scale.T)

    def has_scales_along(self, axis: int) -> bool:
        """Whether its scale is the same along every other axis."""
        return self.scale.size == 1 or self.scale.shape[axis] == self.scale.size


def matmul(a: Steps, b: Steps) -> Tensor:
    """Multiplies their counts. A zero point is one for a row of `a`, or for a column of `b`."""
    if min(a.values.ndim, b.values.ndim) < 2:
        return a.counts @ b.counts
    a, b = a.as_bytes(UINT8), b.as_bytes(INT8)
    left, right = a.values.astype(INT32), b.values.astype(INT32)
    sums = left @ right
    if not b.is_centred:
        sums -= left.sum(-1, INT32, keepdims=True) * b.zero
    if not a.is_centred:
        sums -= b.counts.sum(-2, INT32, keepdims=True) * a.zero
    return sums


def convolve(
    x: Steps, w: Steps, widths: Widths, slide: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Convolves their counts, by a function that adds no padding."""
    filters, channels = w.values.shape[:2]
    pads = [(0, 0), (0, 0), *widths]
    has_one_zero = isinstance(x.zero, int) or x.zero.size == 1
    groups = x.values.shape[1] // channels if isinstance(channels, int) and channels else 0
    if groups == 0 or (groups != 1 and channels % WORD) or not has_one_zero:
        is_exact = x.values.dtype.itemsize == w.values.dtype.itemsize == 1
        is_exact &= is_at_most(dims.product(w.values.shape[1:]), MAX_FLOAT_TERMS)
        left, right = (each.counts.astype("float32" if is_exact else INT32) for each in (x, w))
        return slide(fn.pad(left, pads), right).astype(INT32)
    x, w = x.as_bytes(UINT8), w.as_bytes(INT8)
    fill, spare = (
        x.zero if isinstance(x.zero, int) else x.zero.astype(x.values.dtype),
        -channels % WORD,
    )
    if spare:  # As the three colours of an image, which then make a word for each pixel.
        left = fn.pad(
            fn.moveaxis(x.values, 1, -1), [(0, 0), *widths, (0, spare)], constant_values=fill
        )
        left = fn.moveaxis(left, -1, 1)
    else:
        left = fn.pad(x.values, pads, constant_values=fill)

    def times(weights: Tensor) -> Tensor:
        more = [(0, spare if axis == 1 else 0) for axis in range(weights.ndim)]
        return slide(left.astype(INT32), fn.pad(weights, more).astype(INT32))

    sums = times(w.values)
    if not w.is_centred:
        windows = times(left.graph.ones((groups, *w.values.shape[1:]), INT8))
        zeros = w.zero if isinstance(w.zero, int) else along(w.zero.ravel(), 1, sums.ndim)
        sums -= (windows if groups == 1 else fn.repeat(windows, filters // groups, 1)) * zeros
    if not x.is_centred:
        totals = w.counts.sum(tuple(range(1, sums.ndim)), INT32)
        sums -= along(totals, 1, sums.ndim) * x.zero
    return sums


def dequantized_pair(ctx: Context, a: Tensor, b: Tensor) -> tuple[Dequantized, Dequantized] | None:
    """Finds what a product's operands were made of, if both were bytes, and `a` has one scale."""
    left, right = (ctx.importer.dequantized.get(x.node) for x in (a, b))
    return (left, right) if left and right and left.scale.size == 1 and b.ndim > 1 else None


def in_steps_of(ctx: Context, y: Tensor, step: Tensor) -> Tensor | None:
    """Returns `y / step` with no division for each element, if `y` is a sum of scaled integers.

    It rounds otherwise, as ONNX Runtime's fused ops do, so a lone dequantised tensor is left alone.
    """
    scaled, graph = ctx.importer.scaled, ctx.graph

    def divided(node: Node, depth: int = 0) -> Tensor | None:
        if node in scaled:
            counts, scale = scaled[node]
            return counts * (scale / step)
        if node.op is ops.broadcast:
            return graph.core.wrap(node.operands[0]) / step
        if node.op is not ops.add or depth == MAX_SUM_DEPTH:
            return None
        a, b = (divided(x, depth + 1) for x in node.operands)
        return None if a is None or b is None else fn.broadcast_to(a + b, node.shape)

    terms = ancestry([y.node], lambda x: x.operands if x.op is ops.add else ())
    if step.ndim or y.node in ctx.importer.dequantized or scaled.keys().isdisjoint(terms):
        return None
    return divided(y.node)


def times_scale(ctx: Context, counts: Tensor, scale: Tensor) -> Tensor:
    """Returns the float32 numbers that some counts stand for, and notes what they are made of."""
    y = (counts := counts.astype("float32")) * scale
    ctx.importer.scaled[y.node] = counts, scale
    return y


def is_at_most(size: Size, limit: int) -> bool:
    return isinstance(size, int) and size <= limit
