"""Readies what a user's function has built to be a region: its draws, updates and weak floats."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphcore.compilers.control.tracing import LoopTrace, Trace, argument
from graphcore.errors import ShapeError
from graphcore.ir import Node, TensorSpec, ops
from graphcore.ir.dtypes import UINT64
from graphcore.language.functions import weak_types
from graphcore.language.graph import Graph
from graphcore.language.snapshot import check_caches, final_values


def draw_keys(graph: Graph, trace: Trace, outputs: Sequence[Node]) -> list[Node]:
    """Returns the key of each draw in a body. It moves outside, where its counter advances."""
    counters = set(graph.core.random.counters().values())
    updates = (node for node in trace.reach(outputs) if node.op is ops.with_update)
    keys = [node for node in updates if trace.is_inside(node) and node.operands[1] in counters]
    trace.outside.update(keys)
    return keys


def redrawn(trace: Trace, outputs: Sequence[Node], keys: Sequence[Node], index: Node) -> list[Node]:
    """Returns `outputs` with draws of their own for each value of `index`."""
    with trace:
        folded = {key: ops.threefry(key, ops.converted(index, UINT64)) for key in keys}
    return trace.replaced(outputs, folded)


def outputs_and_updates(
    graph: Graph, trace: Trace, outputs: Sequence[Node]
) -> tuple[list[Node], dict[Node, Node]]:
    """Returns a body's outputs, and the value that it leaves in each variable that it updates."""
    draw_keys(graph, trace, outputs := _without_promotions(trace, outputs))
    inside = list(filter(trace.is_inside, trace.reach(outputs)))
    check_caches(graph, inside)
    with trace:
        values = final_values(inside)
    for variable, value in values.items():
        if value.spec != variable.spec:
            raise ShapeError(f"a body cannot resize {variable.attrs['name']!r}", value.source)
    return list(outputs), values


def carry_state(
    graph: Graph, loop: LoopTrace, rows: Sequence[Node]
) -> tuple[list[Node], dict[Node, Node]]:
    """Gives each step its own draws, and makes a carry of each variable that the body updates.

    It returns the `rows` to stack, and the carry of each variable.
    """
    outputs = [*loop.nexts.values(), *rows]
    if keys := draw_keys(graph, loop, outputs):
        step = loop.carry(ops.filled(TensorSpec((), UINT64), 0))
        with loop:
            loop.nexts[step] = step + 1
        outputs = redrawn(loop, [*loop.nexts.values(), *rows], keys, step)
    outputs, values = outputs_and_updates(graph, loop, outputs)
    carries, count = {variable: loop.carry(variable) for variable in values}, len(loop.nexts)
    new = loop.replaced([*outputs, *values.values()], carries)
    loop.nexts = dict(
        zip([*loop.nexts, *carries.values()], new[:count] + new[len(outputs) :], strict=True)
    )
    return new[count : len(outputs)], carries


def with_updates(results: Sequence[Node], variables: Sequence[Node]) -> list[Node]:
    """Returns the first of `results`, made to leave the last ones in `variables`."""
    count, marks = len(results) - len(variables), []
    for variable, value in zip(variables, results[count:], strict=True):
        others = (x for x in ops.producer(value).operands if x is not variable)
        marks.append(ops.with_update(variable, variable, value, *others))
    return [ops.along_with(node, *marks) if marks else node for node in results[:count]]


def expire(op: str, graph: Graph, made: Iterable[Node]) -> None:
    """Makes the tensors that a function has computed raise, if they are used after it."""
    tensors = graph.core.tensors
    for node in made:
        is_computed = node.operands or node.op is argument
        if is_computed and (tensor := tensors.handles.get(node)) is not None:
            tensors.retire(
                node,
                f"{tensor}, from {node.source}, has a value only inside the function that {op} was "
                "given; to use it afterwards, return it from there",
            )


def _without_promotions(trace: Trace, outputs: Sequence[Node]) -> Sequence[Node]:
    """Computes in float64 the weak floats that a body promotes. Those from outside wait."""
    own = [x for x in trace.reach(outputs) if x.op is weak_types.promoted and trace.is_inside(x)]
    with trace:
        wide = {x: weak_types.widened_inside(x.operands[0], trace.is_inside) for x in own}
    trace.outside.update(x for x in trace.reach(wide.values()) if x.op is weak_types.promoted)
    return trace.replaced(outputs, wide)
