"""Finds which nodes of a traced graph share their memory, and which may lie in it as they like."""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any

import torch

from graphcore.compilers.schedule.layouts import MIN_CHANNELS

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


def saved_channels_last(graph: Any) -> set[Any]:
    """Finds the results that only the backward pass reads, and that kernels store channels last."""
    follows = set()
    for node in filter(_is_image, graph.nodes):
        is_source = node.target is _ATEN.convolution.default
        if is_source or (any(x in follows for x in _sources(node)) and base_of(node) is None):
            follows.update([] if any(map(_is_grouped, [node, *node.users])) else [node])
    output = graph.output_node()
    roles = zip(output.args[0], output.meta.get("desc", ()), strict=False)
    shown = {x for x, role in roles if not type(role).__name__.startswith("SavedForBackwards")}
    return follows.intersection(output.all_input_nodes) - shown if "desc" in output.meta else set()


def may_be_relaid(node: Any) -> bool:
    """Whether an input of a backward graph may be among `saved_channels_last`."""
    return node.op == "placeholder" and _is_image(node)


def _is_grouped(node: Any) -> bool:
    """Whether `node` is a convolution in groups, whose lanes run along the rows."""
    return node.target is _ATEN.convolution.default and node.args[-1] != 1


def _sources(node: Any) -> Any:
    return (node.args[0] if node.target is operator.getitem else node).all_input_nodes


def _is_image(node: Any) -> bool:
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor) or value.ndim < 4:
        return False
    return isinstance(value.shape[1], int) and value.shape[1] >= MIN_CHANNELS
