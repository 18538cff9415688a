"""`Context`, one ONNX node as the rule for its op sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import checked
from graphcore.formats.onnx.dim_arithmetic import Ratio
from graphcore.formats.onnx.elements import Unknown
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.formats.onnx.folding import is_small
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

    def items(self, name: str) -> list[Size | Tensor]:
        """Lists the integers in an attribute or an input: as dims if it can, or else as scalars."""
        x = self.inputs.get(name)
        if x is None or 0 in x.shape or self.is_known(name):
            return [item if isinstance(item, Dim) else int(item) for item in self._listed(name)]
        if not is_small(x.node):
            raise NotConstantError(f"the length of {name} must be fixed, but it is {x.spec}")
        found = self.importer.elements.of(x.node)
        return [self.importer.scalar(y) if isinstance(y, Unknown) else y for y in found]

    def sizes(self, name: str) -> list[Size]:
        """As `items`, with a dim for each scalar. A call in which one is negative fails."""
        return list(map(self.bound, self.items(name)))

    def bound(self, value: Size | Tensor) -> Size:
        """Returns a count as a size, which is a new dim if only a call can work it out."""
        return self.importer.bound(self.op, value) if isinstance(value, Tensor) else value

    def assuming(self, x: Tensor, holds: Size | Tensor, complaint: str) -> Tensor:
        """Returns `x`, in calls where `holds` is 1. The others are left to a variant."""
        if not isinstance(holds, Tensor):
            return self.graph.core.wrap(ops.requiring(x.node, 1, holds, f"{self.op}: {complaint}"))
        self.importer.deciding.append(holds.node)
        return checked(self.op, x, holds != 0, complaint, "AssertionError")

    def shape_from(self, vector: Tensor) -> list[Size]:
        return list(map(self.bound, vector))

    def scalar(self, value: Size | Tensor) -> Tensor:
        return value if isinstance(value, Tensor) else self.graph.constant(value, "int64")

    def is_known(self, name: str) -> bool:
        """Whether an input is absent, or is made of numbers and dims that are known now."""
        if (x := self.inputs.get(name)) is None or 0 in x.shape:
            return True
        value = self.importer.known(x)
        return value is not None and not any(isinstance(item, Ratio) for item in value.flat)

    def is_fixed(self, name: str) -> bool:
        """As `is_known`, for numbers alone."""
        return self.is_known(name) and not any(isinstance(x, Dim) for x in self._listed(name))

    def numbers(self, name: str) -> list[Any]:
        """Lists the numbers in an attribute or an input, which may hold no dim."""
        if not self.is_fixed(name):
            sources = ancestry(x.node for x in [self.inputs[name]] if x is not None)
            inputs = ", ".join(repr(x.attrs["name"]) for x in sources if x.op is ops.input_)
            reason = f"the data of {inputs}; fix it with constants=" if inputs else "a named dim"
            raise NotConstantError(f"{name} must be known on loading, but depends on {reason}")
        return self._listed(name)

    def size(self, name: str) -> Size:
        return with_length(name, self.sizes(name), 1)[0]

    def number(self, name: str) -> Any:
        return with_length(name, self.numbers(name), 1)[0]

    def chosen(self, ndim: int) -> Tensor:
        """Returns whether each of so many axes is among the op's `axes`, which are data."""
        return self.graph.zeros(ndim, "bool").at[self.inputs["axes"]].set(True)

    def _listed(self, name: str) -> list[Any]:
        if (x := self.inputs.get(name)) is not None:
            value = None if 0 in x.shape else self.importer.known(x)
            return [] if value is None else list(value.ravel().tolist())
        return [] if self[name] is None else list(np.ravel(self[name]).tolist())


def with_length(name: str, values: Sequence[Item], count: int) -> Sequence[Item]:
    if len(values) != count:
        raise FormatError(f"{name} must have the length {count}, not {len(values)}")
    return values
