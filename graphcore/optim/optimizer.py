"""What optimizers share: their parameters, their state, and hyperparameters held as variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, overload

import numpy as np

from graphcore.functions.operands import graph_of, own_node
from graphcore.ir import TensorSpec, dtypes, ops
from graphcore.ir.errors import DTypeError, ShapeError, UsageError
from graphcore.ir.spec import resolve_shape
from graphcore.tensor import Tensor, TensorList


class Hyperparameter:
    """An optimizer's number that lives in a variable, so changing it needs no recompile."""

    def __init__(self, high: float = math.inf) -> None:
        self._high = high

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, optimizer: None, owner: type) -> Self: ...
    @overload
    def __get__(self, optimizer: Optimizer, owner: type) -> float: ...
    def __get__(self, optimizer: Optimizer | None, owner: type) -> Self | float:
        return self if optimizer is None else float(optimizer._settings[self._name].get())

    def __set__(self, optimizer: Optimizer, value: float) -> None:
        optimizer._set(self._name, value, self._high)


class Optimizer:
    """The base of optimizers. A subclass defines `_update`, for one parameter."""

    lr = Hyperparameter()

    def __init__(self, params: Iterable[Tensor], lr: float) -> None:
        self._kind = type(self).__name__
        if isinstance(params, Mapping):
            params = params.values()
        if not isinstance(params, Tensor | Iterable):
            raise DTypeError(
                f"{self._kind}: takes parameters, as in model.parameters(), not {params!r}"
            )
        listed = [params] if isinstance(params, Tensor) else params
        self.params = TensorList({id(param): param for param in listed}.values())
        if not self.params:
            raise UsageError(f"{self._kind}: there are no parameters to optimize")
        self.graph = graph_of(self._kind, self.params)
        for param in self.params:
            node = own_node(self.graph, param, self._kind)
            if node.op is not ops.variable or not dtypes.is_float(node.dtype) or list(node.sizes()):
                raise UsageError(f"{self._kind}: {param} is not a float variable of a fixed shape")
        self._settings: dict[str, Tensor] = {}
        self._states: dict[tuple[int, str], Tensor] = {}
        self.lr = lr

    def step(self, grads: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """The updates, of the parameters and of the optimizer's state, that make one step."""
        if not isinstance(grads, Mapping):
            raise DTypeError(f"{self._kind}: step takes what gx.grad returns, not {grads!r}")
        updates: dict[Tensor, Tensor] = {}
        for param in self.params:
            if param not in grads:
                raise UsageError(
                    f"{self._kind}: the parameter {param.name!r} has no gradient; if the loss is "
                    'not meant to depend on it, use gx.grad(..., missing="zeros")'
                )
            if own_node(self.graph, grads[param], self._kind).shape != param.shape:
                raise ShapeError(
                    f"{self._kind}: the gradient of {param} cannot be {grads[param].spec}"
                )
            # Narrow parameters step in float32: their own precision would lose the averages.
            dtype = dtypes.compute_dtype(param.dtype)
            changes = self._update(param, grads[param].astype(dtype), self._reader(dtype))
            updates |= {variable: new.astype(variable.dtype) for variable, new in changes.items()}
        return updates

    def _update(
        self, param: Tensor, grad: Tensor, setting: Callable[..., Tensor]
    ) -> dict[Tensor, Tensor]:
        """The next values of `param` and its state. `setting(name)` reads a hyperparameter."""
        raise NotImplementedError

    def _reader(self, dtype: Any) -> Callable[..., Tensor]:
        def setting(name: str, complement: bool = False) -> Tensor:
            # Settings are float64, so that `1 - alpha` rounds once.
            value = self._settings[name]
            return (1 - value if complement else value).astype(dtype)

        return setting

    def _checked(self, name: str, value: Any, high: float = math.inf) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
            raise DTypeError(f"{self._kind}: {name} must be a number, not {value!r}")
        if not (0 <= value <= high and math.isfinite(value)):
            limits = "finite and at least 0" if high == math.inf else f"from 0 to {high}"
            raise UsageError(f"{self._kind}: {name} must be {limits}, not {value}")
        return float(value)

    def _set(self, name: str, value: float, high: float = math.inf) -> None:
        number = np.float64(self._checked(name, value, high))
        if name in self._settings:
            self._settings[name].set(number)
        else:
            self._settings[name] = self.graph.state(name, number)

    def _state(self, param: Tensor, name: str, initial: float = 0) -> Tensor:
        """The variable that holds `name` for each element of `param`."""
        if (param.id, name) not in self._states:
            spec = TensorSpec(param.shape, dtypes.compute_dtype(param.dtype))
            shape = resolve_shape(spec.shape, {})
            self._states[param.id, name] = self.graph._variable(
                f"{param.name}.{name}", spec, lambda: np.full(shape, initial), trainable=False
            )
        return self._states[param.id, name]
