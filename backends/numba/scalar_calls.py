"""Calls scalar functions from vector code, lane by lane: the C library's, and users' own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target

from graphcore.backends.numba import storage, values
from graphcore.backends.numba.function import Function
from graphcore.backends.numba.values import Integer, Value, alike, lesser, llvm_type
from graphcore.ir import Node, ops
from graphcore.ir.dtypes import BOOL, FLOAT64, DType
from graphcore.ir.errors import BackendError
from graphcore.ir.ops.user import working_dtype


def by_lane(
    f: Function,
    function: Callable[..., Value],
    operands: Sequence[Value],
    count: Integer | None = None,
) -> Value:
    """Applies `function` to the first `count` lanes, in a loop that LLVM may yet vectorise."""
    first, *_ = operands = alike(*operands)
    if first.lanes == 1:
        return function(*operands)
    tiles = [f.array(first.dtype, first.lanes) for _ in operands]
    for tile, operand in zip(tiles, operands, strict=True):
        tile.store(operand)
    stop = first.lanes if count is None else lesser(count, first.lanes)
    with f.loop(0, stop, tunable=count is not None) as lane:
        tiles[0][lane] = function(*(tile[lane] for tile in tiles))
    return tiles[0].load(first.lanes)


def library(f: Function, name: str, *operands: Value) -> Value:
    """A function of the C library, worked out in float64."""

    def scalar(*numbers: Value) -> Value:
        wide = [number.astype(FLOAT64) for number in numbers]
        raw = values.call(f.builder, name, llvm_type(FLOAT64), *(x.raw for x in wide))
        return wide[0].holding(raw).astype(numbers[0].dtype)

    return by_lane(f, scalar, operands)


def compiled(node: Node) -> Any:
    """What Numba makes of the user's function behind `node`."""
    assert isinstance(node.op, ops.UserOp)
    try:
        result = _compiled(node.op, working_dtype(node.dtype))
    except (NumbaError, numba.core.errors.UnsupportedBytecodeError) as error:
        message = f"{node.op.name}: Numba cannot compile it for {node.dtype}:\n{error}"
        raise BackendError(message, node.source) from None
    returned = result.signature.return_type
    if not isinstance(returned, numba.types.Integer | numba.types.Float | numba.types.Boolean):
        raise BackendError(f"{node.op.name} must give a number, not {returned}", node.source)
    return result


@cache
def _compiled(op: ops.UserOp, dtype: DType) -> Any:
    arguments = (numba.from_dtype(dtype),) * op.arity
    dispatcher = numba.njit(op.function, error_model="numpy", boundscheck=True)
    dispatcher.compile(arguments)
    return dispatcher.overloads[arguments]


def user_function(
    f: Function, node: Node, operands: Sequence[Value], count: Integer | None
) -> tuple[Value, Value]:
    """The function's result, and whether it raised."""
    result, convention = compiled(node), cpu_target.target_context.call_conv
    returned, arguments = result.signature.return_type, result.signature.args
    name, working = result.fndesc.mangled_name, working_dtype(node.dtype)
    callee = f.builder.module.globals.get(name) or ir.Function(
        f.builder.module, convention.get_function_type(returned, arguments), name
    )
    raised = f.variable(f.constant(False, BOOL))

    def scalar(*numbers: Value) -> Value:
        raws = [number.raw for number in numbers]
        status, raw = convention.call_function(f.builder, callee, returned, arguments, raws)
        raised.value |= Value(f.builder, status.is_error, BOOL)
        return storage.cast(
            Value(f.builder, raw, numba.np.numpy_support.as_dtype(returned)), working
        )

    wide = [operand.astype(working) for operand in operands]
    lanes = max(operand.lanes for operand in operands)
    value = by_lane(f, scalar, wide, lanes if count is None else count)
    return storage.cast(value, node.dtype), raised.value
