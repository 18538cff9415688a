"""What a node of a traced graph is, and where in the model it comes from."""

from __future__ import annotations

import operator
import os
import re
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from graphcore.formats.pytorch.sizes import SYMBOLIC
from graphcore.source import MarkedSource, ModelNode, Source, attributed_to, current_source

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n {4}(.*))?')

_ON_SIZES = "_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"

_REPLAYS = "higher_order.run_and_save_rng_state", "higher_order.run_with_rng_state"


def traced(node: Any) -> Any:
    """Returns what a node stands for: a tensor with no data, a number, a constant or a body."""
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    return node.meta.get("val")


def is_computed(node: Any) -> bool:
    """Whether a node is work on tensors, unlike arithmetic on numbers."""
    value = traced(node)
    is_number = isinstance(value, (int, float, *SYMBOLIC))
    return not is_number and name_of(node.target) not in _ON_SIZES


@cache
def name_of(target: Any) -> str:
    """Names an op as the rules do: `add`, and `prims.add` if it is not ATen's."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket).removeprefix("aten.")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"python.{target.__name__}"


def is_draw(node: Any) -> bool:
    name, tags = name_of(node.target), getattr(node.target, "tags", ())
    is_seeded = torch.Tag.nondeterministic_seeded in tags and "attention" not in name
    return is_seeded or name in _REPLAYS


def source_of(node: Any) -> Source | None:
    """Returns the place of a node, marked with its name and its module in the exported model."""
    origins = node.meta.get("from_node")
    name, op = (origins[-1].name, origins[-1].target) if origins else (node.name, node.target)
    *outer, (layer, kind) = [
        (path, kind.__name__ if isinstance(kind, type) else str(kind).rpartition(".")[2])
        for path, kind in (node.meta.get("nn_module_stack") or {}).values()
    ] or [("", "")]
    place, quote = _line_of(node) or (current_source(), None)
    return MarkedSource.of_model(place, ModelNode(name, str(op), (), layer, kind, (*outer,), quote))


def declaring(name: str, role: str) -> attributed_to:
    """Encloses the making of an input, a weight or an output, which no line of the model makes."""
    return attributed_to(MarkedSource.of_model(current_source(), ModelNode(name, role)))


def _line_of(node: Any) -> tuple[Source, str] | None:
    """Returns the innermost line that a node comes from, outside PyTorch's own, and its text."""
    own = os.path.dirname(torch.__file__) + os.sep
    for file, line, function, text in reversed(_FRAME.findall(node.meta.get("stack_trace") or "")):
        if not file.startswith(own):
            return Source(file, int(line), function), text.strip()
    return None


def devices_of(node: Any) -> list[Any]:
    """Lists where the tensors that a node gives are."""
    return [x.device for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
