"""`GradStore`, the gradients that `grad` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping

from graphcore.functions.operands import graph_of, own_node
from graphcore.ir.errors import DTypeError, MissingError, ShapeError
from graphcore.tensor import Tensor


class GradStore(MutableMapping[Tensor, Tensor]):
    """Maps tensors to their gradients, which are symbolic tensors of the same spec."""

    def __init__(self, gradients: Mapping[Tensor, Tensor] | None = None) -> None:
        self._entries: dict[int, tuple[Tensor, Tensor]] = {}
        self.update(gradients or {})

    def __repr__(self) -> str:
        return f"<GradStore of {', '.join(tensor.name or str(tensor) for tensor in self)}>"

    def __getitem__(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor) or tensor.id not in self._entries:
            raise MissingError(f"there is no gradient for {tensor!r}")
        return self._entries[tensor.id][1]

    def __setitem__(self, tensor: Tensor, gradient: Tensor) -> None:
        entry = tensor, _checked(tensor, gradient)
        self._entries[tensor.id] = entry

    def __delitem__(self, tensor: Tensor) -> None:
        self[tensor]
        del self._entries[tensor.id]

    def __iter__(self) -> Iterator[Tensor]:
        return (tensor for tensor, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def __eq__(self, other: object) -> bool:
        """By identity, since the `==` of tensors is elementwise."""
        if not isinstance(other, Mapping):
            return NotImplemented
        return len(self) == len(other) and all(other.get(t) is self[t] for t in self)

    def ids(self) -> list[int]:
        """The `id` of each tensor that has a gradient."""
        return list(self._entries)

    def get_by_id(self, tensor_id: int) -> Tensor | None:
        entry = self._entries.get(tensor_id)
        return entry[1] if entry else None

    def or_insert(self, tensor: Tensor) -> Tensor:
        """The gradient of `tensor`, which becomes zeros if it had none."""
        if tensor not in self:
            self[tensor] = graph_of("GradStore", [tensor]).zeros(tensor.shape, tensor.dtype)
        return self[tensor]

    def accumulate(self, tensor: Tensor, gradient: Tensor) -> None:
        """Adds `gradient` to that of `tensor`."""
        self[tensor] = self[tensor] + _checked(tensor, gradient) if tensor in self else gradient


def _checked(tensor: Tensor, gradient: Tensor) -> Tensor:
    if own_node(graph_of("GradStore", [tensor]), gradient, "GradStore").spec != tensor.spec:
        error = ShapeError if gradient.shape != tensor.shape else DTypeError
        raise error(f"GradStore: the gradient of {tensor} cannot be {gradient.spec}")
    return gradient
