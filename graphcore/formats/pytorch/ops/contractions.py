"""Matrix products and attention."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir import Dim, Node, Shape, dims, ops
from graphcore.ir.dtypes import BOOL
from graphcore.ir.ops.contraction import LETTERS
from graphcore.language import functions as fn
from graphcore.language.autocast import autocast_product
from graphcore.language.tensor import Tensor
from graphcore.nn.attention import attention_operands

RULES = Rules(dot=lambda ctx, a, b: a @ b, mv=lambda ctx, a, b: a @ b, vdot=lambda ctx, a, b: a @ b)


def _merged_sizes(x: Node) -> list[Shape]:
    """Returns, for each axis of `x`, the sizes that a reshape has merged into it."""
    if x.op is ops.permute:
        groups = _merged_sizes(x.operands[0])
        return [groups[axis] for axis in x.attrs["order"]]
    whole: list[Shape] = [(size,) for size in x.shape]
    if x.op is not ops.reshape or 0 in x.shape:
        return whole
    rest, groups = list(x.operands[0].shape), list[Shape]()
    for size in reversed(x.shape):
        group: Shape = ()
        while rest and (not group or dims.product(group) != size or len(groups) == x.ndim - 1):
            group = rest.pop(), *group
        groups.insert(0, group)
    return groups if all(groups) and tuple(map(dims.product, groups)) == x.shape else whole


def _split(x: Node, groups: Sequence[Shape]) -> Node:
    """Splits each axis of `x` into its group of sizes, underneath any permutation."""
    if x.op is ops.permute:
        order = x.attrs["order"]
        inner = [groups[at] for at in ops.inverse(order)]
        starts = [sum(map(len, inner[:axis])) for axis in range(x.ndim)]
        axes = [starts[axis] + at for axis in order for at in range(len(inner[axis]))]
        return ops.permuted(_split(x.operands[0], inner), axes)
    return ops.reshaped(x.operands[0] if x.op is ops.reshape else x, tuple(chain(*groups)))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """Multiplies matrices, with the axes that PyTorch merged to make them apart again.

    What follows a linear layer then has the product's own axes, and can be its epilogue.
    """
    left, right = a.node, ops.conformed(b.node, (*a.shape[:-2], a.shape[-1], b.shape[-1]), "matmul")
    (*batch, rows, k), (*other_batch, other_k, columns) = map(_merged_sizes, (left, right))
    batch = max(batch, other_batch, key=lambda x: sum(map(len, x)))
    k = k if k == other_k else a.shape[-1:]
    letters = iter(LETTERS)
    n, i, j, m = ("".join(next(letters) for _ in x) for x in (chain(*batch), rows, k, columns))
    left, right = _split(left, [*batch, rows, k]), _split(right, [*batch, k, columns])
    y = autocast_product(
        lambda x, w: ops.contracted(x, n + i + j, w, n + j + m, n + i + m), left, right
    )
    return a.graph.core.wrap(y)


@RULES.op("mm.default", "bmm.default", "_int_mm")
def mm(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
    return _product(a.astype(ctx.dtype), b.astype(ctx.dtype)).reshape(ctx.shape)


@RULES.op("addmm.default", "baddbmm.default")
def addmm(ctx: Context, offset: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Returns `beta * offset + alpha * a @ b`. With a `beta` of 0, the offset is not read."""
    y = _product(*ctx.promoted(a, b))
    offset, alpha, beta = ctx.promoted(offset, ctx.fixed("alpha"), ctx.fixed("beta"))
    y = y if alpha == 1 else y * alpha
    if beta != 0:
        if offset.ndim > 1 or offset.shape != y.shape[-1:] or y.shape[-1] != ctx.shape[-1]:
            offset = fn.broadcast_to(offset, ctx.shape).reshape(y.shape)
        y = y + (offset if beta == 1 else offset * beta)
    return y.astype(ctx.dtype).reshape(ctx.shape)


@RULES.op("_trilinear")
def trilinear(ctx: Context, a: Tensor, b: Tensor, c: Tensor, *axes: Any) -> Tensor:
    """Sums a product of three, each of which lacks some axes."""
    labels = LETTERS[: a.ndim + len(axes[0])]
    *terms, out = (
        "".join(x for at, x in enumerate(labels) if not {at, at - len(labels)} & set(left_out))
        for left_out in axes[:4]
    )
    return fn.einsum(f"{','.join(terms)}->{out}", a, b, c)


@RULES.op("addbmm")
def addbmm(ctx: Context, offset: Tensor, a: Tensor, b: Tensor) -> Tensor:
    offset, a, b, alpha, beta = ctx.promoted(offset, a, b, ctx.fixed("alpha"), ctx.fixed("beta"))
    y = fn.einsum("nij,njk->ik", a, b) * alpha
    return fn.add(y, offset * beta) if beta else y


def _attention(ctx: Context, q: Tensor, k: Tensor, v: Tensor) -> tuple[list[Node], dict[str, Any]]:
    """Returns the operands and the attributes of the op `attention`."""
    if ctx.fixed("dropout_p"):
        raise UnsupportedError("it has dropout")
    mask = ctx["attn_bias" if "attn_bias" in ctx.arguments else "attn_mask"]
    (batch, heads, *rest), shared = q.shape, k.shape[1]
    if heads != shared and isinstance(heads % shared, Dim):  # Only a call can say if they divide.
        groups = batch, shared, heads // shared
        if mask is not None:
            scores = rest[0], k.shape[2]
            mask = fn.broadcast_to(mask, (batch, heads, *scores)).reshape(*groups, *scores)
        q, k, v = q.reshape(*groups, *rest), k[:, :, None], v[:, :, None]
    operands, _ = attention_operands(q, k, v, mask, ctx["scale"])
    is_square = q.shape[-2] == k.shape[-2]
    if ctx["is_causal"] and not is_square:  # PyTorch lines up the first query and the first key.
        shape = *operands[0].shape[:-1], k.shape[-2]
        operands.append(fn.tril(ctx.full(shape, True, BOOL)).node)
    return operands, {"causal": ctx["is_causal"] and is_square, "dropout": False, "empty": 0.0}


@RULES.op("_scaled_dot_product_flash_attention_for_cpu")
def attention(ctx: Context, q: Tensor, k: Tensor, v: Tensor, *how: Any) -> list[Tensor]:
    """Returns the result, and each query's log-sum-exp."""
    operands, attrs = _attention(ctx, q, k, v)
    _, peak, total = ops.unpacked(ops.attention_forward(*operands, **attrs))
    results = ops.attention(*operands, **attrs), peak + ops.log(ops.where(total > 0, total, 1))
    return list(map(ctx.wrap, results))


@RULES.op("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    ctx: Context, g: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, peak: Tensor, *how: Any
) -> list[Tensor]:
    operands, attrs = _attention(ctx, q, k, v)
    rows, mean = operands[0].shape[:-1], fn.multiply(*ctx.promoted(g, y)).sum(-1)
    given = [ops.reshaped(g.node, (*rows, g.shape[-1]))]
    given += (ops.reshaped(x.node, rows) for x in (mean, peak, fn.ones_like(peak)))
    gradients = ops.unpacked(ops.attention_gradient(*given, *operands, **attrs))
    return list(map(ctx.wrap, gradients))


@RULES.op("_scaled_dot_product_efficient_attention")
def gpu_attention(ctx: Context, q: Tensor, k: Tensor, v: Tensor, *how: Any) -> list[Tensor]:
    """Its log-sum-exp is padded, or empty if no gradient needs it. The rest are dropout's seeds."""
    y, peak = attention(ctx, q, k, v)
    padded, *seeds = (ctx.full(x.shape, 0, x.dtype) for x in ctx.results[1:] if x)
    if ctx["compute_log_sumexp"]:
        padded = padded.at[..., : q.shape[2]].set(peak.reshape(q.shape[:3]).astype(padded.dtype))
    return [y, padded, *seeds]


@RULES.op("_scaled_dot_product_efficient_attention_backward")
def gpu_attention_backward(
    ctx: Context, g: Tensor, q: Tensor, k: Tensor, v: Tensor, *how: Any
) -> list[Tensor | None]:
    if ctx["attn_bias"] is not None and ctx["grad_input_mask"][3]:
        raise UnsupportedError("its mask needs a gradient")
    peak = ctx["logsumexp"][..., : q.shape[2]]
    return [*attention_backward(ctx, g, q, k, v, ctx["out"], peak), None]
