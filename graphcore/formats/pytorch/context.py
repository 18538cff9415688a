"""`Context`, one ATen node as the rule for its op sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.compilers.autodiff import backward
from graphcore.formats.errors import UnsupportedError
from graphcore.ir import Dim, Node, Shape, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import DType
from graphcore.language import functions as fn
from graphcore.language.custom_ops import stop_gradient
from graphcore.language.functions.arguments import as_list
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.formats.pytorch.importer import Importer


@dataclass(frozen=True)
class Context:
    """A node's arguments by the names in its op's schema, and the types of its results."""

    importer: Importer
    node: Any
    op: str
    arguments: Mapping[str, Any]
    results: Sequence[TensorSpec | None]

    @property
    def graph(self) -> Graph:
        return self.importer.graph

    @property
    def spec(self) -> TensorSpec:
        """That of the first result."""
        return next(filter(None, self.results))

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    def __getitem__(self, name: str) -> Any:
        """Returns an argument, or its default, or None if this overload has no such one."""
        return self.arguments.get(name)

    def wrap(self, node: Node) -> Tensor:
        return self.graph.core.wrap(node)

    def axis(self, x: Tensor, name: str = "dim") -> int:
        """Returns an axis of `x`, counted from the start. A scalar counts as a vector."""
        return int(self[name]) % max(x.ndim, 1)

    def axes(self, x: Tensor) -> tuple[int, ...]:
        """Returns the axes that a reduction runs over: all of them, if none is given."""
        given = [] if self["dim"] is None else as_list(self["dim"])
        return tuple(at for at in range(x.ndim) if not given or {at, at - x.ndim} & set(given))

    def with_axis(self, x: Tensor) -> tuple[Tensor, int]:
        """Returns `x` and the op's axis. With no axis, or for a scalar, `x` becomes a vector."""
        return (x.ravel(), 0) if self["dim"] is None or not x.ndim else (x, self.axis(x))

    def fixed(self, name: str) -> Any:
        """Returns an argument that has to be known now."""
        if any(isinstance(item, Dim | Tensor) for item in as_list(self[name])):
            raise UnsupportedError(f"its argument {name} is symbolic")
        return self[name]

    def operand(self, value: Any, dtype: DType) -> Any:
        """Converts a tensor, a dim or a number to `dtype`. An integer wraps, as in PyTorch."""
        if isinstance(value, Tensor):
            return value if value.dtype == dtype else value.astype(dtype)
        if isinstance(value, Dim):
            return self.graph.constant(value, dtype)
        if value is None or dtypes.is_float(dtype):
            return value if value is None else float(value)
        return dtypes.convert(np.array(value), dtype).item()

    def promoted(self, *operands: Any) -> list[Any]:
        """Converts operands to the dtype that the result is computed in: float32, for 16 bits."""
        return [self.operand(x, dtypes.compute_dtype(self.dtype)) for x in operands]

    def full(self, shape: Shape, value: Any, dtype: DType) -> Tensor:
        """Returns a number, a dim or a scalar tensor, everywhere."""
        if isinstance(value := self.operand(value, dtype), Tensor):
            return self.wrap(ops.broadcasted(value.node, shape))
        number = dtypes.convert(np.array(value), dtype)
        return self.wrap(ops.filled(TensorSpec(shape, dtype), number))

    def checked(self, x: Tensor, holds: Tensor, message: str) -> Tensor:
        """Returns `x`, in a call that fails unless `holds` does everywhere."""
        node = ops.check(holds.node, error="ValueError", message=f"{self.op}: {message}")
        return self.wrap(ops.where(node, x.node, 0))

    def sloped(self, y: Tensor, linear: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        """Returns `y` with the gradient of `linear(*operands)`, where PyTorch's is not its own."""
        if not (self.importer.is_differentiated and dtypes.is_float(y.dtype)):
            return y
        zeros = (fn.where(fn.isfinite(x), stop_gradient(x) - x, 0) for x in operands)
        return stop_gradient(y) - linear(*zeros)

    def pulled_back(
        self,
        function: Callable[..., Tensor | Sequence[Tensor]],
        operands: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """Returns the gradient of each operand of `function`, given those of its results.

        So the rule for a backward op is the rule for its forward one, differentiated.
        """
        nodes = [ops.copy(x.node) for x in operands]
        results = function(*map(self.wrap, nodes))
        pairs = zip([results] if isinstance(results, Tensor) else results, gradients, strict=True)
        seeds = [
            (y.node, ops.converted(ops.conformed(g.node, y.shape, self.op), y.dtype))
            for y, g in pairs
            if g is not None
        ]
        found = backward(seeds, nodes, nodes)
        return [self.wrap(found.get(x) or ops.filled(x.spec, 0)) for x in nodes]

    def adjoint(self, linear: Callable[[Tensor], Tensor], gradient: Tensor) -> Tensor:
        """As `pulled_back`, for a linear function of one operand, which is like the result."""
        return self.pulled_back(linear, [self.full(self.shape, 0, self.dtype)], [gradient])[0]
