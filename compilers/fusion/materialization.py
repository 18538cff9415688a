"""Chooses the nodes to materialise: to compute once, rather than wherever they are read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from graphcore.compilers.fusion.accesses import (
    in_memory_order,
    is_pointwise,
    only_indexes,
    read_in_place,
    writer,
)
from graphcore.compilers.fusion.batch_sums import summed_images
from graphcore.compilers.fusion.permuted import stored_permuted
from graphcore.ir import Kind, Module, Node, dtypes, ops
from graphcore.ir.dtypes import FLOAT32
from graphcore.ir.node import ancestry
from graphcore.ir.ops.views import kept_axes

MAX_RECOMPUTED_OPS = 4
"""So few simple ops on stored data cost less to repeat than their result costs to store."""

MAX_EXPRESSION = 64
"""The most nodes in one expression. It also bounds how deep the lowering recurses."""

MAX_NESTED_RESHAPES = 3
"""Each reshape that regroups axes can multiply the length of an index expression."""


def choose_materialized(module: Module, fusing: bool) -> dict[Node, int]:
    """The materialised nodes in order, each with the number of nodes that it takes in."""
    nodes = [node for node in module.live_nodes() if node.op.kind is not Kind.STORED]
    cheap = _cheap_nodes(nodes)
    sources = stored_permuted(module)
    materialized = {sources.get(node, node) for node in map(in_memory_order, module.results)}
    # Materialised, a bucket's parts can be the epilogues of what makes them.
    materialized |= {in_memory_order(part) for node in module.effects for part in node.operands}
    materialized |= {x for node in nodes if node.is_tuple for x in read_in_place(node)}
    materialized |= {x for node in nodes if node.op is ops.block_product for x in _bytes_of(node)}
    images, redone = summed_images(nodes) if fusing else (set(), set())
    materialized |= images
    demand: Counter[Node] = Counter()  # How often each element is read: once, or more.
    reread: set[Node] = set()  # Those of which one reader alone reads an element again.
    for node in reversed(nodes):
        computes = not only_indexes(node)
        # A widening cast is nearly free, so its operand is the one to store.
        repeated = demand[node] > 1 and node not in cheap and not ops.is_widening(node)
        repeated &= node not in redone or node in reread
        needs_kernel = node.op.can_fail or not is_pointwise(writer(node))
        # Bytes are the best place for a kernel to end, if one has to before their reader.
        repeated |= _rounds(node) and dtypes.is_integer(node.dtype)
        if needs_kernel or (computes and (repeated or not fusing)):
            materialized.add(node)
        times = 1 if node in materialized else min(demand[node], 2)
        # Attention's dropout is drawn again by each kernel: it is as large as the scores.
        redrawn = node.op.kind is Kind.ATTENTION and node.attrs["dropout"]
        for x in set(node.operands[:-1] if redrawn else node.operands):
            demand[x] += 2 if _rereads(node, x) else times
            if _rereads(node, x) or (node in reread and node not in materialized):
                reread.add(x)
        if node in materialized and node.op in (ops.pad, ops.concatenate):
            materialized.update(filter(_ends_an_epilogue, node.operands))
    return _capped(nodes, materialized | _parts_that_read_their_whole(nodes, materialized))


def _bytes_of(product: Node) -> list[Node]:
    """The operands that a product in blocks reads a word at a time, and so in order."""
    x, _, w, *_ = product.operands
    return [in_memory_order(each) for each in (x, w) if each.dtype.itemsize == 1]


def _ends_an_epilogue(node: Node) -> bool:
    """Whether an image is elementwise on a product's result, whose kernel can then store it."""

    def same_size(x: Node) -> Sequence[Node]:
        return x.operands if x.op.kind is Kind.ELEMENTWISE or x.op.keeps_order else ()

    if node.op.kind is not Kind.ELEMENTWISE or node.ndim < 3:
        return False
    near = islice(reversed(ancestry([node], same_size)), MAX_EXPRESSION)
    return any(x.op.kind is Kind.CONTRACTION for x in near)


def _parts_that_read_their_whole(nodes: Sequence[Node], materialized: set[Node]) -> set[Node]:
    """Finds the `f(x)` of each `x.at[i].set(f(x))`. Stored first, it lets `x` change in place."""
    found: set[Node] = set()
    origins: dict[Node, Node] = {}
    for node in nodes:
        if node.op.overwrites:
            whole, *parts = node.operands
            origins[node] = origins.get(whole, whole)
            for part in map(in_memory_order, parts):
                read = ancestry([part], lambda x: () if x in materialized else x.operands)
                if whole.op.kind is not Kind.GENERATED and {whole, origins[node]} & set(read[:-1]):
                    found.add(part)
    return found


def _cheap_nodes(nodes: Sequence[Node]) -> set[Node]:
    costs: dict[Node, float] = {}
    for node in nodes:
        if node.op is ops.broadcast and node.operands[0].spec.size == 1:
            costs[node] = 0  # One number, which is worked out outside the loops.
        elif only_indexes(node) or (node.op.cheap and not _rounds(node)):
            costs[node] = node.op.cheap + sum(costs.get(x, 0) for x in set(node.operands))
        else:
            costs[node] = math.inf
    return {node for node, cost in costs.items() if cost <= MAX_RECOMPUTED_OPS}


def _rounds(node: Node) -> bool:
    """Whether it is a cast of floats to 16 bits or fewer, which takes several instructions."""
    return node.op is ops.cast and node.dtype.itemsize <= 2 and node.operands[0].dtype == FLOAT32


def _rereads(node: Node, x: Node) -> bool:
    """Whether `node` may read an element of its operand more than once."""
    if isinstance(node.op, ops.View):
        return bool(node.op.repeats and node.op.repeats(x.spec, **node.attrs))
    if node.op.kind is Kind.GATHER:
        return x is node.operands[0]
    return node.op.kind is Kind.ATTENTION or node.op in (ops.contract, ops.block_product)


def _capped(nodes: Sequence[Node], materialized: set[Node]) -> dict[Node, int]:
    """`materialized`, and more wherever an expression would grow too large."""
    chosen: dict[Node, int] = {}
    weights: dict[Node, int] = {}
    depths: dict[Node, int] = {}
    for node in nodes:
        inlined = [x for x in set(node.operands) if x in weights]
        weight = (node.op.kind is not Kind.GENERATED) + sum(weights[x] for x in inlined)
        depth = _regroups(node) + max((depths[x] for x in inlined), default=0)
        if node in materialized or weight >= MAX_EXPRESSION or depth > MAX_NESTED_RESHAPES:
            chosen[node] = weight
        else:
            weights[node], depths[node] = weight, depth
    return chosen


def _regroups(node: Node) -> bool:
    if node.op is not ops.reshape:
        return False
    old = node.operands[0].shape
    return len(kept_axes(old, node.shape)) < sum(size != 1 for size in old)
