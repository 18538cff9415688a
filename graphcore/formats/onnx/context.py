"""`Context`, one ONNX node as the rule for its op sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.ir import Dim, Size, ops
from graphcore.ir.node import ancestry
from graphcore.language.functions.arguments import one_axis
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.formats.onnx.importer import Importer

Item = TypeVar("Item")


@dataclass(frozen=True)
class Context:
    """A node's attributes and inputs, read by name, as many attributes later became inputs."""

    importer: Importer
    op: str
    version: int
    """The opset in which the op last changed."""
    attributes: Mapping[str, Any]
    inputs: Mapping[str, Tensor | None]
    outputs: Sequence[str]

    @property
    def graph(self) -> Graph:
        return self.importer.graph

    def __getitem__(self, name: str) -> Any:
        """Returns an attribute, or its default in this version, or None."""
        return self.attributes.get(name)

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])

    def axis(self, x: Tensor, ndim: int | None = None, name: str = "axis") -> int:
        """Returns an axis of `x`, or of a result with `ndim` axes, counted from the start."""
        return one_axis(self.op, x.node, self[name], ndim)

    def choice(self, name: str, *options: Any) -> Any:
        if self[name] not in options:
            raise UnsupportedError(f"{name} = {self[name]!r} is not supported")
        return self[name]

    def sizes(self, name: str) -> list[Size]:
        """Lists the integers and dims in an attribute or an input, or none if there is neither."""
        values = self._listed(name)
        if not all(isinstance(value, int | float | Dim) for value in values):
            raise NotConstantError(f"{name} must be whole numbers, but is a ratio of dims")
        return [value if isinstance(value, Dim) else int(value) for value in values]

    def numbers(self, name: str) -> list[Any]:
        """Lists the numbers in an attribute or an input, which may hold no dim."""
        values = self._listed(name)
        if not all(isinstance(value, int | float) for value in values):
            raise NotConstantError(f"{name} must be fixed, but depends on a named dim")
        return values

    def size(self, name: str) -> Size:
        return with_length(name, self.sizes(name), 1)[0]

    def number(self, name: str) -> Any:
        return with_length(name, self.numbers(name), 1)[0]

    def known(self, what: str, x: Tensor) -> list[Any]:
        """Lists the elements of `x`, which must fold now, and pins the weights that it reads."""
        value = self.importer.constants.value(x.node)
        if value is None:
            sources, value = ancestry([x.node]), self.importer.variables.value(x.node)
            if value is None:
                inputs = [node.attrs["name"] for node in sources if node.op is ops.input_]
                names = ", ".join(map(repr, inputs))
                reason = f"the data of {names}" if inputs else "more than arithmetic on dims"
                message = f"{what} must be known when the model loads, but depends on {reason}"
                raise NotConstantError(message, inputs)
            self.importer.weights.pin(sources)
        return list(value.ravel().tolist())

    def _listed(self, name: str) -> list[Any]:
        if (x := self.inputs.get(name)) is not None:
            return [] if 0 in x.shape else self.known(name, x)
        return [] if self[name] is None else list(np.ravel(self[name]).tolist())


def with_length(name: str, values: Sequence[Item], count: int) -> Sequence[Item]:
    if len(values) != count:
        raise FormatError(f"{name} must have the length {count}, not {len(values)}")
    return values
