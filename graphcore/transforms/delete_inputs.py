"""Cuts a graph at some kept tensors: they become variables, and what led up to them goes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from graphcore.ir import Node, binding, dims, ops
from graphcore.ir.node import ancestry
from graphcore.language.core import Core
from graphcore.language.snapshot import Outputs, nodes_of
from graphcore.language.tensor import Tensor, listed, slot_of
from graphcore.runtime.garbage import collect_garbage
from graphcore.source import current_source

_OP = "delete_inputs"


def delete_inputs(tensors: Tensor | Iterable[Tensor], *, outputs: Outputs = None) -> None:
    """Makes each tensor a variable that holds its kept value, and deletes what only served it.

    Whatever `outputs` need stays, or by default whatever is needed by a tensor or a program that
    the caller can still reach. A variable is left as it is.
    """
    if given := listed(_OP, tensors):
        given[0].graph.core.lock.writing(_cut, given, outputs)


def _cut(tensors: Sequence[Tensor], outputs: Outputs) -> None:
    graph, core = tensors[0].graph, tensors[0].graph.core
    cuts = set(nodes_of(graph, tensors, _OP))
    for tensor in tensors:
        slot_of(tensor, _OP, or_kept=True).check()
    behind = set(binding.with_binders(cuts, core.tensors.binders)) - cuts
    held = dims.symbols(size for node in cuts for size in node.shape)
    binders = {name: x for name, x in core.tensors.binders.items() if name not in held}

    def unneeded(users: Iterable[Node]) -> set[Node]:
        return behind.difference(ancestry(users, binding.sources(binders, cuts)))

    if outputs is None and unneeded(_users(core, behind)) != behind:
        collect_garbage()  # A user that only garbage refers to does not count.
    unused = unneeded(_users(core, behind) if outputs is None else nodes_of(graph, outputs, _OP))

    new: dict[Node, Node] = {}
    nodes = core.tensors.in_use()
    for node in nodes:
        if node in cuts:
            new[node] = node if node.op is ops.variable else _as_variable(core, node)
        elif node in unused or not unused.isdisjoint(node.operands):
            unused.add(node)
            _delete(core, node, "nothing else" if outputs is None else "none of `outputs`")
        else:
            new[node] = node.with_operands(map(new.__getitem__, node.operands))
    core.tensors.set_order(new.values())
    for old, node in new.items():
        _rebind(core, old, node)


def _users(core: Core, behind: Collection[Node]) -> list[Node]:
    """Returns the tensors beside and beyond the cuts, and the programs' results."""
    results = [tensor.node for program in list(core.programs) for tensor in program.asked_for]
    return results + [node for node in list(core.tensors.handles) if node not in behind]


def _as_variable(core: Core, node: Node) -> Node:
    """Makes a variable in the kept value's slot, which a program that keeps `node` still writes."""
    _forget_input(core, node)
    wanted = node.attrs["name"] if node.op is ops.input_ else "kept"
    variable = ops.variable(
        name=core.variables.free_name(wanted), shape=node.shape, dtype=node.dtype
    )
    core.variables.add(variable, core.variables.kept.pop(node), wanted)
    return variable


def _rebind(core: Core, old: Node, new: Node) -> None:
    if (tensor := core.tensors.handles.pop(old, None)) is not None:
        tensor.node = new
        core.tensors.handles[new] = tensor
    if old.op is ops.bind_dim:
        core.tensors.adopt_binders([new] * (new is not old))
    if old in core.variables.kept:
        core.variables.kept[new] = core.variables.kept.pop(old)
    if old in core.tensors.results:
        core.tensors.results.add(new)


def _delete(core: Core, node: Node, users: str) -> None:
    """Frees the node's data. Programs and tensors may outlive it, so they are told why it went."""
    core.origin = None  # It holds all of an imported model's nodes.
    slot = core.variables.slots.get(node) or core.variables.kept.pop(node, None)
    if slot is None and node not in core.tensors.handles:
        return
    tensor = core.tensors.handle(node)
    reason = (
        f"{tensor} was deleted by {_OP} at {current_source()}, since it, or what it comes from, "
        f"served to compute tensors that are now variables, and {users} needs it"
    )
    if slot:
        slot.clear(f"{reason}; this program still reads it, so compile it again")
    if node.op is ops.variable:
        core.variables.remove(node)
    _forget_input(core, node)
    core.tensors.retire(node, reason)


def _forget_input(core: Core, node: Node) -> None:
    if node.op is ops.input_:
        del core.tensors.inputs[node.attrs["name"]]
