"""Takes the part of a graph that some outputs and updates need, as a module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from graphcore.compilers.control.tracing import argument
from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Dim, Module, Node, ops, state_updates
from graphcore.ir.binding import with_binders
from graphcore.language.functions.operands import node_of, own_node
from graphcore.language.grad_store import GradStore
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

Outputs: TypeAlias = "Tensor | Sequence[Outputs] | Mapping[Any, Outputs] | None"
Updates: TypeAlias = "Mapping[Tensor, Any] | Sequence[Mapping[Tensor, Any]] | None"
Rebuild: TypeAlias = Callable[[Iterator[Any]], Any]
"""Puts values, taken in order, into the structure that some outputs had."""


def flatten(outputs: Outputs) -> tuple[list[Tensor], Rebuild]:
    """The tensors in `outputs`, and the way back."""
    tensors: list[Tensor] = []
    return tensors, _collect(outputs, tensors)


def nodes_of(graph: Graph, outputs: Outputs, op: str) -> list[Node]:
    """Returns the nodes of the tensors in `outputs`, which have to belong to `graph`."""
    return [own_node(graph, tensor, op) for tensor in flatten(outputs)[0]]


def _collect(item: Any, tensors: list[Tensor]) -> Rebuild:
    if isinstance(item, Tensor):
        tensors.append(item)
        return next
    if item is None:
        return lambda values: None
    if isinstance(item, Mapping):
        entries = {key: _collect(value, tensors) for key, value in item.items()}
        return lambda values: {key: entry(values) for key, entry in entries.items()}
    if isinstance(item, list | tuple):
        items = [_collect(value, tensors) for value in item]
        make = getattr(item, "_make", tuple if isinstance(item, tuple) else list)
        return lambda values: make([entry(values) for entry in items])
    raise DTypeError(f"outputs are tensors, or lists, tuples and dicts of them, not {item!r}")


def snapshot(graph: Graph, outputs: Sequence[Tensor], updates: Updates) -> Module:
    """The module for `outputs` and `updates`, with the state updates of what they compute."""
    results = nodes_of(graph, outputs, "compile")
    pairs = [_checked_update(graph, *pair) for pair in stated_updates(updates)]
    roots = [*results, *(value for _, value in pairs)]
    check_caches(graph, nodes := with_binders(roots, graph.core.tensors.binders))
    merged: dict[Node, Node] = {}
    for variable, value in [*pairs, *final_values(nodes).items()]:
        if variable in merged:
            raise _updated_twice(variable)
        merged[variable] = value
    module = closed(Module.of(results, merged, graph.core.tensors.binders))
    return replace(module, inputs=tuple(graph.core.tensors.in_order(module.inputs)))


def closed(module: Module) -> Module:
    """Returns `module`, unless it needs a tensor that only exists inside a body."""
    if not (escaped := {node for node in module.nodes if node.op is argument}):
        return module
    readers = (node for node in module.nodes if not escaped.isdisjoint(node.operands))
    raise UsageError(
        "a tensor of this line has a value only inside the function that scan, while_loop, cond "
        "or vmap was given, but it is used outside; return it from that function",
        next(readers, next(iter(escaped))).source,
    )


def check_caches(graph: Graph, nodes: Iterable[Node]) -> None:
    """Refuses two uses of a cache, since the second would not see what the first one writes."""
    for variable, uses in Counter(n.operands[1] for n in nodes if n.op is ops.with_update).items():
        if uses > 1 and variable in graph.core.variables.caches:
            raise UsageError(
                f"the cache {variable.attrs['name']!r} is used {uses} times in one program, but "
                "only the next call sees what a use writes; compile each use apart, or call one "
                'program several times with past=g.dim("past")'
            )


def _updated_twice(variable: Node) -> UsageError:
    return UsageError(f"updates: the variable {variable.attrs['name']!r} is updated twice")


def final_values(nodes: Iterable[Node]) -> dict[Node, Node]:
    """The value that the state updates among `nodes` leave in each of their variables."""
    held: dict[Node, Node] = {}
    last: dict[Node, Node] = {}
    for update in state_updates.among(nodes):
        _, variable, value, *_ = update.operands
        if variable not in held:
            held[variable] = value
        elif held[variable].spec != variable.spec:
            raise _updated_twice(variable)
        elif value is not last[variable]:
            held[variable] = state_updates.applied(update, held[variable])
        last[variable] = value
    return held


def stated_updates(updates: Updates) -> list[tuple[Tensor, Any]]:
    """Each variable that the user names, with its next value."""
    if updates is None:
        return []
    parts = updates if isinstance(updates, Sequence) else [updates]
    if not all(isinstance(part, Mapping) for part in parts):
        raise DTypeError("updates must map variables to their next values, or be a list of such")
    if any(isinstance(part, GradStore) for part in parts):
        raise DTypeError(
            "updates: these are gradients, which would overwrite the weights; "
            "an optimizer makes updates of them, as in updates=opt.step(grads)"
        )
    return [pair for part in parts for pair in part.items()]


def _checked_update(graph: Graph, target: Tensor, value: Any) -> tuple[Node, Node]:
    variable = own_node(graph, target, "updates")
    if variable.op is not ops.variable:
        raise UsageError(f"updates: {target} is not a variable")
    graph.core.variables.slots[variable].check_change()
    what = f"the update of {target.name!r}"
    new = node_of(graph, value, what, like=variable.dtype)
    mismatch = f"{what} must be {variable.spec}, but is {new.spec}"
    if new.dtype != variable.dtype:
        raise DTypeError(mismatch)
    try:
        # A named dim follows the value, so only the fixed sizes have to match.
        pairs = zip(variable.shape, new.shape, strict=True)
        shape = tuple(found if isinstance(size, Dim) else size for size, found in pairs)
        return variable, ops.conformed(new, shape, what)
    except ValueError:
        raise ShapeError(mismatch) from None
