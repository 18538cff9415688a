"""Gathers the values that ranks combine into a few large all-reduces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from graphcore.ir import Kind, Module, Node, TensorSpec, dims, ops
from graphcore.ir.node import ancestry
from graphcore.ir.op import primitive
from graphcore.source import attributed_to

BUCKET_BYTES = 32 << 20
"""A message's latency is nothing beside this, and the copies that MPI and a GPU's staging make of
a bucket stay small beside a model that needs several."""


@primitive(Kind.PLACEHOLDER)
def combined(x: TensorSpec, *, combine: str) -> TensorSpec:
    """Stands for `x` over all ranks, until it has its place in a bucket."""
    return x


def bucketed(module: Module) -> Module:
    """Replaces each `combined` node by a result of an `all_reduce`."""
    buckets = list(_buckets(module.nodes))
    sequence = {node: number for number, bucket in enumerate(buckets) for node in bucket}

    def needs(node: Node) -> Sequence[Node]:
        members = buckets[sequence[node]] if node in sequence else [node]
        return [x for member in members for x in member.operands]

    new: dict[Node, Node] = {}
    for node in ancestry([*module.inputs, *sequence, *module.nodes], needs):
        if node not in sequence:
            new[node] = node.with_operands(new[x] for x in node.operands)
        elif node not in new:
            with attributed_to(node.source):
                parts = (new[x] for x in needs(node))
                bucket = ops.all_reduce(*parts, **node.attrs, turn=sequence[node])
                new.update(zip(buckets[sequence[node]], ops.unpacked(bucket), strict=True))
    return module.rebuilt(new.values(), new.__getitem__)


def _buckets(nodes: Sequence[Node]) -> Iterator[list[Node]]:
    """Yields the `combined` nodes of each bucket, in the sequence that the buckets are sent.

    Each value waits for the last round that it can, so a loss goes with the gradients. Values with
    equally many rounds still to follow cannot depend on each other. They are computed in the order
    of their places, so the shallowest goes first: a weight's gradient then runs within the backward
    pass, while its operands are in cache, and frees them.
    """
    rounds_after: defaultdict[Node, int] = defaultdict(int)
    for node in reversed(nodes):
        for x in node.operands:
            rounds_after[x] = max(rounds_after[x], rounds_after[node] + (node.op is combined))
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = 1 + max((depth[x] for x in node.operands), default=0)
    pending = [node for node in nodes if node.op is combined]
    # Fixed sizes go first, where their places in the bucket are fixed too.
    pending.sort(key=lambda x: (-rounds_after[x], bool(dims.symbols(x.shape)), depth[x]))
    alike: dict[Hashable, list[Node]] = {}
    for node in pending:
        alike.setdefault((rounds_after[node], node.attrs["combine"], node.dtype), []).append(node)
    for members in alike.values():
        bucket, filled = list[Node](), 0
        for node in members:
            nbytes = dims.estimate(node.spec.nbytes)
            if bucket and filled + nbytes > BUCKET_BYTES:
                yield bucket
                bucket, filled = [], 0
            bucket.append(node)
            filled += nbytes
        yield bucket
