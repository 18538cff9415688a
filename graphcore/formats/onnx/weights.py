"""Decides which of a model's stored tensors are parameters, and which readers share one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcore.formats.errors import FormatError, UnsupportedError, located
from graphcore.formats.onnx import analysis
from graphcore.formats.onnx.external_data import ByteRange, ExternalData
from graphcore.formats.onnx.origin import OnnxOrigin, Reader
from graphcore.formats.onnx.places import declaring
from graphcore.formats.onnx.tensors import read_array, stored_spec
from graphcore.formats.untying import note_untied
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import Array
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, slot_of

_TYPE_READERS = {("CastLike", 1), ("EyeLike", 0), ("Shape", 0), ("Size", 0)}
"""The inputs of which only the shape or the dtype is read."""

_FOLDED = "onnx::"
"""How PyTorch starts the name of what it has computed from a weight, such as its transpose."""


class Weights:
    """The stored tensors of one model.

    Exporters merge weights that are equal, as copied layers and fresh ones and zeros are. With
    `untie`, each is a parameter of its own again, if an `Identity` or its value gives it away.
    """

    def __init__(self, graph: Graph, model: Any, external: ExternalData, untie: bool) -> None:
        self._graph, self._untie, self.external = graph, untie, external
        self._shared: dict[tuple[ByteRange, bool], Tensor] = {}
        self._is_uniform: dict[tuple[str, Node], bool] = {}
        """For each parameter that may stand for several, whether it is one repeated value."""
        self._readers: dict[tuple[str, Node], dict[tuple[str, int], Tensor]] = {}
        self._tensors = stored_tensors(model)  # While they are held, their ids stay theirs.
        self._numbers = {id(tensor): number for number, tensor in enumerate(self._tensors)}
        self.made: dict[int, Node] = {}
        """What each stored tensor has become, by its number."""
        self.untied: dict[Reader, Node] = {}
        results = {value.name for value in model.graph.output}
        self._renamed = {
            new: old
            for node in model.graph.node
            for old, new in zip(node.input, node.output, strict=False)
            if node.op_type == "Identity" and new not in results
        }
        self._read_directly = {
            name
            for node in analysis.all_nodes(model.graph)
            for at, name in enumerate(node.input)
            if node.op_type != "Identity" and (node.op_type, at) not in _TYPE_READERS
        }

    def initializers(self, graph: Any, but: Iterable[str] = ()) -> dict[str, Tensor | None]:
        """Reads a graph's initializers: weights as parameters, and the rest as constants."""
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        values: dict[str, Tensor | None] = {}
        skipped = set(but)
        for tensor in (tensor for tensor in graph.initializer if tensor.name not in skipped):
            with (
                located(f"the initializer {tensor.name!r}"),
                declaring(self.external.model, tensor.name, "initializer"),
            ):
                if tensor.name in values:
                    raise FormatError("it is defined twice")
                values[tensor.name] = self.stored(tensor, may_train=True)
        return values

    def stored(self, tensor: Any, may_train: bool) -> Tensor:
        """Returns the parameter or the constant for a `TensorProto`, the same each time."""
        if (number := self._numbers.get(id(tensor))) is None:
            return self._new(tensor, may_train)
        if number not in self.made:
            self.made[number] = self._new(tensor, may_train).node
        return self._graph.core.wrap(self.made[number])

    def _new(self, tensor: Any, may_train: bool) -> Tensor:
        """Makes a parameter or a constant. Those that name the same external data are tied."""
        key = None
        if tensor.data_location == TensorProto.EXTERNAL and self.external.is_on_disk:
            key = self.external.locate(tensor, stored_spec(tensor)), may_train
        if key in self._shared:
            return self._shared[key]
        array = read_array(tensor, self.external)
        if not (may_train and _is_weight(tensor.name, array)):
            x = self._graph.constant(array)
        else:
            x = self._graph.parameter(tensor.name, array)
            if self._untie:
                self._is_uniform[tensor.name, x.node] = _is_uniform(array)
                if self._is_uniform[tensor.name, x.node]:
                    return x
        if key:
            self._shared[key] = x
        return x

    def for_reader(self, x: Tensor, node: Any, at: int) -> Tensor:
        """Returns `x`, which is input `at` of the ONNX `node`, or an untied copy for that input."""
        name, output = node.input[at], next(filter(None, node.output), "")
        is_uniform = self._is_uniform.get((name, x.node))
        if is_uniform is None or (node.op_type, at) in _TYPE_READERS:
            return x
        if not (is_uniform or self._is_copy(output)):
            return x
        # PyTorch keeps the name of a weight that it merged, as the output of an Identity.
        renames = node.op_type == "Identity"
        readers = self._readers.setdefault((name, x.node), {})
        if (output, at) not in readers:  # The body of a loop comes back at each trip.
            is_taken = any(own is x for own in readers.values())
            if is_taken or (renames and name in self._read_directly):
                reader = x.node.attrs["name"], output, at
                x = self._copy(x, output if renames else f"{name}@{output}")
                self.untied[reader] = x.node
            if renames:
                self._is_uniform[output, x.node] = is_uniform
            readers[output, at] = x
        return readers[output, at]

    def _is_copy(self, name: str) -> bool:
        """Whether `name` is the output of an `Identity` that stands for another, equal weight."""
        return name in self._renamed and (not name.startswith(_FOLDED) or self._has_copied_layers)

    @cached_property
    def _has_copied_layers(self) -> bool:
        """Whether a layer was copied. Folded weights cannot show that, so the others decide."""
        varied = {name for (name, _), is_uniform in self._is_uniform.items() if not is_uniform}
        named = (old for new, old in self._renamed.items() if not new.startswith(_FOLDED))
        return not varied.isdisjoint(named)

    def _copy(self, merged: Tensor, name: str) -> Tensor:
        slot = slot_of(merged, "load").lazy_copy()
        slot.trainable = True  # Another reader may have frozen the original.
        note_untied(slot, slot_of(merged, "load"))
        return self._graph.core.variable_in(slot, name, merged.spec)

    def freeze(self, nodes: Iterable[Node]) -> None:
        """Makes the parameters among `nodes`, upcast or not, untrainable."""
        for node in nodes:
            stored = node.operands[0] if node.op is ops.cast else node
            if stored.op is ops.variable:
                self._graph.core.variables.slots[stored].trainable = False

    def may_fold(self, variable: Node) -> bool:
        """Whether the graph may be built for the value that `variable` has now."""
        return True

    def pin(self, nodes: Iterable[Node]) -> None:
        """Forbids any change to the variables among `nodes`, whose values shape the graph."""
        for node in (node for node in nodes if node.op is ops.variable):
            name, slot = node.attrs["name"], self._graph.core.variables.slots[node]
            slot.trainable = False
            slot.pinned = (
                f"{name!r} cannot change, since the graph was built for its value; load the model "
                f"again with load_onnx(path, constants={{{name!r}: value}})"
            )


class BorrowedWeights(Weights):
    """Those of a model that is imported again. They are the very variables of the first graph."""

    def __init__(self, graph: Graph, model: Any, origin: OnnxOrigin, first: Graph) -> None:
        super().__init__(graph, model, ExternalData(origin.path, origin.external), untie=False)
        self.made, self.untied = dict(origin.stored), dict(origin.untied)
        for node in {*self.made.values(), *self.untied.values()}:
            if node.op is ops.variable:
                graph.core.variables.add(node, first.core.variables.slots[node], node.attrs["name"])

    def stored(self, tensor: Any, may_train: bool) -> Tensor:
        """As for the first graph. What that had no use for is a constant, as nothing trains it."""
        return super().stored(tensor, may_train=False)

    def may_fold(self, variable: Node) -> bool:
        """Only one that is pinned already: a call must not change what the user can train."""
        return bool(self._graph.core.variables.slots[variable].pinned)

    def for_reader(self, x: Tensor, node: Any, at: int) -> Tensor:
        if x.node.op is not ops.variable:
            return x
        reader = x.node.attrs["name"], next(filter(None, node.output), ""), at
        return self._graph.core.wrap(self.untied.get(reader, x.node))

    def freeze(self, nodes: Iterable[Node]) -> None:
        """Leaves it to the first graph which of them are trained."""


def stored_tensors(model: Any) -> list[Any]:
    return [x for graph in (model.graph, *model.functions) for x in analysis.all_tensors(graph)]


def _is_weight(name: str, array: Array) -> bool:
    """Whether an initializer is trained, unlike exporters' exponents, scales and masks."""
    # PyTorch gives some of its scalars an axis, but never a weight's name.
    is_scalar = not array.ndim or (array.size == 1 and re.fullmatch(r"val_\d+", name))
    is_floats = dtypes.is_float(array.dtype) and array.size > 0
    return is_floats and not is_scalar and not np.isinf(array).any()


def _is_uniform(array: Array) -> bool:
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return bool(bits[0] == bits[-1] and (bits == bits[0]).all())
