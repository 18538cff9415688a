"""Recognises a kernel's product as one of bytes by small integers, in blocks that have scales."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from graphcore.backends.numba.codegen.dots import EACH_BYTE, SIGN_BITS
from graphcore.backends.numba.llvm.values import Value
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, flat_stride
from graphcore.compilers.kernels.kir import Apply, Constant, Load
from graphcore.ir import ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import INT8, UINT8, UINT32

MAX_BLOCK_BYTES = 256


class BlockProduct(NamedTuple):
    """The parts of what `ops.block_product` is lowered to. Its columns are the weights' side."""

    product: Contraction
    x: Load
    x_scale: kir.Value
    w: Load
    w_scale: kir.Value
    w_zero: kir.Value | None
    """There is none for 8 bits, which are signed."""
    block: Axis
    parts: int
    """The numbers in each byte of `w`."""
    words: int
    """Those of `w` in a block."""

    def unsigned(self, words: Value) -> list[Value]:
        """Unpacks words of `w` into words of unsigned bytes, one for each part of the block."""
        words, bits = words.view(UINT32), 8 // self.parts
        if self.w_zero is None:
            return [words ^ SIGN_BITS]
        return [words >> shift & (2**bits - 1) * EACH_BYTE for shift in range(0, 8, bits)]


def as_blocks(kernel: kir.Kernel, product: Contraction) -> BlockProduct | None:
    """Recognises it, if its bytes lie in order. Any other generator gives the same, in floats."""
    # The patterns below rely on this: floats that are computed from bytes can look the same.
    if not any(x.op is ops.block_product and x.operands[0].dtype == UINT8 for x in kernel.nodes):
        return None
    swapped = replace(
        product, left=product.right, right=product.left, rows=product.columns, columns=product.rows
    )
    return _matched(product) or _matched(swapped)


def _matched(product: Contraction) -> BlockProduct | None:
    left, right = _activations(product.left), _weights(product.right)
    if not (left and right and product.columns):
        return None
    (x, x_scale), (w, w_scale, zero, parts) = left, right
    *outer, byte = product.summed
    blocks = outer[: len(outer) - (parts > 1)]
    block, size = blocks[0] if blocks else Axis("block", 1), byte.extent
    if len(blocks) > 1 or not (isinstance(block.extent, int) and isinstance(size, int)):
        return None
    scaled = x_scale.varies | w_scale.varies | (zero.varies if zero else set())
    needs = [
        parts == 1 or (outer and outer[-1].extent == parts),  # Threads may have shared them out.
        size.bit_count() == 1 and 4 <= size <= MAX_BLOCK_BYTES,
        scaled.isdisjoint(product.summed[len(blocks) :]),
        flat_stride(x.index, product.summed) == 1 and not x.inputs,
        flat_stride(w.index, [*blocks, byte]) == 1 and not w.inputs,
        flat_stride(w.index, product.columns) is not None,
    ]
    found = BlockProduct(product, x, x_scale, w, w_scale, zero, block, parts, size // 4)
    return found if all(needs) else None


def _activations(value: kir.Value) -> tuple[Load, kir.Value] | None:
    """Takes `(x - 128) * scale` apart."""
    match value:
        case Apply(op=ops.mul, operands=[steps, Apply(op=ops.where, operands=[_, _, scale])]):
            match steps:
                case Apply(op=ops.sub, operands=[Apply(operands=[Load() as x]), Constant()]):
                    return x, scale
    return None


def _weights(value: kir.Value) -> tuple[Load, kir.Value, kir.Value | None, int] | None:
    """Takes `w * scale` apart, or `((w >> shift & mask) - zero) * scale`."""
    match value:
        case Apply(op=ops.mul, operands=[Apply(op=ops.cast, operands=[Load() as w]), scale]):
            return (w, scale, None, 1) if w.dtype == INT8 else None
        case Apply(op=ops.mul, operands=[Apply(op=ops.sub, operands=[steps, zero]), scale]):
            match steps.operands:
                case [Apply(operands=[Apply(operands=[Load() as w, _]), Constant(number=mask)])]:
                    return w, scale, zero.operands[0], 8 // int(mask).bit_length()
    return None
