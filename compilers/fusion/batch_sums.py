"""Finds the images that a batch norm sums, and the ops on them that are not worth storing.

No cache holds such an image, so what is made of it is quicker to redo than to store and load.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphcore.compilers.fusion.accesses import only_indexes, sums_over_batch
from graphcore.ir import Kind, Node, ops

MAX_REDONE_OPS = 10
"""Enough for a batch norm, and the tests of a clip."""


class _Expression(NamedTuple):
    """Some cheap ops on one image."""

    image: Node
    nodes: frozenset[Node]


def summed_images(nodes: Sequence[Node]) -> tuple[set[Node], set[Node]]:
    """Returns the images that are summed over their batch and read again, and the ops to redo."""
    readers = Counter(x for node in nodes for x in set(node.operands))
    summed = {node.operands[0] for node in nodes if sums_over_batch(node)}
    images: set[Node] = set()
    known: dict[Node, _Expression] = {}
    for node in nodes:
        if expression := _extended(node, known):
            known[node] = expression
        elif node in summed and readers[node] > 1 and not only_indexes(node):
            known[node] = _Expression(node, frozenset())
            images.add(node)
    return images, known.keys() - images


def _extended(node: Node, known: Mapping[Node, _Expression]) -> _Expression | None:
    """Returns the expression of `node`, if it is a short one of a single image."""
    operands = [x for x in node.operands if not _is_spread(x)]
    if not (node.op.cheap and all(x in known for x in operands)):
        return None
    images = {known[x].image for x in operands}
    nodes = frozenset([node]).union(*(known[x].nodes for x in operands))
    is_short = len(images) == 1 and len(nodes) <= MAX_REDONE_OPS
    return _Expression(images.pop(), nodes) if is_short else None


def _is_spread(node: Node) -> bool:
    return node.op is ops.broadcast or node.op.kind is Kind.GENERATED
