"""`GradStore`, the gradients that `grad` returns."""

from __future__ import annotations

from collections.abc import ItemsView, KeysView, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any, NoReturn

from graphcore.errors import DTypeError, MissingError, ShapeError, UsageError
from graphcore.ir import Dim, dtypes
from graphcore.ir.dtypes import FLOAT64
from graphcore.language.functions import minimum, sqrt, square
from graphcore.language.functions.operands import graph_of, own_node
from graphcore.language.scalars import real
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

NORM_EPS = 1e-6
"""Added to the norm that clipping divides by, as PyTorch's `clip_grad_norm_` does."""


class GradStore(MutableMapping[Tensor, Tensor]):
    """Maps tensors to their gradients, which are symbolic tensors of the same spec."""

    def __init__(self, gradients: Mapping[Tensor, Tensor] | None = None) -> None:
        self._gradients: dict[Tensor, Tensor] = {}
        self.update(gradients or {})

    def __repr__(self) -> str:
        return f"<GradStore of {', '.join(tensor.name or str(tensor) for tensor in self.keys())}>"

    def __copy__(self) -> GradStore:
        return GradStore(self)

    def __getitem__(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise MissingError(
                f"gradients are looked up by tensor, as in gx.grad(loss, x)[x], not by {tensor!r}"
            )
        if tensor not in self._gradients:
            raise MissingError(
                f"there is no gradient for {tensor!r}: `grad` was not asked for it, or the loss "
                'does not depend on that very tensor; missing="zeros" then gives zeros'
            )
        return self._gradients[tensor]

    def __setitem__(self, tensor: Tensor, gradient: Tensor) -> None:
        self._gradients[tensor] = _checked(tensor, gradient)

    def __delitem__(self, tensor: Tensor) -> None:
        self[tensor]
        del self._gradients[tensor]

    def __iter__(self) -> NoReturn:
        """Raises: iterating would give the keys, which pass for gradients of the same shapes."""
        raise DTypeError(
            "a GradStore maps tensors to their gradients, so it cannot be unpacked or looped over "
            "as a list; write grads[x], [grads[p] for p in params], or loop over grads.items(), "
            "grads.values() or grads.keys()"
        )

    def __len__(self) -> int:
        return len(self._gradients)

    def __eq__(self, other: object) -> bool:
        """Compares by identity, since the `==` of tensors is elementwise."""
        if not isinstance(other, Mapping):
            return NotImplemented
        return len(self) == len(other) and all(other.get(t) is grad for t, grad in self.items())

    def keys(self) -> KeysView[Tensor]:
        return self._gradients.keys()

    def values(self) -> ValuesView[Tensor]:
        return self._gradients.values()

    def items(self) -> ItemsView[Tensor, Tensor]:
        return self._gradients.items()

    def popitem(self) -> tuple[Tensor, Tensor]:
        return self._gradients.popitem()

    def update(self, gradients: Any = (), /) -> None:
        super().update(dict(gradients))

    def ids(self) -> list[int]:
        """The `id` of each tensor that has a gradient."""
        return [tensor.id for tensor in self._gradients]

    def get_by_id(self, tensor_id: int) -> Tensor | None:
        return next((grad for tensor, grad in self.items() if tensor.id == tensor_id), None)

    def or_insert(self, tensor: Tensor) -> Tensor:
        """The gradient of `tensor`, which becomes zeros if it had none."""
        if tensor not in self:
            self[tensor] = graph_of("GradStore", [tensor]).zeros(tensor.shape, tensor.dtype)
        return self[tensor]

    def accumulate(self, tensor: Tensor, gradient: Tensor) -> None:
        """Adds `gradient` to that of `tensor`."""
        self[tensor] = self[tensor] + _checked(tensor, gradient) if tensor in self else gradient

    def global_norm(self) -> Tensor:
        """The Euclidean norm of all the gradients, taken as one vector."""
        norm = self._wide_norm("global_norm")
        return norm.astype(dtypes.compute_dtype(dtypes.promote(*(t.dtype for t in self.keys()))))

    def clip_by_global_norm(self, max_norm: float | Tensor) -> GradStore:
        """A new store, with all the gradients scaled alike to a norm of at most `max_norm`."""
        norm = self._wide_norm("clip_by_global_norm")
        limit = scalar_setting("clip_by_global_norm: max_norm", norm.graph, max_norm)
        scale = minimum(limit / (norm + NORM_EPS), 1)
        return GradStore(
            {
                tensor: (grad * scale.astype(dtypes.compute_dtype(grad.dtype))).astype(grad.dtype)
                for tensor, grad in self.items()
            }
        )

    def clip_by_value(self, limit: float | Tensor) -> GradStore:
        """A new store, with each element of each gradient held between `-limit` and `limit`."""
        clipped = GradStore()
        for tensor, grad in self.items():
            bound = scalar_setting("clip_by_value: the limit", grad.graph, limit).astype(grad.dtype)
            clipped[tensor] = grad.clip(-bound, bound)
        return clipped

    def _wide_norm(self, op: str) -> Tensor:
        """Returns the norm in float64: the gradients that need clipping overflow float32."""
        if not self:
            raise UsageError(f"{op}: the store holds no gradients")
        first, *others = (square(grad.astype(FLOAT64)).sum() for grad in self.values())
        return sqrt(sum(others, first))


def scalar_setting(what: str, graph: Graph, value: float | Dim | Tensor) -> Tensor:
    """A number from 0 up, a dim or a scalar tensor, as a float64 tensor."""
    if not isinstance(value, Tensor):
        return graph.full((), value if isinstance(value, Dim) else real(what, value), FLOAT64)
    if own_node(graph, value, what).ndim:
        raise ShapeError(f"{what} must be a scalar, not {value.spec}")
    return value.astype(FLOAT64)


def _checked(tensor: Tensor, gradient: Tensor) -> Tensor:
    if own_node(graph_of("GradStore", [tensor]), gradient, "GradStore").spec != tensor.spec:
        error = ShapeError if gradient.shape != tensor.shape else DTypeError
        raise error(f"GradStore: the gradient of {tensor} cannot be {gradient.spec}")
    return gradient
