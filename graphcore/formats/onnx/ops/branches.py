"""`If`. A condition that is known on loading leaves only one branch to build."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from graphcore.compilers.control.tracing import Trace
from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.operands import conformed
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.ir import Size
from graphcore.ir.dtypes import DType
from graphcore.ir.node import recording
from graphcore.language.tensor import Tensor
from graphcore.transforms.control import branched

RULES = Rules()

_SIDES = "then_branch", "else_branch"

_Results = list[tuple[DType, Tensor]]
"""Each with the dtype that the model has it in."""


def _built(ctx: Context, side: str) -> Sequence[Any]:
    return with_length("the branch's outputs", ctx[side](), len(ctx.outputs))


def _tensors(ctx: Context, side: str) -> _Results:
    given = (
        _built(ctx, side)
        if recording.get() is None
        else ctx.importer.measured.in_body(partial(_built, ctx, side))
    )
    if not all(isinstance(y, Tensor) for y in given):
        raise UnsupportedError("it gives a sequence")
    return [(y.dtype, ctx.importer.upcaster.upcast(y)) for y in given]


@RULES.op("If")
def if_(ctx: Context, condition: Tensor) -> Sequence[Any]:
    [truth] = with_length("the condition", ctx.items("cond"), 1)
    if isinstance(truth, int):
        return _built(ctx, _SIDES[not truth])
    traces, sides, faults, sized = [Trace(), Trace()], dict[str, _Results](), {}, []
    for side, trace in zip(_SIDES, traces, strict=True):
        try:
            with trace, ctx.importer.upcaster.in_body():
                sides[side] = _tensors(ctx, side)
        except FormatError as error:
            faults[side] = error.message
            sized += [side] * isinstance(error, NotConstantError)
    if sized and recording.get() is not None:
        raise NotConstantError(faults[sized[0]])
    # No size can come from data inside a branch, so such a one runs whatever the condition. That
    # may fail where it is not taken, so the first graph is left to the calls that take the other.
    for side in sized if ctx.importer.is_variant or len(faults) == 2 else ():
        with suppress(FormatError):
            sides[side], traces[_SIDES.index(side)] = _tensors(ctx, side), Trace()
            del faults[side]
    if len(faults) == 2:
        raise UnsupportedError(faults[_SIDES[0]])
    kinds = [[(dtype, y.ndim) for dtype, y in sides.get(side, ())] for side in _SIDES]
    if differ := not faults and kinds[0] != kinds[1]:
        faults[_SIDES[1]] = "its results have other ranks or dtypes"
    if faults:
        # A dim is checked before the other branch runs, which may fail where it is not taken.
        is_dim = (sized or differ) and recording.get() is None
        return _only_one(ctx, ctx.bound(truth) if is_dim else truth, *faults.popitem())

    outputs: list[list[Any]] = [[], []]
    for (_, a), (_, b) in zip(*(sides[side] for side in _SIDES), strict=True):
        pairs = zip(a.shape, b.shape, strict=True)
        shape = [m if m == n else _either(ctx.bound(truth), m, n) for m, n in pairs]
        for trace, own, y in zip(traces, outputs, (a, b), strict=True):
            with trace:
                own.append(conformed(ctx.op, y, shape).node)
    results = map(
        ctx.graph.core.wrap, branched(ctx.graph, condition.reshape(()).node, traces, outputs)
    )
    pairs = zip(results, kinds[0], strict=True)
    return [ctx.importer.upcaster.declared(y, dtype) for y, (dtype, _) in pairs]


def _either(truth: Size, if_true: Size, if_false: Size) -> Size:
    return truth * if_true + (1 - truth) * if_false


def _only_one(ctx: Context, truth: Size | Tensor, lost: str, reason: str) -> list[Tensor]:
    """Builds the branch that is not `lost`, in calls that fail if they would take that one."""
    complaint = f"this call takes the {lost}, which needs dims= or constants= to load: {reason}"
    holds, results = (
        1 - truth if lost == _SIDES[0] else truth,
        _built(ctx, _SIDES[lost == _SIDES[0]]),
    )
    if not all(isinstance(y, Tensor) for y in results):
        raise UnsupportedError("it gives a sequence, so its condition must be known on loading")
    return [ctx.assuming(y, holds, complaint) for y in results]
