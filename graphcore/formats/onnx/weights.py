"""Decides which of a model's stored tensors are parameters, and which readers share one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx import survey
from graphcore.formats.onnx.errors import UnsupportedError, located
from graphcore.formats.onnx.external_data import ExternalData, Range
from graphcore.formats.onnx.tensors import read_array, stored_spec
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import Array
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor

_TYPE_READERS = {("CastLike", 1), ("EyeLike", 0), ("Shape", 0), ("Size", 0)}
"""The inputs of which only the shape or the dtype is read."""


class Weights:
    """The stored tensors of one model.

    Exporters merge weights that are equal, as the ones and zeros of fresh layers are. With
    `untie`, each reader of an initializer of one repeated value gets a parameter of its own again.
    """

    def __init__(self, graph: Graph, model: Any, path: Path | None, untie: bool) -> None:
        self._graph, self._untie, self.external = graph, untie, ExternalData(path)
        self._shared: dict[tuple[Range, bool], Tensor] = {}
        self._uniform: dict[tuple[str, Node], Array] = {}
        self._readers: dict[tuple[str, Node], dict[tuple[str, int], Tensor]] = {}
        self._read_directly = {
            name
            for node in survey.all_nodes(model.graph)
            for at, name in enumerate(node.input)
            if node.op_type != "Identity" and (node.op_type, at) not in _TYPE_READERS
        }

    def initializers(self, graph: Any, but: Iterable[str] = ()) -> dict[str, Tensor | None]:
        """Weights as parameters, and the rest as constants."""
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        values: dict[str, Tensor | None] = {}
        skipped = set(but)
        for tensor in (tensor for tensor in graph.initializer if tensor.name not in skipped):
            with located(f"the initializer {tensor.name!r}"):
                if tensor.name in values:
                    raise FormatError("it is defined twice")
                values[tensor.name] = self.stored(tensor, may_train=True)
        return values

    def stored(self, tensor: Any, may_train: bool) -> Tensor:
        """A parameter or a constant. Those that name the same external data are tied."""
        key = None
        if tensor.data_location == TensorProto.EXTERNAL:
            key = self.external.locate(tensor, stored_spec(tensor)), may_train
        if key in self._shared:
            return self._shared[key]
        array = read_array(tensor, self.external)
        if not (may_train and _is_weight(tensor.name, array)):
            x = self._graph.constant(array)
        else:
            x = self._graph.parameter(tensor.name, array)
            if self._untie and _is_uniform(array):
                self._uniform[tensor.name, x.node] = np.broadcast_to(array.flat[0], array.shape)
                return x
        if key:
            self._shared[key] = x
        return x

    def for_reader(self, x: Tensor, node: Any, at: int) -> Tensor:
        """`x`, which is input `at` of the ONNX `node`, or else a parameter for that input alone."""
        name, output = node.input[at], next(filter(None, node.output), "")
        array = self._uniform.get((name, x.node))
        if array is None or (node.op_type, at) in _TYPE_READERS:
            return x
        # PyTorch keeps the name of a weight that it merged, as the output of an Identity.
        renames = node.op_type == "Identity"
        readers = self._readers.setdefault((name, x.node), {})
        if (output, at) not in readers:  # The body of a loop comes back at each trip.
            is_taken = any(own is x for own in readers.values())
            if is_taken or (renames and name in self._read_directly):
                own_name = output if renames else f"{name}@{output}"
                merged, x = (
                    x,
                    self._graph._variable(own_name, x.spec, lambda: array, trainable=True),
                )
                self._graph._variables.note_untied(x.node, merged.node)
            if renames:
                self._uniform[output, x.node] = array
            readers[output, at] = x
        return readers[output, at]

    def freeze(self, nodes: Iterable[Node]) -> None:
        """Makes the parameters among `nodes`, widened or not, state, which is not trained."""
        for node in nodes:
            stored = node.operands[0] if node.op is ops.cast else node
            if stored.op is ops.variable:
                self._graph._slots[stored].trainable = False

    def pin(self, nodes: Iterable[Node]) -> None:
        """Forbids any change to the variables among `nodes`, whose values shape the graph."""
        for node in (node for node in nodes if node.op is ops.variable):
            name, slot = node.attrs["name"], self._graph._slots[node]
            slot.trainable = False
            slot.pinned = (
                f"{name!r} cannot change, since the graph was built for its value; load the model "
                f"again with load_onnx(path, constants={{{name!r}: value}})"
            )


def _is_weight(name: str, array: Array) -> bool:
    """Exporters also make initializers of exponents, scales and masks, which are not trained."""
    # PyTorch gives some of its scalars an axis, but never a weight's name.
    is_scalar = not array.ndim or (array.size == 1 and re.fullmatch(r"val_\d+", name))
    is_floats = dtypes.is_float(array.dtype) and array.size > 0
    return is_floats and not is_scalar and not np.isinf(array).any()


def _is_uniform(array: Array) -> bool:
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return bool(bits[0] == bits[-1] and (bits == bits[0]).all())
