"""`Sequential`, which chains layers, and names them as PyTorch's does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from graphcore.errors import BoundsError, DTypeError, UsageError
from graphcore.language.functions.arguments import integer
from graphcore.language.tensor import Tensor
from graphcore.nn.function_layers import Identity
from graphcore.nn.module import Module

__all__ = ["Sequential"]

Function = Callable[[Tensor], Tensor]

_OP = "Sequential"


class Sequential(Module):
    """Applies layers, or any functions of one tensor, in order.

    Each is an attribute, named for its position, or for its key if they come as one dict.
    """

    def __init__(self, *layers: Function | Mapping[str, Function]) -> None:
        self._names: list[str] = []
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self._add(name, layer)
        else:
            for position, given in enumerate(layers):
                self._add(str(position), given)

    def _add(self, name: str, layer: Any) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(self, name):
            raise UsageError(f"{_OP}: a layer's name must be new, and have no dot, not {name!r}")
        setattr(self, name, _checked(layer))
        self._names.append(name)

    def _name_at(self, index: int) -> str:
        if not -len(self) <= (index := integer(_OP, "an index", index)) < len(self):
            raise BoundsError(f"{_OP}: the index {index} is out of range for {len(self)} layers")
        return self._names[index]

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x if self._names else Identity()(x)

    def __getitem__(self, index: int | slice) -> Any:
        """Returns a layer, or a chain of some, which keep their names so that weights load."""
        if isinstance(index, slice):
            return Sequential({name: getattr(self, name) for name in self._names[index]})
        return getattr(self, self._name_at(index))

    def __setitem__(self, index: int, layer: Function) -> None:
        setattr(self, self._name_at(index), _checked(layer))

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._names)

    def __len__(self) -> int:
        return len(self._names)


def _checked(layer: Any) -> Any:
    if not callable(layer) or isinstance(layer, type):
        raise DTypeError(f"{_OP}: takes layers, one argument each or as one dict, not {layer!r}")
    return layer
