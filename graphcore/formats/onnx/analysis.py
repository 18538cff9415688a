"""Analyses a model's nodes before any is built: their order, their number and their ops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.onnx import schemas
from graphcore.formats.onnx.microsoft import VENDORS
from graphcore.formats.onnx.ops import RULES
from graphcore.ir import limits

FunctionKey = tuple[str, str, str]


def function_key(item: Any, name: str) -> FunctionKey:
    return schemas.domain_of(item), name, item.overload


def vendor_key(node: Any) -> str:
    return f"{schemas.domain_of(node)}.{node.op_type}"


def _subgraphs(node: Any) -> Iterator[Any]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(graph: Any) -> Iterator[Any]:
    """Yields the nodes of a graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for inner in _subgraphs(node):
            yield from all_nodes(inner)


def all_tensors(graph: Any) -> Iterator[Any]:
    """Yields the tensors that a graph or a function stores, those of its subgraphs included."""
    yield from getattr(graph, "initializer", ())
    defaults = getattr(graph, "attribute_proto", ())
    for attribute in (*defaults, *(each for node in graph.node for each in node.attribute)):
        if attribute.HasField("t"):
            yield attribute.t
        elif attribute.HasField("g"):
            yield from all_tensors(attribute.g)


def names_read(node: Any) -> set[str]:
    """Returns a node's inputs, and the names that its subgraphs capture."""
    names = set(node.input)
    for graph in _subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names |= {value.name for value in graph.output}.union(*map(names_read, graph.node)) - own
    return names - {""}


def toposort(nodes: Sequence[Any]) -> Sequence[int]:
    """Returns the positions of `nodes`, each after those that it reads, as they usually are."""
    producers: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise FormatError(f"the value {name!r} is defined twice")
            producers[name] = at
    needs = [
        sorted(producers[name] for name in names_read(node) if name in producers) for node in nodes
    ]
    if all(producer < at for at, earlier in enumerate(needs) for producer in earlier):
        return range(len(nodes))
    try:
        return list(TopologicalSorter(dict(enumerate(needs))).static_order())
    except CycleError as error:
        name = next(filter(None, nodes[error.args[1][0]].output))
        raise FormatError(f"the graph has a cycle: {name!r} depends on itself") from None


def schema_of(node: Any, opsets: Mapping[str, int]) -> Any:
    """Returns the schema of a node that can be built, or else None."""
    domain = schemas.domain_of(node)
    schema = schemas.find(node.op_type, domain, opsets.get(domain, 0))
    if schema is None or not schemas.is_reviewed(schema):
        return None
    return schema if (not domain and node.op_type in RULES) or schemas.has_body(schema) else None


def printable(name: Any) -> str:
    """Returns a name from a model, in a form that keeps a message on one line."""
    return name if isinstance(name, str) and name.isprintable() and name else repr(name)


def op_name(node: Any, opsets: Mapping[str, int]) -> str:
    """Names an unsupported op, with the opset if another would do."""
    domain = schemas.domain_of(node)
    name = printable(f"{domain}.{node.op_type}" if domain else node.op_type)
    return f"{name} at opset {opsets.get('', 0)}" if name in RULES else name


@dataclass
class Summary:
    nodes: int = 0
    """How many there are, once functions are expanded."""
    unsupported: set[str] = field(default_factory=set)
    blocked: bool = False
    """Whether an unsupported op lies outside any branch, which might not be taken."""

    def error(self) -> UnsupportedError:
        return UnsupportedError(
            f"these ops are not supported: {', '.join(sorted(self.unsupported))}"
        )


def summarize(model: Any, functions: Mapping[FunctionKey, Any]) -> Summary:
    """Counts the nodes and lists the unsupported ops, visiting each function only once."""
    seen: dict[FunctionKey, Summary | None] = {}

    def called(key: FunctionKey, opsets: Mapping[str, int], depth: int) -> Summary:
        if key not in seen:
            seen[key] = None
            own = schemas.read_opsets(functions[key].opset_import)
            seen[key] = walked(functions[key].node, {**opsets, **own}, depth)
        if (found := seen[key]) is None:
            raise FormatError(f"the function {key[1]!r} calls itself")
        return found

    def walked(nodes: Sequence[Any], opsets: Mapping[str, int], depth: int) -> Summary:
        limits.check("the depth of subgraphs and functions", depth, limits.MAX_NESTING)
        limits.check("the number of nodes", len(nodes), limits.MAX_NODES)
        found = Summary(len(nodes))
        for node in nodes:
            parts = [walked(graph.node, opsets, depth + 1) for graph in _subgraphs(node)]
            if (key := function_key(node, node.op_type)) in functions:
                parts.append(called(key, opsets, depth + 1))
            elif vendor_key(node) not in VENDORS and schema_of(node, opsets) is None:
                parts.append(Summary(0, {op_name(node, opsets)}, blocked=True))
            for part in parts:
                found.nodes += part.nodes
                found.unsupported |= part.unsupported
                found.blocked |= part.blocked and node.op_type != "If"
        limits.check("the number of nodes", found.nodes, limits.MAX_NODES)
        return found

    return walked(model.graph.node, schemas.read_opsets(model.opset_import), 0)
