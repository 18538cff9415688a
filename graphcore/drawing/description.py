"""Describes a module, and perhaps its kernels, as plain data. JSON, DOT and HTML start here."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from graphcore.backend import KernelInfo
from graphcore.ir import Module, Node, ops
from graphcore.ir.spec import Literal
from graphcore.ir.text.printer import (
    TYPE_ATTRS,
    format_attr,
    format_module,
    node_names,
    with_parameters,
)
from graphcore.program.profiling import KernelTime, summarize_ops
from graphcore.source import marks

Description: TypeAlias = dict[str, Any]
"""What `json.dumps` takes. docs/graphc.md lists the fields."""

MAX_SHOWN_ELEMENTS = 16
"""A larger constant is elided for a reader: more would not fit on its line."""


def describe(
    module: Module,
    kernels: Sequence[KernelInfo] | None = None,
    with_code: bool = False,
    times: Sequence[KernelTime] = (),
) -> Description:
    flat = _Flattened()
    ids = flat.add(module)
    description: Description = {
        "nodes": flat.nodes,
        "inputs": [ids[node] for node in module.inputs],
        "outputs": [ids[node] for node in module.outputs],
        "updates": [[ids[old], ids[new]] for old, new in module.updates.items()],
        "constraints": list(map(str, module.constraints)),
        "regions": flat.regions,
        "groups": flat.groups or [region["nodes"] for region in flat.regions],
        "fused": bool(flat.groups),
    }
    if kernels is not None:
        owned = ([flat.ids[x] for x in own if x in flat.ids] for own in _nodes_by_kernel(kernels))
        description["groups"] = [[at for at in own if flat.nodes[at]["name"]] for own in owned]
        description["kernels"] = [_kernel(kernel, flat.ids, with_code) for kernel in kernels]
        for kernel, time in zip(description["kernels"], times, strict=bool(times)):
            kernel |= {"seconds": time.seconds, "gflops": time.gflops, "gbps": time.gbps}
    return description


def listed_nodes(module: Module) -> Iterator[Node]:
    """Yields the nodes of `module` and of its regions, in the order of a description's `nodes`."""
    for node in module.nodes:
        for body in node.regions.values():
            yield from listed_nodes(with_parameters(body))
        yield node


class _Flattened:
    """The nodes of a module and of its regions in one list. A region's come before their holder."""

    def __init__(self) -> None:
        self.nodes: list[Description] = []
        self.ids: dict[Node, int] = {}
        self.groups: list[list[int]] = []
        self.regions: list[Description] = []

    def add(
        self, module: Module, region: str = "", given: Mapping[Node, int] = {}
    ) -> dict[Node, int]:
        """Adds a module, whose inputs may be `given` by other nodes, and returns its nodes' ids."""
        names, ids = node_names(module), dict[Node, int]()
        text = format_module(module, MAX_SHOWN_ELEMENTS)
        lines = {line.partition(" = ")[0]: line for line in text.split("\n")}
        live = {*module.live_nodes(), *module.inputs}
        for node in module.nodes:
            entry = _node(node, ids, names.get(node), lines)
            entry["operands"] += [given[node]] if node in given else []
            entry |= {} if node in live else {"dead": True}
            bodies = []
            for name, body in node.regions.items():
                arguments = ops.arguments_of(node, entry["operands"][: len(node.operands)])
                title = f"{region and region + ' / '}{name} of {node.op} {names[node]}"
                own = self.add(
                    with_parameters(body), title, dict(zip(body.parameters, arguments, strict=True))
                )
                outputs = [own[output] for output in body.outputs]
                entry["operands"] += outputs
                named = [at for at in own.values() if self.nodes[at]["name"]]
                count = ops.carry_count(node) if node.op in (ops.scan, ops.while_) else 0
                carries = [
                    [own[x], y] for x, y in zip(body.parameters[:count], outputs, strict=False)
                ]
                bodies.append(
                    {"name": name, "nodes": named, "outputs": outputs, "carries": carries}
                )
            ids[node] = self.ids[node] = len(self.nodes)
            self.nodes.append(entry | {"region": region} if region else entry)
            self.regions += [body | {"holder": ids[node]} for body in bodies]
        self.groups += [[ids[member.node] for member in group] for group in module.groups or ()]
        return ids


def group_titles(description: Description) -> list[str]:
    """Returns the label of the box around each group."""
    if "kernels" not in description:
        firsts = (description["nodes"][group[0]] for group in description["groups"])
        if not description["fused"]:
            return [first["region"] for first in firsts]
        return [f"fused group {at}" for at in range(len(description["groups"]))]
    titles = (x.get("place", "") + summarize_ops(x["ops"]) for x in description["kernels"])
    return [f"kernel {at}: {title}" for at, title in enumerate(titles)]


def _node(
    node: Node, ids: Mapping[Node, int], name: str | None, lines: Mapping[str, str]
) -> Description:
    model_node, gradient_of = marks(node.source)
    entry = {
        "name": name,
        "op": node.op.name,
        "operands": [ids[operand] for operand in node.operands],
        "attrs": {
            key: _to_json(value)
            for key, value in node.attrs.items()
            if key not in {*TYPE_ATTRS, *node.regions}
        },
        "type": str(node.spec),
        "dtype": None if node.is_tuple else node.dtype.name,
        "shape": None if node.is_tuple else [n if type(n) is int else str(n) for n in node.shape],
        "text": name and lines[name],
        "source": node.source and node.source._asdict(),
    }
    entry |= {"model_node": model_node._asdict()} if model_node else {}
    return entry | {"gradient_of": gradient_of} if gradient_of else entry


def _kernel(kernel: KernelInfo, ids: Mapping[Node, int], with_code: bool) -> Description:
    nodes = [ids[node] for node in kernel.nodes if node in ids]
    described = {"ops": list(kernel.ops), "nodes": nodes, "loops": kernel.loops}
    described |= {"place": kernel.place} if kernel.inside else {}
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
