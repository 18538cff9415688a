"""Finds which nodes of a traced graph share their memory."""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any

import torch

_ATEN = torch.ops.aten


def base_of(node: Any) -> Any:
    """Returns the node that `node` is a view of, if it is one."""
    if node.op != "call_function":
        return None
    if node.target is operator.getitem:
        return None if base_of(node.args[0]) is None else node.args[0]
    is_view = getattr(node.target, "is_view", False) or node.target is _ATEN._unsafe_view.default
    return node.args[0] if is_view else None


def root_of(node: Any) -> Any:
    while (base := base_of(node)) is not None:
        node = base
    return node


def shared_roots(graph: Any) -> set[Any]:
    """Finds the nodes whose memory several results share, or a view addresses by strides."""
    counts = Counter(map(root_of, graph.output_node().all_input_nodes))
    addressed = graph.find_nodes(op="call_function", target=_ATEN.as_strided.default)
    return {*map(root_of, addressed), *(root for root, count in counts.items() if count > 1)}
