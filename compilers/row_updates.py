"""Makes an update of a large table cost only the rows that were looked up.

The gradient of a look-up is zeros with some rows added. If an update is elementwise on that, and
simplifies to the old value where it is 0, then only those rows have to be worked out and written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphcore.compilers.passes import Pass
from graphcore.compilers.simplify import simplify
from graphcore.ir import Kind, Module, Node, TensorSpec, dims, ops
from graphcore.ir.dtypes import INT64
from graphcore.ir.node import ancestry
from graphcore.source import attributed_to

MIN_ELEMENTS, MIN_ROWS_PER_LOOK_UP = 1 << 16, 4
"""A smaller table, or one that is looked up more often, is quicker to update whole."""


def adds_rows(node: Node) -> bool:
    """Whether it is zeros with some rows added, as the gradient of a look-up is."""
    is_by_rows = node.op is ops.scatter_add and node.attrs["axes"] == (0,)
    return is_by_rows and ops.is_zero(node.operands[0])


def is_sparse(table: Node, look_ups: Sequence[Node]) -> bool:
    """Whether those touch so little of so large a table that its other rows are best left alone."""
    count = dims.estimate(dims.total(node.operands[2].spec.size for node in look_ups))
    is_large = isinstance(table.spec.size, int) and table.spec.size >= MIN_ELEMENTS
    return bool(look_ups) and is_large and count * MIN_ROWS_PER_LOOK_UP <= int(table.shape[0])


@Pass
def row_updates(module: Module) -> Module:
    """Updates only the rows of a large table that were looked up, if no others would change."""
    if not any(map(adds_rows, module.nodes)):
        return module
    updates = dict(module.updates)
    for table, new in module.updates.items():
        steps = ancestry([new], lambda x: x.operands if _keeps_rows(x) else ())
        look_ups = list(filter(adds_rows, steps))
        if new.spec == table.spec and is_sparse(table, look_ups) and _is_idle(table, steps):
            with attributed_to(new.source):
                updates[table] = _by_rows(table, steps, look_ups)
    if updates == module.updates:
        return module
    nodes = tuple(ancestry([*module.nodes, *updates.values()]))
    return replace(module, nodes=nodes, updates=updates, groups=None)


def _keeps_rows(node: Node) -> bool:
    """Whether each of its rows comes from the same row of each operand."""
    if node.op.kind is Kind.ELEMENTWISE:
        return not node.op.can_fail
    if node.op not in (ops.reshape, ops.broadcast) or not (x := node.operands[0]).ndim:
        return False
    return x.shape[:1] == node.shape[:1] and (node.op is ops.reshape or x.ndim == node.ndim)


def _rebuilt(steps: Sequence[Node], source: Callable[[Node], Node]) -> Node:
    """Builds the last of `steps` again from other sources, which may have other rows."""
    new: dict[Node, Node] = {}
    for node in steps:
        if not _keeps_rows(node):
            new[node] = source(node)
            continue
        operands, attrs = [new[x] for x in node.operands], dict(node.attrs)
        if "shape" in attrs:
            attrs["shape"] = operands[0].shape[0], *node.shape[1:]
        new[node] = node.op(*operands, **attrs)
    return new[steps[-1]]


def _is_idle(table: Node, steps: Sequence[Node]) -> bool:
    """Whether the update leaves a row as it is, whatever it holds, if nothing looked it up."""

    def untouched(node: Node) -> Node:
        if adds_rows(node):
            return node.operands[0]
        if node is table or node.op is ops.full:
            return node
        return ops.input_(name=f"source{node.id}", shape=node.shape, dtype=node.dtype)

    return simplify(Module.of([_rebuilt(steps, untouched)])).outputs[0] is table


def _by_rows(table: Node, steps: Sequence[Node], look_ups: Sequence[Node]) -> Node:
    """Works out a row once for each time that it was looked up. All give the same, which is set."""
    indices = list(dict.fromkeys(node.operands[2] for node in look_ups))
    flat = [ops.reshaped(index, (index.spec.size,)) for index in indices]
    rows = ops.concatenate(*flat, axis=0) if flat[1:] else flat[0]
    owners, starts = _owners(rows), dict(zip(indices, ops.offsets(flat, 0), strict=True))

    def looked_up(node: Node) -> Node:
        shape = rows.shape[0], *node.shape[1:]
        if node.op is ops.full:
            return node.op(value=node.attrs["value"], shape=shape)
        if node.op is ops.broadcast and not node.operands[0].ndim:
            return ops.broadcasted(node.operands[0], shape)
        if not adds_rows(node):
            return ops.gather(node, rows, axes=(0,))
        zeros, added, index = node.operands
        own = ops.reshaped(ops.sliced(owners, 0, starts[index], index.spec.size), index.shape)
        return ops.gather(
            ops.scatter_add(looked_up(zeros), added, own, axes=(0,)), owners, axes=(0,)
        )

    return ops.scatter_set(table, _rebuilt(steps, looked_up), rows, axes=(0,))


def _owners(rows: Node) -> Node:
    """Numbers each look-up so that those of one row, and no others, have the same number."""
    [count] = rows.shape
    order = ops.argsort(rows, axis=0, descending=False, count=count)
    ordered, places = ops.gather(rows, order, axes=(0,)), ops.iota(shape=(count,), axis=0)
    before = ops.gather(ordered, ops.maximum(places - 1, 0), axes=(0,))
    firsts = ops.cummax(ops.where(ops.equal(ordered, before), 0, places), axis=0)
    return ops.scatter_set(ops.filled(TensorSpec([count], INT64), 0), firsts, order, axes=(0,))
