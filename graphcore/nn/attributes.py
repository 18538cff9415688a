"""Finds a module's variables: those in its attributes, and those that they are computed from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, KeysView, Mapping, Set
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeGuard
from weakref import WeakKeyDictionary, ref

from graphcore.errors import DTypeError, UsageError
from graphcore.ir import Node, ops
from graphcore.ir.node import ancestry
from graphcore.language.tensor import Tensor, deleted
from graphcore.language.transformed import unwrapped

ORIGINAL = "original"
"""The name, below a computed attribute's own, of the variable that it comes from."""

_UNORDERED = object()
"""The key of a member of a set."""


class Holder:
    """An object whose attributes are searched for variables."""


class _Attribute(NamedTuple):
    keys: tuple[Any, ...]
    tensor: Tensor
    holder: Holder

    @property
    def path(self) -> str:
        return ".".join(map(str, takewhile(lambda key: key is not _UNORDERED, self.keys)))


class Variable(NamedTuple):
    path: str
    tensor: Tensor
    is_frozen: bool = False
    """Whether the attribute that comes from it passes it no gradient."""


class _Relation:
    """Pairs of a node and a module. It keeps neither alive, and modules need not be hashable."""

    def __init__(self) -> None:
        self._holders: WeakKeyDictionary[Node, dict[int, ref[Holder]]] = WeakKeyDictionary()

    def __contains__(self, node: Node) -> bool:
        return node in self._holders

    def add(self, node: Node, holder: Holder) -> None:
        self._holders.setdefault(node, {})[id(holder)] = ref(holder)

    def has(self, node: Node, holder: Holder) -> bool:
        return any(module() is holder for module in self._holders.get(node, {}).values())

    def nodes_of(self, holder: Holder) -> set[Node]:
        return {node for node in list(self._holders) if self.has(node, holder)}


_arguments, _replaced = _Relation(), _Relation()
"""What each module has been called on, and the variables that were once its attributes."""


def is_variable(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.node.op is ops.variable


def note_arguments(holder: Holder, value: Any) -> None:
    """Records the tensors in a call's arguments. What a module makes of them is no weight."""
    if isinstance(value, Tensor):
        _arguments.add(value.node, holder)
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            note_arguments(holder, member)


def variables_of(holder: Holder) -> list[Variable]:
    """Lists each variable by dotted path. An attribute comes under each of its paths."""
    attributes = list(_attributes(holder, holder))
    listed = {tensor for _, tensor, _ in attributes if is_variable(tensor)}
    found = []
    for attribute in attributes:
        _check(attribute)
        if is_variable(attribute.tensor):
            found.append(Variable(attribute.path, attribute.tensor))
        elif originals := _originals(attribute, listed):
            listed.update(originals)
            trained = _ancestors(attribute.tensor, lambda node: node.op is ops.stop_gradient)
            for at, variable in enumerate(originals):
                name = f"{attribute.path}.{ORIGINAL}{at if len(originals) > 1 else ''}"
                found.append(Variable(name, variable, is_frozen=variable.node not in trained))
    return found


def release_replaced(holder: Holder, old: Any) -> None:
    """Lets the variables of a former attribute go once they are unused, unless another has them."""
    if former := _held(old, holder):
        for variable in former - {found.tensor for found in _attributes(holder, holder)}:
            _replaced.add(variable.node, holder)
        for variable in former - _held(holder, holder):
            variable.graph.core.variables.release([variable.node])


def history_of(holder: Holder) -> tuple[list[Node], list[Node]]:
    """Returns the arguments, and the former attributes, that its computed attributes come from."""
    own = [x for _, x, owner in _attributes(holder, holder) if owner is holder]
    nodes = ancestry(tensor.node for tensor in own if not is_variable(tensor))
    arguments = [node for node in nodes if _arguments.has(node, holder)]
    return arguments, [node for node in nodes if _replaced.has(node, holder)]


def adopt_history(holder: Holder, arguments: list[Node], replaced: list[Node]) -> None:
    """Gives a module's copy the `history_of` its original."""
    for relation, nodes in (_arguments, arguments), (_replaced, replaced):
        for node in nodes:
            relation.add(node, holder)


def was_replaced(variable: Tensor) -> bool:
    """Whether it is a former attribute of some module."""
    return variable.node in _replaced


def _held(value: Any, holder: Holder) -> set[Tensor]:
    """Finds the variables in `value`, and the former attributes that its tensors come from."""
    held = set()
    for _, tensor, owner in _attributes(value, holder):
        if is_variable(tensor):
            held.add(tensor)
        elif replaced := _replaced.nodes_of(owner):
            nodes = _ancestors(tensor, partial(_arguments.has, holder=owner))
            held.update(map(tensor.graph.core.tensors.handle, nodes & replaced))
    return held


def _attributes(
    value: Any, holder: Holder, keys: tuple[Any, ...] = (), above: Set[int] = frozenset()
) -> Iterator[_Attribute]:
    """Yields the tensors in `value`. `above` has the enclosing containers, to end a cycle."""
    value = unwrapped(value)  # As in `remat(layer)`.
    if isinstance(value, Tensor):
        yield _Attribute(keys, value, holder)
    elif isinstance(value, Holder | Mapping | Set | list | tuple) and id(value) not in above:
        members, holder = (vars(value), value) if isinstance(value, Holder) else (value, holder)
        above = above | {id(value)}
        for key, member in members.items() if isinstance(members, Mapping) else enumerate(members):
            key = _UNORDERED if isinstance(members, Set) else key
            yield from _attributes(member, holder, (*keys, key), above)


def _check(attribute: _Attribute) -> None:
    """Refuses what would let a checkpoint with weights missing or mixed up replace a whole one."""
    path, tensor = attribute.path, attribute.tensor
    if tensor.node.op is deleted and tensor.name:
        raise UsageError(f"the module's {path!r} is gone: {tensor.node.attrs['reason']}")
    if is_variable(tensor) and _UNORDERED in attribute.keys:
        raise DTypeError(
            f"the module's {path!r} is a set, which has no order to name its variables by; "
            "use a list or a dict"
        )


def _originals(attribute: _Attribute, listed: Set[Tensor]) -> list[Tensor]:
    """Finds the variables behind a computed attribute, such as a masked weight, less `listed`."""
    path, tensor, holder = attribute.path, attribute.tensor, attribute.holder
    if tensor.node.op is deleted:
        return []
    graph = tensor.graph
    no_weights = {*graph.core.random.counters().values(), *graph.core.variables.caches}
    nodes = _ancestors(tensor, lambda node: _arguments.has(node, holder))
    variables = (
        graph.core.tensors.handle(n) for n in nodes if n.op is ops.variable and n not in no_weights
    )
    originals = [variable for variable in variables if variable not in listed]
    is_called_on = any(_arguments.has(node, holder) for node in nodes)
    if not is_called_on and not any(node.op is ops.input_ for node in nodes):
        return originals

    # It is an activation, and so may come from every layer before this one.
    own = [variable for variable in originals if _replaced.has(variable.node, holder)]
    near = () if is_called_on else _ancestors(tensor, _arguments.__contains__)
    for variable in originals:
        if variable.node in near and not _replaced.has(variable.node, holder):
            raise UsageError(
                f"the module's {path!r} is computed from an input, and from {variable.name!r}, "
                "which may or may not be the module's own; if it is, make that variable or its "
                f"layer an attribute, and if not, keep {path!r} outside the module"
            )
    return own


def _ancestors(tensor: Tensor, stops_at: Callable[[Node], bool]) -> KeysView[Node]:
    """Lists the nodes that `tensor` comes from, in order, back to those that `stops_at` picks."""
    nodes = ancestry([tensor.node], lambda node: () if stops_at(node) else node.operands)
    return dict.fromkeys(nodes).keys()
