"""Follows each element of a small tensor, so that a shape may be only partly known on loading."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphcore.formats.onnx.dim_arithmetic import Ratio
from graphcore.formats.onnx.folding import ConstantFolder, is_small, on_dims
from graphcore.ir import Node, Size, dtypes, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.node import ancestry


@dataclass(frozen=True)
class Unknown:
    """An element that only a call can work out."""

    node: Node
    at: int


class Elements:
    def __init__(self, constants: ConstantFolder) -> None:
        self._constants, self._found = constants, dict[Node, Array]()
        self._offsets: dict[Unknown, tuple[Unknown | None, Size]] = {}

    def of(self, node: Node) -> list[Any]:
        """Lists a small tensor's elements, as integers, dims and `Unknown`s."""
        for x in filter(is_small, ancestry([node], self._sources)):
            if x not in self._found:
                self._found[x] = self._computed(x)
                if x.op in (ops.add, ops.sub) and all(y in self._found for y in x.operands):
                    self._note_offsets(x)
        return list(self._found[node].flat)

    def gap(self, first: Any, second: Any) -> Size | None:
        """Returns how far the `second` element is above the `first`, if that is known now."""
        (a, low), (b, high) = self._offset(first), self._offset(second)
        return high - low if a == b else None

    def _offset(self, element: Any) -> tuple[Unknown | None, Size]:
        """Splits an element into what only a call can work out, and what is added to that."""
        if not isinstance(element, Unknown):
            return None, element
        return self._offsets.get(element, (element, 0))

    def _note_offsets(self, node: Node) -> None:
        """Splits each unknown element of a sum or a difference, from those of its operands."""
        terms = (self._found[x].flat for x in node.operands)
        for element, *pair in zip(self._found[node].flat, *terms, strict=True):
            (a, m), (b, n) = map(self._offset, pair)
            if isinstance(element, Unknown) and (b is None or (a is None and node.op is ops.add)):
                self._offsets[element] = a or b, m + n if node.op is ops.add else m - n

    def _sources(self, node: Node) -> tuple[Node, ...]:
        is_open = node not in self._found and is_small(node) and not dtypes.is_float(node.dtype)
        return node.operands if is_open and self._constants.value(node) is None else ()

    def _computed(self, node: Node) -> Array:
        value = self._constants.value(node)
        if value is None and self._sources(node) and all(x in self._found for x in node.operands):
            value = on_dims(node, [self._operand(node, x) for x in node.operands])
        result = np.empty([*map(int, node.shape)], object)
        for at, x in enumerate(np.broadcast_to(np.asarray(value, object), result.shape).flat):
            result.flat[at] = Unknown(node, at) if x is None or isinstance(x, Ratio) else x
        return result

    def _operand(self, reader: Node, node: Node) -> Array:
        """Returns what `reader` is to compute on. An `Unknown` may be moved, but no more."""
        if (value := self._constants.value(node)) is not None:
            return value
        if not isinstance(reader.op, ops.Elementwise | ops.Reduction):
            return self._found[node]
        hide = np.frompyfunc(lambda x: None if isinstance(x, Unknown) else x, 1, 1)
        return np.asarray(hide(self._found[node]), object)
