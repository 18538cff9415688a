"""`TensorTable`, which knows a graph's inputs, and which of its tensors are in use."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakSet, WeakValueDictionary, ref

from graphcore.ir import Node, TensorSpec
from graphcore.ir.node import ancestry
from graphcore.language.tensor import Tensor
from graphcore.runtime.locks import building

if TYPE_CHECKING:
    from graphcore.language.graph import Graph


class TensorTable:
    def __init__(self, graph: Graph) -> None:
        self._graph = ref(graph)  # A cycle would keep a dropped graph's variables.
        self.handles: WeakValueDictionary[Node, Tensor] = WeakValueDictionary()
        """The tensors in use."""
        self.results: WeakSet[Node] = WeakSet()
        """The nodes that some function has returned, unlike those that it made on the way."""
        self.inputs: dict[str, Tensor] = {}
        self.input_specs: dict[str, TensorSpec] = {}
        """Deleted inputs' too, since a call that gave one in vain before may go on doing so."""
        self.named: dict[str, Tensor] = {}
        """The tensors inside a loaded graph, by the names that its file gives them."""

    def handle(self, node: Node) -> Tensor:
        """The one tensor that stands for `node`."""
        with building:
            if (tensor := self.handles.get(node)) is None:
                graph = self._graph()
                assert graph, "the table is only reached through its graph"
                tensor = self.handles[node] = Tensor(graph, node)
        return tensor

    def add_input(self, tensor: Tensor) -> None:
        name = tensor.node.attrs["name"]
        self.inputs[name], self.input_specs[name] = tensor, tensor.spec

    def nodes(self) -> list[Node]:
        """The nodes of the tensors in use, and those that they depend on, in the order built."""
        with building:
            ids = {node: tensor.id for node, tensor in self.handles.items()}
        # A tensor keeps its id, and so its place, when `delete_inputs` gives it a new node.
        return ancestry(sorted(ancestry(ids), key=lambda node: ids.get(node, node.id)))
