"""Describes a module, and perhaps its kernels, as plain data. JSON, DOT and HTML start here."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from graphcore.backend import KernelInfo
from graphcore.ir import Module, Node
from graphcore.ir.spec import Literal
from graphcore.ir.text.printer import TYPE_ATTRS, format_attr, format_module, node_names
from graphcore.program.profiling import summarize_ops

Description: TypeAlias = dict[str, Any]
"""What `json.dumps` takes. docs/graphc.md lists the fields."""

MAX_SHOWN_ELEMENTS = 16
"""A larger constant is elided for a reader: more would not fit on its line."""


def describe(
    module: Module, kernels: Sequence[KernelInfo] | None = None, with_code: bool = False
) -> Description:
    ids = {node: at for at, node in enumerate(module.nodes)}
    names = node_names(module)
    text = format_module(module, MAX_SHOWN_ELEMENTS)
    lines = {line.partition(" = ")[0]: line for line in text.split("\n")}
    description: Description = {
        "nodes": [_node(node, ids, names.get(node), lines) for node in module.nodes],
        "inputs": [ids[node] for node in module.inputs],
        "outputs": [ids[node] for node in module.outputs],
        "updates": [[ids[old], ids[new]] for old, new in module.updates.items()],
        "constraints": list(map(str, module.constraints)),
        "groups": [[ids[member.node] for member in group] for group in module.groups or ()],
    }
    if kernels is not None:
        description["groups"] = [
            [ids[n] for n in own if n in names] for own in _nodes_by_kernel(kernels)
        ]
        description["kernels"] = [_kernel(kernel, ids, with_code) for kernel in kernels]
    return description


def group_titles(description: Description) -> list[str]:
    """Returns the label of the box around each group."""
    if "kernels" not in description:
        return [f"fused group {at}" for at in range(len(description["groups"]))]
    ops = (summarize_ops(kernel["ops"]) for kernel in description["kernels"])
    return [f"kernel {at}: {summary}" for at, summary in enumerate(ops)]


def _node(
    node: Node, ids: Mapping[Node, int], name: str | None, lines: Mapping[str, str]
) -> Description:
    return {
        "name": name,
        "op": node.op.name,
        "operands": [ids[operand] for operand in node.operands],
        "attrs": {
            key: _to_json(value) for key, value in node.attrs.items() if key not in TYPE_ATTRS
        },
        "type": str(node.spec),
        "dtype": None if node.is_tuple else node.dtype.name,
        "shape": None if node.is_tuple else [n if type(n) is int else str(n) for n in node.shape],
        "text": name and lines[name],
        "source": node.source and node.source._asdict(),
    }


def _kernel(kernel: KernelInfo, ids: Mapping[Node, int], with_code: bool) -> Description:
    nodes = [ids[node] for node in kernel.nodes if node in ids]
    described = {"ops": list(kernel.ops), "nodes": nodes, "loops": kernel.loops}
    return described | {"code": kernel.code} if with_code else described


def _nodes_by_kernel(kernels: Sequence[KernelInfo]) -> list[list[Node]]:
    """Gives each node to one kernel: the first that names its op, or else the first that has it."""
    owners: dict[Node, int] = {}
    for strict in True, False:
        for at, kernel in enumerate(kernels):
            for node in kernel.nodes:
                if not strict or node.op.name in kernel.ops:
                    owners.setdefault(node, at)
    return [[node for node in k.nodes if owners[node] == at] for at, k in enumerate(kernels)]


def _to_json(value: Any) -> Any:
    """Converts an attribute to strict JSON, which has no NaN or infinity."""
    if isinstance(value, Literal):
        return _to_json(value.array.tolist()) if value.array.size <= MAX_SHOWN_ELEMENTS else None
    if isinstance(value, tuple | list):
        return list(map(_to_json, value))
    if isinstance(value, float) and math.isfinite(value):
        return value
    return value if isinstance(value, int | str) else format_attr(value)
