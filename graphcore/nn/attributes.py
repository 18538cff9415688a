"""Finds a module's variables: those in its attributes, and those that they are computed from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from itertools import takewhile
from typing import Any, NamedTuple, TypeGuard
from weakref import WeakKeyDictionary, ref

from graphcore.errors import DTypeError, UsageError
from graphcore.ir import Node, ops
from graphcore.ir.node import ancestry
from graphcore.language.tensor import Tensor, deleted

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


_given_to: WeakKeyDictionary[Node, dict[int, ref[Holder]]] = WeakKeyDictionary()
"""The modules that were called on each node, by identity: a user's may not be hashable."""


def is_variable(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.node.op is ops.variable


def note_arguments(holder: Holder, value: Any) -> None:
    """Records the tensors in a call's arguments. What a module makes of them is no weight."""
    if isinstance(value, Tensor):
        _given_to.setdefault(value.node, {})[id(holder)] = ref(holder)
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            note_arguments(holder, member)


def variables_of(holder: Holder) -> list[tuple[str, Tensor]]:
    """Each variable by dotted path. One that is an attribute comes under each of its paths."""
    attributes = list(_attributes(holder, holder))
    listed = {tensor for _, tensor, _ in attributes if is_variable(tensor)}
    found = []
    for attribute in attributes:
        _check(attribute)
        if is_variable(attribute.tensor):
            found.append((attribute.path, attribute.tensor))
            continue
        originals = _originals(attribute, listed)
        listed.update(originals)
        suffixes = [""] if len(originals) == 1 else range(len(originals))
        found += zip(
            (f"{attribute.path}.{ORIGINAL}{at}" for at in suffixes), originals, strict=True
        )
    return found


def release_replaced(holder: Holder, old: Any) -> None:
    """Lets the variables of a former attribute go once they are unused, unless another has them."""
    if given_up := _held(old, holder):
        for variable in given_up - _held(holder, holder):
            variable.graph._variables.release([variable.node])


def _held(value: Any, holder: Holder) -> set[Tensor]:
    return {found.tensor for found in _attributes(value, holder) if is_variable(found.tensor)}


def _attributes(
    value: Any, holder: Holder, keys: tuple[Any, ...] = (), above: Set[int] = frozenset()
) -> Iterator[_Attribute]:
    """The tensors in `value`. `above` holds the containers on the way here, which ends a cycle."""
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
    """The variables behind a computed attribute, such as a masked weight, less those `listed`."""
    path, tensor, holder = attribute.path, attribute.tensor, attribute.holder
    if tensor.node.op is deleted:
        return []

    def is_argument(node: Node) -> bool:
        return any(module() is holder for module in _given_to.get(node, {}).values())

    graph = tensor.graph
    nodes = ancestry([tensor.node], lambda node: () if is_argument(node) else node.operands)
    if any(map(is_argument, nodes)):
        return []
    no_weights = {*graph._random.counters().values(), *graph._caches}
    variables = (graph._handle(n) for n in nodes if n.op is ops.variable and n not in no_weights)
    originals = [variable for variable in variables if variable not in listed]
    if originals and any(node.op is ops.input_ for node in nodes):
        raise UsageError(
            f"the module's {path!r} is computed from an input, and from {originals[0].name!r}, "
            "which may or may not be the module's own; if it is, make that variable or its layer "
            f"an attribute, and if not, keep {path!r} outside the module"
        )
    return originals
