"""Writes a scan out step by step, where it cannot stay a loop."""

from __future__ import annotations

from graphcore.compilers.control.tracing import called
from graphcore.compilers.dead_code import dead_code
from graphcore.compilers.rewrite import Rewriter
from graphcore.errors import BackendError
from graphcore.ir import Kind, Module, Node, TupleSpec, limits, ops


def unrolled(module: Module) -> Module:
    """Writes each scan out step by step, for a backend that runs no loops."""

    def step(node: Node) -> Node | None:
        if node.op.kind is Kind.CONTROL and not can_unroll(node):
            raise BackendError(
                f"{node.op}: this backend runs no branch, and no loop but a short scan of a fixed "
                "length",
                node.source,
            )
        return written_out(node) if node.op is ops.scan else picked(node)

    if not any(node.op.kind is Kind.CONTROL for node in module.all_nodes()):
        return module
    return module.throughout(lambda each: dead_code(each.rewrite(Rewriter(step))))


def can_unroll(node: Node) -> bool:
    if node.op is not ops.scan or not isinstance(length := node.attrs["length"], int):
        return False
    return length * len(node.attrs["body"].module.nodes) <= limits.MAX_NODES


def picked(node: Node) -> Node | None:
    """The part of a `tuple` that `node` reads, if it is a `result` of one."""
    whole = ops.producer(node)
    return (
        whole.operands[node.attrs["index"]]
        if whole is not node and whole.op is ops.tuple_
        else None
    )


def written_out(scan: Node) -> Node:
    """Returns the `tuple` of a scan's results."""
    assert isinstance(scan.spec, TupleSpec)
    carries, wholes, captured = ops.by_role(scan, scan.operands)
    steps, order = [], -1 if scan.attrs["reverse"] else 1
    for at in range(scan.attrs["length"])[::order]:
        rows = (ops.reshaped(ops.sliced(x, 0, at, 1), x.shape[1:]) for x in wholes)
        outputs = called(scan.attrs["body"], [*carries, *rows, *captured])
        carries = outputs[: len(carries)]
        steps.append([ops.reshaped(y, (1, *y.shape)) for y in outputs[len(carries) :]])
    stacks = [
        ops.concatenate(*(step[at] for step in steps[::order]), axis=0)
        if steps
        else ops.filled(spec, 0)
        for at, spec in enumerate(scan.spec.parts[len(carries) :])
    ]
    return ops.tuple_(*carries, *stacks)
