"""`TensorTable`, which lists a graph's inputs and its tensors in use, in the order built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import count
from math import inf
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

from graphcore.errors import UsageError
from graphcore.ir import Dim, Node, TensorSpec, ops
from graphcore.ir.binding import binders_among, with_binders
from graphcore.ir.dims import Symbol
from graphcore.ir.node import ancestry, recording
from graphcore.language.tensor import Tensor, deleted
from graphcore.runtime.locks import building
from graphcore.runtime.variables import Slot

if TYPE_CHECKING:
    from graphcore.language.graph import Graph


class _BoundSymbol(Symbol):
    """A dim that a call finds in its data. While it is in use, so is the node that binds it."""

    __slots__ = ("binder",)
    binder: Node


class TensorTable:
    def __init__(self, graph: Graph, slots: Mapping[Node, Slot]) -> None:
        self._graph = ref(graph)  # A cycle would keep a dropped graph's variables.
        self._slots, self._next_place = slots, count().__next__
        self._places: WeakKeyDictionary[Node | Slot, int] = WeakKeyDictionary()
        """The order built. A variable goes by its slot, which outlasts an unused node."""
        self.handles: WeakValueDictionary[Node, Tensor] = WeakValueDictionary()
        """The tensors in use."""
        self.results: WeakSet[Node] = WeakSet()
        """The nodes that some function has returned, unlike those that it made on the way."""
        self.inputs: dict[str, Tensor] = {}
        self.input_specs: dict[str, TensorSpec] = {}
        """Deleted inputs' too, since a call that gave one in vain before may go on doing so."""
        self.named: dict[str, Tensor] = {}
        """The tensors inside a loaded graph, by the names that its file gives them."""
        self.binders: WeakValueDictionary[str, Node] = WeakValueDictionary()
        """What binds each dim that depends on data."""
        self._next_bound = count(1).__next__

    def bound_dim(self, op: str, value: Node) -> Dim:
        """Returns a new dim, which each call binds to the scalar `value`."""
        if recording.get() is not None:
            raise UsageError(
                f"{op}: no size can depend on a value inside scan, while_loop, cond, vmap or "
                "remat; mask with gx.where there"
            )
        return self.bind(self.new_dim(op), value)

    def new_dim(self, op: str) -> Dim:
        """Returns a dim for `bind`, which is named after `op`."""
        while (name := f"{op}#{self._next_bound()}") in self.binders:
            pass
        return _BoundSymbol(name).dim

    def bind(self, size: Dim, value: Node) -> Dim:
        symbol = size.atom
        assert isinstance(symbol, _BoundSymbol)
        symbol.binder = self.binders[symbol.name] = ops.bind_dim(value, size=size)
        return size

    def adopt_binders(self, nodes: Iterable[Node]) -> None:
        """Keeps, for as long as a loaded graph, those of its `nodes` that bind dims."""
        for name, node in binders_among(nodes).items():
            self.binders[name], self.named[name] = node, self.handle(node)

    def handle(self, node: Node) -> Tensor:
        """Returns the one tensor that stands for `node`."""
        with building:
            if (tensor := self.handles.get(node)) is None:
                graph = self._graph()
                assert graph, "the table is only reached through its graph"
                tensor = self.handles[node] = Tensor(graph, node)
                self._places.setdefault(self._key(node), self._next_place())
        return tensor

    def retire(self, node: Node, reason: str) -> None:
        """Makes the tensor of `node` raise `reason`. Every use of one asks for its graph."""
        tensor = self.handles.pop(node)
        tensor.node = deleted(spec=tensor.spec, name=tensor.name, reason=reason)
        del tensor.graph

    def add_input(self, tensor: Tensor) -> None:
        name = tensor.node.attrs["name"]
        self.inputs[name], self.input_specs[name] = tensor, tensor.spec

    def set_order(self, nodes: Iterable[Node]) -> None:
        """Records that `nodes` were built last, in this order."""
        with building:
            self._places.update((self._key(node), self._next_place()) for node in nodes)

    def places(self, nodes: Iterable[Node]) -> dict[Node, int]:
        """Returns where those of `nodes` that have had a tensor stand in the order built."""
        return {x: self._places[key] for x in nodes if (key := self._key(x)) in self._places}

    def set_places(self, places: Mapping[Node, int]) -> None:
        """Gives copied nodes the `places` of their originals. What is built next comes after."""
        self._places.update((self._key(node), place) for node, place in places.items())
        self._next_place = count(max(self._next_place(), *places.values(), 0) + 1).__next__

    def in_order(self, roots: Iterable[Node]) -> list[Node]:
        """Returns `roots` and all that they depend on, in the order built.

        A step inside a function has no place of its own, and comes just before its first reader.
        """
        places = {node: self._places.get(self._key(node), inf) for node in ancestry(roots)}
        return ancestry(sorted(places, key=places.__getitem__))

    def in_use(self) -> list[Node]:
        """Returns the nodes that have a tensor, and all that they depend on, in the order built."""
        with building:
            return self.in_order(with_binders(list(self.handles), self.binders))

    def _key(self, node: Node) -> Node | Slot:
        return self._slots.get(node, node) if node.op is ops.variable else node
