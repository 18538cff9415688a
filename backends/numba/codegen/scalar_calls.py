"""Calls scalar functions from vector code, lane by lane: the C library's, and users' own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np
from llvmlite import ir as llvm_ir
from numba.core.errors import NumbaError
from numba.core.registry import cpu_target

from graphcore.backends.numba.llvm import storage, values
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.values import Integer, Pointer, Value, alike, lesser, pointer_at
from graphcore.errors import BackendError, GraphError, UsageError
from graphcore.ir import Node, ops
from graphcore.ir.dtypes import BOOL, FLOAT64, Array, DType
from graphcore.ir.ieee_math import with_ieee_math
from graphcore.ir.ops.user import working_dtype

_dispatchers: WeakKeyDictionary[ops.UserOp, dict[DType, Any]] = WeakKeyDictionary()
"""What Numba has made of each op, for as long as that is in use."""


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
    """Calls a function of the C library, in float64."""

    def scalar(*numbers: Value) -> Value:
        wide = [number.astype(FLOAT64) for number in numbers]
        raw = values.call(f.builder, name, wide[0].raw.type, *(x.raw for x in wide))
        return wide[0].holding(raw).astype(numbers[0].dtype)

    return by_lane(f, scalar, operands)


def compiled(node: Node) -> Any:
    """Compiles the user's function behind `node` with Numba."""
    assert isinstance(node.op, ops.UserOp)
    op, dtype = node.op, working_dtype(node.dtype)
    if dtype not in (dispatchers := _dispatchers.setdefault(op, {})):
        try:
            dispatcher = numba.njit(op.function, error_model="numpy", boundscheck=True)
            dispatcher.compile((numba.from_dtype(dtype),) * op.arity)
        except (NumbaError, numba.core.errors.UnsupportedBytecodeError) as error:
            message = f"{op.name}: Numba cannot compile it for {node.dtype}:\n{error}"
            raise BackendError(message, node.source) from None
        dispatchers.setdefault(dtype, dispatcher)
    [result] = dispatchers[dtype].overloads.values()
    returned = result.signature.return_type
    if not isinstance(returned, numba.types.Integer | numba.types.Float | numba.types.Boolean):
        raise BackendError(f"{node.op.name} must give a number, not {returned}", node.source)
    return result


def status_words(failures: Sequence[Node]) -> int:
    """Counts a status's words: which failure, one for each, and a user's function's operands."""
    arities = (node.op.arity for node in failures if isinstance(node.op, ops.UserOp))
    return 1 + len(failures) + max(arities, default=0)


def user_function(
    f: Function,
    node: Node,
    operands: Sequence[Value],
    count: Integer | None,
    status: Pointer,
    failures: Sequence[Node],
) -> Value:
    """Calls a user's function. If it is the first to fail, `status` gets its operands."""
    result, convention = compiled(node), cpu_target.target_context.call_conv
    returned, arguments = result.signature.return_type, result.signature.args
    name, working = result.fndesc.mangled_name, working_dtype(node.dtype)
    callee = f.builder.module.globals.get(name) or llvm_ir.Function(
        f.builder.module, convention.get_function_type(returned, arguments), name
    )
    wide = alike(*(operand.astype(working) for operand in operands))
    count = wide[0].lanes if count is None else count
    answer, raised = f.variable(wide[0]), f.variable(f.constant(False, BOOL))

    def call(*numbers: Value) -> tuple[Value, Value]:
        raws = [number.raw for number in numbers]
        outcome, raw = convention.call_function(f.builder, callee, returned, arguments, raws)
        value = Value(f.builder, raw, numba.np.numpy_support.as_dtype(returned))
        return storage.cast(value, working), Value(f.builder, outcome.is_error, BOOL)

    def compute(*numbers: Value) -> Value:
        value, failed = call(*numbers)
        raised.value |= failed
        return value

    def report(*numbers: Value) -> Value:
        none, own = f.constant(0), f.constant(failures.index(node) + 1)
        with (
            f.when(status[0].equals(none)),
            f.when(call(*numbers)[1]),
            f.when(status.compare_and_swap(none, own)),
        ):
            for at, number in enumerate(numbers, 1 + len(failures)):
                pointer_at((status + at).address, working)[0] = number
        return numbers[0]

    # Numba allocates for each exception whose message is computed, so a failed call raises no more.
    with f.when(status[0].equals(0), likely=True):
        answer.value = by_lane(f, compute, wide, count)
        with f.when(raised.value, likely=False):  # A loop of its own, so the first can vectorise.
            by_lane(f, report, wide, count)
    return storage.cast(answer.value, node.dtype)


def error_of(node: Node, words: Array) -> GraphError:
    """Calls the function again on the operands in `words`, at which it raised in a kernel."""
    op = node.op
    assert isinstance(op, ops.UserOp)
    operands = [word.view(working_dtype(node.dtype))[0] for word in words[: op.arity, np.newaxis]]
    try:
        with np.errstate(all="ignore"):
            # Python writes the better message, but may not raise at all.
            for function in with_ieee_math(op.function), compiled(node).entry_point:
                op.call(operands, function)
    except GraphError as error:
        explained = type(error)(error.message, node.source)
        explained.__cause__ = error.__cause__
        return explained
    return UsageError(f"{op.name} raised once, but not again; it has to be pure", node.source)
