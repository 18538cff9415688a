"""`Loop` and `Scan`, as native loops.

Their steps all have the same shapes. So a `Loop` whose steps differ, or read a sequence that they
carry, is built step by step. If its trip count depends on the call, that is left to a variant.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from graphcore.compilers.control.tracing import Trace, argument
from graphcore.errors import GraphError, ShapeError
from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.formats.onnx.errors import NotConstantError
from graphcore.formats.onnx.ops.sequences import Appended, Stacks, stacks_of
from graphcore.ir import Size, TensorSpec, dims
from graphcore.ir.dtypes import INT64, DType
from graphcore.ir.node import recording
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.transforms import control

RULES = Rules()

Build = Callable[..., Sequence[Any]]

MAX_KEPT_STEPS = 2**20
"""A trip count above this only says that there is no limit, and gives a loop no gradient."""


class _Body:
    """A subgraph that takes and gives float32 for 16-bit floats, so that no step rounds."""

    def __init__(self, ctx: Context, build: Build, inputs: Sequence[DType], outputs: int) -> None:
        self._ctx, self._build, self._inputs, self._count = ctx, build, inputs, outputs
        self._outputs: list[DType] = []

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        upcaster = self._ctx.importer.upcaster
        with upcaster.in_body():
            build = partial(self._build, *map(upcaster.declared, inputs, self._inputs))
            results = self._ctx.importer.measured.in_body(build)
            if not all(isinstance(y, Tensor) for y in results):
                raise UnsupportedError("its body gives a sequence")
            self._outputs = [
                y.dtype for y in with_length("the body's outputs", results, self._count)
            ]
            return list(map(upcaster.upcast, results))

    def declared(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Returns a loop's results, which are like the body's last ones, in the model's dtypes."""
        return list(
            map(self._ctx.importer.upcaster.declared, results, self._outputs[-len(results) :])
        )


@RULES.op("Scan")
def scan(ctx: Context, *inputs: Any) -> list[Tensor]:
    """Scans. In opset 8 all that it takes and gives has an axis for the batch."""
    if is_batched := ctx.version < 9:
        if inputs[0] is not None:
            raise UnsupportedError("sequence_lens is not supported")
        inputs = inputs[1:]
    if not 0 < (count := ctx["num_scan_inputs"]) <= len(inputs):
        raise FormatError(f"it cannot scan {count} of {len(inputs)} inputs")
    body = _Body(ctx, ctx["body"], [x.dtype for x in inputs], len(ctx.outputs))
    wide = list(map(ctx.importer.upcaster.upcast, inputs))
    if not is_batched:
        return body.declared(_scanned(ctx, body, count, wide))
    _, results = control.scan(lambda _, one: ([], _scanned(ctx, body, count, one)), [], wide)
    return body.declared(results)


def _scanned(ctx: Context, body: _Body, count: int, inputs: list[Tensor]) -> list[Tensor]:
    kept = len(inputs) - count

    def layouts(side: str, count: int) -> list[tuple[int, int]]:
        names = f"scan_{side}_axes", f"scan_{side}_directions"
        if ctx.version < 9 and side == "input":
            names = names[0], "directions"
        axes, backward = (with_length(name, ctx[name] or [0] * count, count) for name in names)
        return [(axis, -1 if back else 1) for axis, back in zip(axes, backward, strict=True)]

    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*state, *rows)
        return results[:kept], results[kept:]

    scanned = zip(inputs[kept:], layouts("input", count), strict=True)
    rows = [fn.moveaxis(x, axis, 0)[::by] for x, (axis, by) in scanned]
    last, stacks = control.scan(step, inputs[:kept], rows)
    columns = zip(stacks, layouts("output", len(stacks)), strict=True)
    return [*last, *(fn.moveaxis(y[::by], 0, axis) for y, (axis, by) in columns)]


@RULES.op("Loop")
def loop(
    ctx: Context, trips: Tensor | None = None, going: Tensor | None = None, *state: Any
) -> list[Any]:
    if trips is None and going is None:
        raise FormatError("with no trip count and no condition, it never ends")
    count = None if trips is None else ctx.items("M")[0]
    deciding, assumed = ctx.importer.deciding, len(ctx.importer.deciding)
    try:
        results = _appending(ctx, count, going, state)
    except (UnsupportedError, ShapeError) as error:
        if count is None:
            kind = type(error) if isinstance(error, UnsupportedError) else UnsupportedError
            raise kind(error.message) from None
        if isinstance(count, int):
            return _step_by_step(ctx, count, going, state, error.message)
        return _one_step(ctx, count, going, state, error.message)
    if len(deciding) > assumed:  # Its steps are assumed to be alike, and one by one need not be.
        deciding += (x.node for x in (trips, going) if x is not None)
        if ctx.importer.is_variant and isinstance(count, int):
            with suppress(GraphError):
                ctx.importer.check_budget(count * ctx["body"].nodes)
                return _step_by_step(ctx, count, going, state, "its steps differ")
    return results


def _appending(
    ctx: Context, trips: Size | Tensor | None, going: Tensor | None, state: Sequence[Any]
) -> list[Any]:
    """Builds a native loop, which stacks what each step appends to a sequence of its state."""
    carried = [at for at, x in enumerate(state) if isinstance(x, Tensor)]
    grown = [at for at in range(len(state)) if at not in carried]
    order = [*carried, *grown, *range(len(state), len(ctx.outputs))]

    def build(trip: Tensor, holds: Tensor, *tensors: Tensor) -> list[Any]:
        given = dict(zip(carried, tensors, strict=True))
        results = ctx["body"](trip, holds, *(given.get(a, Appended(a)) for a in range(len(state))))
        holds, *rest = with_length("the body's outputs", results, len(order) + 1)
        for at in grown:
            if not (isinstance(items := rest[at], Appended) and items.slot == at and items):
                raise UnsupportedError("it does not just append to a sequence that it carries")
            rest[at] = fn.stack(list(items))
        return [holds, *(rest[at] for at in order)]

    results = _native(ctx, build, trips, going, [state[at] for at in carried])
    found: dict[int, Any] = dict(zip(order, results, strict=True))
    for at in grown:
        steps, each, *shape = found[at].shape
        found[at] = Stacks([*stacks_of(state[at]), found[at].reshape(steps * each, *shape)])
    return [found[at] for at in sorted(found)]


def _native(
    ctx: Context,
    build: Build,
    trips: Size | Tensor | None,
    going: Tensor | None,
    state: Sequence[Tensor],
) -> list[Tensor]:
    true, zero = ctx.graph.constant(True), ctx.scalar(0)
    body = _Body(ctx, build, [INT64, true.dtype, *(x.dtype for x in state)], len(ctx.outputs) + 1)
    firsts = list(map(ctx.importer.upcaster.upcast, state))

    def goes_on(carry: list[Tensor]) -> Tensor:
        return carry[1] if trips is None else carry[1] & (carry[0] < trips)

    def advanced(carry: list[Tensor]) -> list[Tensor]:
        holds, *results = body(carry[0], true, *carry[2:])
        return [carry[0] + 1, true if going is None else holds.reshape(()), *results[: len(state)]]

    def step(carry: list[Tensor], trip: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        _, *results = body(trip, true, *carry)
        return results[: len(state)], results[len(state) :]

    start = [zero, true if going is None else going.reshape(()), *firsts]
    has_stacks, draws = len(ctx.outputs) > len(state), len(ctx.graph.core.random.counters())
    is_counted = trips is not None and (going is None or _always_holds(ctx, body, firsts))
    if trips is not None and is_counted and (has_stacks or ctx.is_known("M")):
        length = ctx.bound(fn.where(start[1], fn.maximum(ctx.scalar(trips), 0), 0))
    else:
        limit = max(trips, 0) if isinstance(trips, int) and trips <= MAX_KEPT_STEPS else None
        made, _, *last = control.while_loop(goes_on, advanced, start, max_steps=limit)
        if not has_stacks:
            return body.declared(last)
        if len(ctx.graph.core.random.counters()) > draws:
            raise UnsupportedError("it stacks random draws until a condition fails")
        length = ctx.bound(made)  # So the loop runs twice: first only to count its steps.
    last, stacks = control.scan(step, firsts, ctx.graph.arange(length))
    return body.declared([*last, *stacks])


def _always_holds(ctx: Context, body: _Body, state: Sequence[Tensor]) -> bool:
    """Whether the body gives a condition that is true whatever the step and the state."""
    with Trace():
        trip, *carried = (
            ctx.graph.core.wrap(argument(spec=spec))
            for spec in (TensorSpec((), INT64), *(x.spec for x in state))
        )
        holds = ctx.importer.constants.value(body(trip, ctx.graph.constant(True), *carried)[0].node)
    return holds is not None and holds.dtype != object and bool(holds.all())


def _one_step(
    ctx: Context, count: Size | Tensor, going: Tensor | None, state: Sequence[Any], why: str
) -> list[Any]:
    """Builds a loop whose steps differ for the calls that make one, and refuses the others."""
    complaint = f"{why}; fix its trip count with dims= or constants="
    if recording.get() is not None:
        raise NotConstantError(complaint)
    true = ctx.graph.constant(True)
    try:
        condition, *results = _step(ctx, 0, true, state)
    except FormatError:
        raise UnsupportedError(complaint) from None
    if going is not None and _known_truth(ctx, condition) is None:
        raise NotConstantError(f"{why}; then its condition must be known on loading")
    is_one = (ctx.scalar(count) == 1) & (true if going is None else going.reshape(()))
    assuming = partial(ctx.assuming, holds=ctx.bound(is_one.astype(INT64)), complaint=complaint)
    ctx.importer.measured.add(assuming(true))
    ctx.importer.guesses.append(f"a Loop is taken to make one step: {complaint}")
    results[len(state) :] = (y[None] for y in results[len(state) :])
    return [assuming(y) if isinstance(y, Tensor) else type(y)(map(assuming, y)) for y in results]


def _step_by_step(
    ctx: Context, count: int, going: Tensor | None, state: Sequence[Any], why: str
) -> list[Any]:
    if going is None:
        ctx.importer.check_budget(count * max(ctx["body"].nodes, 1))
    condition, rows = ctx.graph.constant(True) if going is None else going, []
    for trip in range(count):
        if going is not None:
            if (holds := _known_truth(ctx, condition)) is None:
                if not trip:  # It is the call that says whether the loop starts.
                    return _one_step(ctx, count, going, state, why)
                raise NotConstantError(f"{why}; then its condition must be known on loading")
            if not holds:
                break
        condition, *rest = _step(ctx, trip, condition, state)
        state = rest[: len(state)]
        rows.append(rest[len(state) :])
    if not rows and len(ctx.outputs) > len(state):
        return [*state, *_empty_stacks(ctx, state)]
    return [*state, *(fn.stack(column) for column in zip(*rows, strict=True))]


def _step(ctx: Context, trip: int, condition: Tensor, state: Sequence[Any]) -> Sequence[Any]:
    results = ctx["body"](ctx.scalar(trip), condition, *state)
    return with_length("the body's outputs", results, len(ctx.outputs) + 1)


def _known_truth(ctx: Context, condition: Tensor) -> bool | None:
    holds = ctx.importer.known(condition)
    return None if holds is None or holds.dtype == object else bool(holds.all())


def _empty_stacks(ctx: Context, state: Sequence[Any]) -> list[Tensor]:
    """Returns stacks of no rows, each like the first step's. A size from its data is 0."""
    with ctx.importer.measured.apart():
        rows = _step(ctx, 0, ctx.graph.constant(True), state)[1 + len(state) :]
    found = ctx.graph.core.tensors.binders
    shapes = ([n if dims.symbols([n]).isdisjoint(found) else 0 for n in y.shape] for y in rows)
    return [ctx.graph.zeros((0, *shape), y.dtype) for shape, y in zip(shapes, rows, strict=True)]
