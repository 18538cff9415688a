"""`MatMulNBits`: a product with small integers, in blocks that each have a scale and a zero."""

from __future__ import annotations

from graphcore import nn
from graphcore.compilers.quantize.rounding import in_blocks, round_blocks
from graphcore.formats.importing.operands import conformed
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.microsoft.table import Vendors
from graphcore.ir import dims, ops
from graphcore.ir.dtypes import FLOAT32, INT8, UINT8
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Vendors()

INT8_ACCURACY = 4
"""The `accuracy_level` by which a model asks for its activations to be rounded to bytes."""


@RULES.op(
    "MatMulNBits", K=None, N=None, bits=4, block_size=None, accuracy_level=0, weight_prepacked=0
)
def matmul_of_few_bits(
    ctx: Context,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    ctx.importer.weights.freeze(part.node for part in (scales, zeros) if part is not None)
    ctx.choice("weight_prepacked", 0)
    bits, rows, depth = ctx.choice("bits", 2, 4, 8), ctx["N"], ctx["K"]
    blocks = dims.ceil_divide(depth, ctx["block_size"])
    is_plain = groups is None and (zeros is None or (zeros.dtype == UINT8 and bits < 8))
    if zeros is None:
        zeros = ctx.graph.full((rows, blocks), 2 ** (bits - 1), UINT8)
    elif zeros.dtype == UINT8:
        zeros = _unpacked(ctx, zeros.reshape(rows, -1), bits)[:, :blocks]
    zeros, scales = zeros.reshape(rows, blocks), scales.reshape(rows, blocks)
    packed, x = packed.reshape(rows, blocks, -1), conformed(ctx.op, x, (*x.shape[:-1], depth))
    if is_plain:
        y = _in_blocks(ctx, x, packed, scales, zeros).astype(x.dtype)
        return y if bias is None else y + conformed(ctx.op, bias, (rows,))
    steps, zeros = _unpacked(ctx, packed, bits).astype(x.dtype), zeros.astype(x.dtype)
    if groups is None:
        weight = ((steps - zeros[..., None]) * scales[..., None]).reshape(rows, -1)[:, :depth]
    else:
        own = groups[:depth]
        weight = (steps.reshape(rows, -1)[:, :depth] - zeros[:, own]) * scales[:, own]
    return nn.linear(x, weight, bias)


def _in_blocks(ctx: Context, x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """Multiplies by the bytes as they are. Each holds neighbours, so `x` is dealt out to match."""
    bits, wrap = ctx["bits"], ctx.graph.core.wrap
    x = wrap(in_blocks(x.astype(FLOAT32).node, ctx["block_size"]))
    x = x.reshape(*x.shape[:-1], ctx["block_size"] * bits // 8, 8 // bits).mT.reshape(x.shape)
    parts = (
        [packed, scales, zeros] if bits < 8 else [fn.bitwise_xor(packed, 128).astype(INT8), scales]
    )
    right = [each.node for each in parts]
    sums = ops.block_product(x.node, ctx.graph.ones(x.shape[:-1], FLOAT32).node, *right, bits=bits)
    if ctx["accuracy_level"] == INT8_ACCURACY:  # Rounding has no slope for a gradient to follow.
        of_bytes = ops.block_product(*round_blocks(x.node), *right, bits=bits)
        sums = ops.straight_through(of_bytes, sums)
    return wrap(sums)


def _unpacked(ctx: Context, packed: Tensor, bits: int) -> Tensor:
    """Splits each byte into its numbers, the lowest bits first."""
    shifts = ctx.graph.arange(0, 8, bits, "uint8")
    return fn.bitwise_and(packed[..., None] >> shifts, 2**bits - 1).reshape(*packed.shape[:-1], -1)
