"""Finds the tensors that stay channels last between the forward pass and the backward one."""

from __future__ import annotations

import operator
from typing import Any

import torch

from graphcore.compilers.schedule.layouts import MIN_CHANNELS
from graphcore.formats.pytorch.views import base_of

_ATEN = torch.ops.aten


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
