"""Builds a graph from a document that was read from a file.

Only the nodes are trusted, each of which has worked out its own type and constraints. The file's
kernels are ignored, and its assumptions can only make a call fail.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

from graphcore.errors import DTypeError, GraphError, InvalidModuleError, UsageError
from graphcore.ir import Module, Node, TensorSpec, dims, dtypes, limits, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, DType, is_float
from graphcore.ir.implication import without_implied
from graphcore.ir.text.document import Document, Holding
from graphcore.language.graph import Graph
from graphcore.language.snapshot import snapshot
from graphcore.optim import buffers
from graphcore.runtime.variables import Slot
from graphcore.source import attributed_to


def from_document(document: Document, file: str) -> Graph:
    graph, module = Graph(dtype=_default_dtype(document.module)), document.module
    tensors, wrap = graph.core.tensors, graph.core.wrap
    with _errors_in(file):
        for node in module.inputs:
            tensors.add_input(wrap(node))
        for node in dict.fromkeys([*document.holdings, *module.variables]):
            with attributed_to(node.source):
                _add_variable(graph, node, document.holdings.get(node, Holding("state", None)))

        new = _without_overridden(module)
        tensors.set_order(new.values())
        outputs = [new[node] for node in module.outputs]
        updates = {variable: new[value] for variable, value in module.updates.items()}
        tensors.adopt_binders(new.values())
        reached = Module.of(outputs, updates, tensors.binders)
        checked = _with_checks(outputs or [*updates.values()][:1], module, reached, new)
        if outputs:
            graph.outputs = dict(zip(document.output_names, map(wrap, checked), strict=True))
        else:
            updates.update(zip(list(updates), checked, strict=False))
        graph.updates = {wrap(old): wrap(value) for old, value in updates.items()}
        tensors.named |= {name: wrap(new[node]) for node, name in document.names.items()}
        # A variable may be there only to give a dim, which it does while it is in use.
        tensors.named |= {node.attrs["name"]: wrap(node) for node in module.variables}
        snapshot(graph, list(graph.outputs.values()), graph.updates)
    return graph


@contextmanager
def _errors_in(file: str) -> Iterator[None]:
    try:
        yield
    except GraphError as error:
        line = f":{error.source.line}" if error.source and error.source.file == file else ""
        raise InvalidModuleError(f"{file}{line}: {error.message}") from None


def _add_variable(graph: Graph, node: Node, holding: Holding) -> None:
    name, trainable = node.attrs["name"], holding.role == "parameter"
    if trainable and (not dtypes.is_float(node.dtype) or dims.symbols(node.shape)):
        raise DTypeError(f"the parameter {name!r} must hold floats in a fixed shape")
    slot = Slot(f"the variable {name!r} has no value: set it", trainable)
    graph.core.variables.add(node, slot, name)
    if holding.array is not None:
        if holding.array.dtype != node.dtype:
            raise DTypeError(f"the value of {name!r} must be {node.spec}")
        graph.core.wrap(node).set(holding.array)
    if holding.dims:
        if dims.symbols(node.shape) - dict(holding.dims).keys():
            raise UsageError(f"the value of {name!r} must come with each dim of {node.spec}")
        slot.dims = holding.dims
    if holding.role == "buffer":
        buffers.mark_buffer(graph.core.wrap(node))
    if holding.role == "draw":
        taken = 0, *graph.core.random.counters()
        if node.spec != TensorSpec((), dtypes.UINT64) or holding.draw in taken:
            raise UsageError(f"the draw {name!r} must be a u64[], with a number of its own from 1")
        graph.core.variables.make_internal(node)
        graph.core.random.add_counter(node, holding.draw)


def _default_dtype(module: Module) -> DType:
    """Infers what a file does not record. It bears only on what is built after loading."""
    for nodes in [*module.inputs, *module.variables], module.outputs:
        if floats := {node.dtype for node in nodes if is_float(node.dtype)}:
            return FLOAT64 if floats == {FLOAT64} else FLOAT32
    return FLOAT32


def _without_overridden(module: Module) -> dict[Node, Node]:
    """Maps each node to its rewrite, without the state updates that an `update` line overrides."""

    def is_stated(node: Node) -> bool:
        return node.op is ops.with_update and node.operands[1] in module.updates

    if not any(map(is_stated, module.nodes)):
        return {node: node for node in module.nodes}
    new: dict[Node, Node] = {}
    for node in module.nodes:
        operands = [new[x] for x in node.operands]
        new[node] = operands[0] if is_stated(node) else node.with_operands(operands)
    return new


def _with_checks(
    results: list[Node], module: Module, reached: Module, new: Mapping[Node, Node]
) -> list[Node]:
    """Makes `results` fail where `module` does, since passes leave checks that nothing reads."""
    known = {*reached.constraints, *reached.checks}
    stated = without_implied([*reached.constraints, *module.constraints])
    needs = [need for need in stated if need not in known]
    limits.check(
        "the number of assumptions on outputs", len(needs) * len(results), limits.MAX_NODES
    )
    if checks := [new[node] for node in module.checks if new[node] not in known]:
        numbers = (ops.converted(x, dtypes.INT64) for check in checks for x in ops.unpacked(check))
        sums = (ops.sum_(x, axes=tuple(range(x.ndim))) if x.ndim else x for x in numbers)
        total = reduce(ops.add, sums)
        results = [_after(total, node) for node in results]
    for need in needs:
        sides = [(need.left, need.right), (need.right, need.left)]
        with attributed_to(need.source):
            for low, high in sides[: 1 + (need.relation == "==")]:
                results = [ops.requiring(node, low, high, need.complaint) for node in results]
    return results


def _after(scalar: Node, node: Node) -> Node:
    """Makes `node` depend on `scalar`, until `simplify` sees that it never takes its value."""
    always = ops.filled(TensorSpec(node.shape, dtypes.BOOL), True)
    return ops.where(always, node, ops.broadcasted(ops.converted(scalar, node.dtype), node.shape))
