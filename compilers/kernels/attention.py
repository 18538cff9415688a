"""Lowers attention, or some of its gradients, to a kernel that never holds all the scores."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from graphcore.compilers.kernels import copies, kir
from graphcore.compilers.kernels import expressions as e
from graphcore.ir import Node, dims, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.ops.views import reshaped_index


def lower_attention(
    nodes: Sequence[Node], buffers: Mapping[Node, kir.Buffer]
) -> Iterator[kir.Kernel]:
    """Lowers a node, with those of its results that follow it in `nodes`, and no others."""
    first, *results = nodes
    names = ("q", "k", "v") if first.op is ops.attention_gradient else ("result", "peak", "total")
    named = {node: names[node.attrs.get("index", 0)] for node in results or nodes}
    stored = {name: node for node, name in named.items()}
    yield _kernel(first, stored, buffers)
    for node, name in named.items():
        if node is not stored[name]:  # Without `cse`, a result may be taken twice.
            yield copies.copy(stored[name], buffers[node], buffers, (0,) * node.ndim)


def _kernel(
    first: Node, results: Mapping[str, Node], buffers: Mapping[Node, kir.Buffer]
) -> kir.Kernel:
    """The kernel that stores `results`. A group's heads count as more queries."""
    values = e.reading(buffers)
    backward = first.operands[:4] if first.op is ops.attention_gradient else ()
    q, k, v, scale, *masks = first.operands[len(backward) :]
    rows, batch = values.axes("i", k.shape[:-2])
    queries = q.shape[len(batch) : -1]
    query, key = Axis("query", dims.product(queries)), Axis("key", k.shape[-2])
    head_dim, width = Axis("head_dim", k.shape[-1]), Axis("width", v.shape[-1])
    asking = *batch, *reshaped_index((query.dim,), (query.extent,), queries)
    places = {
        "q": (*asking, head_dim.dim),
        "k": (*batch, key.dim, head_dim.dim),
        "v": (*batch, key.dim, width.dim),
        "result": (*asking, width.dim),
        "peak": asking,
        "total": asking,
    }

    product, factor = kir.Tiled(scale.dtype, "product"), values.read(scale, ())
    score = e.apply(ops.mul, product, factor)
    dropout = masks.pop() if first.attrs["dropout"] else None
    omits_hidden, hidden = first.attrs["empty"] == 0, e.constant(scale.dtype, -math.inf)
    for mask in masks:
        given = values.read(mask, (*asking, key.dim))
        if not dtypes.is_float(mask.dtype):
            score = e.apply(ops.where, given, score, hidden)
            continue
        score = e.apply(ops.add, score, given)
        if omits_hidden:
            score = e.apply(ops.where, e.apply(ops.less_equal, given, hidden), hidden, score)
    visible = e.position(asking[-1] + 1 + key.extent - queries[-1])
    if first.attrs["causal"] and not omits_hidden:  # No key may then be skipped.
        score = e.apply(ops.where, e.apply(ops.less, e.position(key.dim), visible), score, hidden)

    stores = {
        name: e.store(buffers[node], places[name], kir.Tiled(scale.dtype, name))
        for name, node in results.items()
    }
    values.computed |= dict.fromkeys([first, *results.values()])
    operands = {
        name: values.read(x, places[name]) for name, x in zip("qkv", (q, k, v), strict=True)
    }
    operands |= {"scale": factor, "score": score}
    if first.attrs["causal"] and omits_hidden:
        operands["visible"] = visible
    some = e.apply(ops.less, e.position(0), e.position(key.extent))
    empty, zero = (e.constant(scale.dtype, number) for number in (first.attrs["empty"], 0))
    operands["empty"] = zero if omits_hidden else e.apply(ops.where, some, empty, zero)
    if dropout:
        operands["dropout"] = values.read(dropout, (*asking, key.dim))
    if backward:
        operands["g"] = values.read(backward[0], places["result"])
        for name, x in zip(("mean", "peak", "total"), backward[1:], strict=True):
            operands[name] = values.read(x, asking)
    statement = kir.Attention(query, key, head_dim, width, product, operands, stores)
    return values.kernel(rows, statement)
