"""Products of narrow numbers: of integers in scaled blocks, and of floats rounded to 16 bits."""

from __future__ import annotations

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir.dtypes import FLOAT32, INT8, UINT8, DType, as_dtype
from graphcore.ir.node import Node
from graphcore.ir.op import Composite, Kind, composite
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops.contraction import LETTERS, contracted
from graphcore.ir.ops.movement import broadcasted, reshaped
from graphcore.ir.ops.sources import iota


@composite(Kind.CONTRACTION)
def block_product(
    x: Node, x_scales: Node, w: Node, w_scales: Node, *w_zeros: Node, bits: int
) -> Node:
    """Multiplies rows by a matrix of small integers, in blocks of K that each have a scale.

    `x` is `[*batch, *rows, block, k]`, in float32, or in bytes of which 128 stands for 0. `w` is
    `[*batch, column, block, byte]`. With 8 `bits` it is int8. With 2 or 4, the lowest bits of its
    bytes hold the first part of a block, the next bits the next, and `w_zeros` stand for 0.
    """
    left, right = block_factors(x, x_scales, w, w_scales, *w_zeros, bits=bits)
    batch, rows = LETTERS[4 : w.ndim + 1], LETTERS[w.ndim + 1 : x.ndim + 2]
    return contracted(left, f"{batch}{rows}abc", right, f"{batch}dabc", f"{batch}{rows}d")


def block_factors(
    x: Node, x_scales: Node, w: Node, w_scales: Node, *w_zeros: Node, bits: int
) -> tuple[Node, Node]:
    """Returns both sides of a `block_product` in float32, as `[..., block, part, byte]`."""
    if bits not in (2, 4, 8) or len(w_zeros) != (bits < 8):
        raise ShapeError(f"block_product: takes 8 bits, or 2 or 4 with zeros; not {bits}")
    if w.ndim < 3 or x.ndim < w.ndim - 1:
        raise ShapeError(f"block_product: cannot multiply {x.spec} by {w.spec}")
    fits = x.dtype in (UINT8, FLOAT32) and w.dtype == (UINT8 if w_zeros else INT8)
    if not fits or any(zeros.dtype != UINT8 for zeros in w_zeros):
        raise DTypeError(f"block_product: cannot multiply {x.spec} by {w.spec}, of {bits} bits")
    parts, size = 8 // bits, w.shape[-1]
    left = reshaped(x, (*x.shape[:-1], parts, size))
    right = broadcasted(reshaped(w, (*w.shape[:-1], 1, size)), (*w.shape[:-1], parts, size))

    def spread(each: Node, over: Node, dtype: DType = FLOAT32) -> Node:
        return e.converted(broadcasted(reshaped(each, (*over.shape[:-2], 1, 1)), over.shape), dtype)

    scales = spread(x_scales, left)
    if x.dtype == UINT8:
        # A block with an infinity has that scale, and zeros for its finite numbers.
        left = e.converted(left, FLOAT32) - 128
        scales = e.where(e.equal(left, 0), e.minimum(scales, 1), scales)
    if w_zeros:
        shifts = e.converted(iota(shape=right.shape, axis=right.ndim - 2), UINT8) * bits
        steps, zeros = e.shift_right(right, shifts), spread(w_zeros[0], right, UINT8)
        steps, zeros = (e.converted(e.and_(each, 2**bits - 1), FLOAT32) for each in (steps, zeros))
        right = steps - zeros
    return left * scales, e.converted(right, FLOAT32) * spread(w_scales, right)


@Composite
def round_to(x: Node, *, half: str, backward: bool) -> Node:
    """Rounds `x` to the dtype `half`, and widens it again; or with `backward`, its gradient."""
    return e.copy(x) if backward else e.converted(e.converted(x, as_dtype(half)), x.dtype)


round_to.derivative(
    lambda g, y, x, half, backward: round_to(g, half=half, backward=False) if backward else g
)
