"""Calls scalar functions from vector code, lane by lane: the C library's, and users' own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from graphcore.backends.numba.llvm import storage, values
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer, Value, alike, lesser
from graphcore.errors import BackendError, GraphError, UsageError
from graphcore.ir import Node, ops
from graphcore.ir.dtypes import BOOL, FLOAT64, Array, DType
from graphcore.ir.ieee_math import interpreted
from graphcore.ir.ops.user import working_dtype
from graphcore.runtime.locks import importing

if TYPE_CHECKING:
    from graphcore.backends.numba.llvm.numba_api import ScalarFunction

_results: WeakKeyDictionary[ops.UserOp, dict[DType, ScalarFunction]] = WeakKeyDictionary()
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
        return values.pure_call(name, FLOAT64, 1, *wide).astype(numbers[0].dtype)

    return by_lane(f, scalar, operands)


def compiled(node: Node) -> ScalarFunction:
    """Compiles the user's function behind `node` with Numba."""
    op, dtype = node.op, working_dtype(node.dtype)
    assert isinstance(op, ops.UserOp)
    if dtype not in (results := _results.setdefault(op, {})):
        with importing:
            from graphcore.backends.numba.llvm.numba_api import ScalarFunction
        try:
            results.setdefault(dtype, ScalarFunction(op.name, op.function, dtype, op.arity))
        except BackendError as error:
            raise BackendError(error.message, node.source) from error.__cause__
    return results[dtype]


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
    function, working = compiled(node), working_dtype(node.dtype)
    wide = alike(*(operand.astype(working) for operand in operands))
    count = wide[0].lanes if count is None else count
    answer, raised = f.variable(wide[0]), f.variable(f.constant(False, BOOL))

    def call(*numbers: Value) -> tuple[Value, Value]:
        builder, dtype = f.builder, function.result_dtype
        kind = values.llvm_type(dtype)
        symbol, pair = builder.module.scalar(function), f"{{{kind}, i1}}"
        outcome = builder.here(pair, builder.call_of(symbol, pair, [x.raw for x in numbers]))
        value = Value(builder, builder.here(kind, f"extractvalue {outcome}, 0"), dtype)
        failed = Value(builder, builder.here("i1", f"extractvalue {outcome}, 1"), BOOL)
        return storage.cast(value, working), failed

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
            for function in interpreted(op.function), compiled(node).dispatcher:
                op.call(operands, function)
    except GraphError as error:
        explained = type(error)(error.message, node.source)
        explained.__cause__ = error.__cause__
        return explained
    return UsageError(f"{op.name} raised once, but not again; it has to be pure", node.source)
