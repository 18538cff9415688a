"""An elementwise op whose body is a user's own scalar Python function."""

from __future__ import annotations

import inspect
import numbers
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, UsageError
from graphcore.ir import dtypes
from graphcore.ir.dtypes import INT64, UINT64, Array, DType
from graphcore.ir.ieee_math import with_ieee_math
from graphcore.ir.op import Kind
from graphcore.ir.ops.elementwise import NUMBERS, Elementwise, uniform_type_rule


class UserOp(Elementwise):
    """Applies `function` to each element. The operands and the result share one dtype.

    Its `name` is free text, and may be that of a built-in op: tell it apart by its class.
    """

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        function = getattr(function, "py_func", function)  # What `numba.njit` was given.
        if not inspect.isfunction(function):
            raise DTypeError(f"scalar_op: needs a plain Python function, not {function!r}")
        name = name or function.__name__
        parameters = inspect.signature(function).parameters.values()
        if not parameters or not all(map(_is_operand, parameters)):
            raise DTypeError(
                f"scalar_op: {name} must take one number or more, by position and with no defaults"
            )
        type_rule = uniform_type_rule(name, len(parameters), NUMBERS)
        super().__init__(type_rule, Kind.ELEMENTWISE, name, can_fail=True)
        self.function: Callable[..., Any] = function
        self.arity = len(parameters)
        self.evaluation(self._reference)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # The function's name stands for its decorator's result.

        return _unpickled, (cloudpickle.dumps(self.function), self.name)

    def _reference(self, *arrays: Array) -> Array:
        working = working_dtype(arrays[0].dtype)
        result, function = np.empty(arrays[0].size, working), with_ieee_math(self.function)
        for at, row in enumerate(zip(*(x.astype(working).flat for x in arrays), strict=True)):
            result[at] = dtypes.convert(np.asarray(self.call(row, function)), working)
        return result.reshape(arrays[0].shape)

    def call(self, arguments: Sequence[Any], function: Callable[..., Any]) -> Any:
        """Calls `function`, a form of the user's, and names the op and `arguments` if it fails."""
        try:
            value = function(*arguments)
        except Exception as error:
            outcome = f"raised {type(error).__name__}: {error}"
            raise UsageError(f"{self._format_call(arguments)} {outcome}") from error
        if not isinstance(value, numbers.Real | np.bool_):
            raise DTypeError(f"{self._format_call(arguments)} must give a number, not {value!r}")
        return value

    def _format_call(self, arguments: Sequence[Any]) -> str:
        return f"{self.name}({', '.join(map(str, arguments))})"


def _unpickled(function: bytes, name: str) -> UserOp:
    return UserOp(pickle.loads(function), name)


def working_dtype(dtype: DType) -> DType:
    """The dtype that the function is given. Numba does a narrow integer's arithmetic in 64 bits."""
    return INT64 if dtypes.is_integer(dtype) and dtype != UINT64 else dtypes.compute_dtype(dtype)


def _is_operand(parameter: inspect.Parameter) -> bool:
    positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    return positional and parameter.default is parameter.empty
