"""`Module`, the base of layers and models, and `Sequential`, which chains them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from graphcore.ir import ops
from graphcore.ir.errors import DTypeError
from graphcore.tensor import Tensor, TensorList


class Module:
    """Define `forward`. Variables are found through attributes, lists, dicts and submodules."""

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise DTypeError(f"{type(self).__name__} does not define `forward`")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.forward(*arguments, **keywords)

    def parameters(self) -> TensorList:
        """The trainable variables. One that is tied to several places is listed once."""
        return TensorList(tensor for _, tensor in self.named_parameters())

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each trainable variable, with the dotted path by which it is first reached."""
        found = _variables(self, "", set(), once=True)
        return [(name, t) for name, t in found if t.graph._slots[t.node].trainable]

    def named_variables(self) -> list[tuple[str, Tensor]]:
        """Every variable, trainable or not, by dotted path. A tied one comes under each path."""
        return list(_variables(self, "", set(), once=False))

    def _members(self) -> Mapping[Any, Any]:
        return vars(self)


def _variables(holder: Any, path: str, seen: set[int], once: bool) -> Iterator[tuple[str, Tensor]]:
    """Unless `once`, `seen` holds only the holders on the way here, which is what ends a cycle."""
    if id(holder) in seen:
        return
    seen.add(id(holder))
    if isinstance(holder, Tensor) and holder.node.op is ops.variable:
        yield path, holder
    elif isinstance(holder, Module | Mapping | list | tuple):
        members = holder._members() if isinstance(holder, Module) else holder
        for key, member in members.items() if isinstance(members, Mapping) else enumerate(members):
            yield from _variables(member, f"{path}.{key}" if path else str(key), seen, once)
    if not once:
        seen.remove(id(holder))


class Sequential(Module):
    """Applies layers, or any functions of one tensor, in order."""

    def __init__(self, *layers: Callable[[Tensor], Tensor]) -> None:
        for layer in layers:
            if not callable(layer) or isinstance(layer, type):
                raise DTypeError(f"Sequential: takes layers, one argument each, not {layer!r}")
        self.layers = layers

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def _members(self) -> Mapping[Any, Any]:
        others = {name: member for name, member in vars(self).items() if name != "layers"}
        return dict(enumerate(self.layers)) | others
