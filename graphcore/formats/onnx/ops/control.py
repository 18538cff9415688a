"""Branches and loops. A graph has neither, so a branch is chosen and a loop unrolled on loading."""

from __future__ import annotations

from collections.abc import Sequence

from graphcore.formats.errors import FormatError, UnsupportedError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()


def fixed_length(ctx: Context, x: Tensor, axis: int, nodes_each: int) -> int:
    """Returns the size of an axis to unroll over."""
    if not isinstance(length := x.shape[axis], int) or not length:
        raise UnsupportedError(f"it is unrolled, so axis {axis} of {x.spec} must have a fixed size")
    ctx.importer.check_budget(length * nodes_each)
    return length


def _holds(ctx: Context, condition: Tensor) -> bool:
    [truth] = with_length("the condition", ctx.known("the condition", condition), 1)
    if not isinstance(truth, bool):
        raise UnsupportedError("the condition must be fixed, but depends on a named dim")
    return truth


@RULES.op("If")
def if_(ctx: Context, condition: Tensor) -> Sequence[Tensor]:
    branch = ctx["then_branch" if _holds(ctx, condition) else "else_branch"]
    return with_length("the branch's outputs", branch(), len(ctx.outputs))


@RULES.op("Loop")
def loop(ctx: Context, trips: Tensor | None, going: Tensor | None, *state: Tensor) -> list[Tensor]:
    if trips is None:
        raise UnsupportedError("it is unrolled, so it needs a trip count")
    body, count, rows = ctx["body"], ctx.number("M"), []
    if going is None:
        ctx.importer.check_budget(count * max(body.nodes, 1))
    condition = ctx.graph.constant(True) if going is None else going
    for trip in range(count):
        if going is not None and not _holds(ctx, condition):
            break
        if trip == 1 and body.inputs_of(0) <= {1}:
            # The condition reads neither the trip nor the state, so it will go on holding.
            ctx.importer.check_budget((count - 1) * max(body.nodes, 1))
        results = body(ctx.graph.constant(trip), condition, *state)
        condition, *rest = with_length("the body's outputs", results, len(ctx.outputs) + 1)
        state = tuple(rest[: len(state)])
        rows.append(rest[len(state) :])
    return [*state, *(fn.stack(column) for column in zip(*rows, strict=True))]


@RULES.op("Scan")
def scan(ctx: Context, *inputs: Tensor) -> list[Tensor]:
    body, count = ctx["body"], ctx["num_scan_inputs"]
    if not 0 < count <= len(inputs):
        raise FormatError(f"it cannot scan {count} of {len(inputs)} inputs")
    state, rows = inputs[:-count], []

    def layouts(side: str, count: int) -> list[tuple[int, int]]:
        names = f"scan_{side}_axes", f"scan_{side}_directions"
        axes, backward = (with_length(name, ctx[name] or [0] * count, count) for name in names)
        return [(axis, -1 if back else 1) for axis, back in zip(axes, backward, strict=True)]

    scanned = zip(inputs[-count:], layouts("input", count), strict=True)
    sequences = [fn.moveaxis(x, axis, 0)[::step] for x, (axis, step) in scanned]
    if len({fixed_length(ctx, x, 0, body.nodes + 1) for x in sequences}) > 1:
        raise FormatError("the inputs that it scans differ in length")
    for items in zip(*sequences, strict=True):
        results = with_length("the body's outputs", body(*state, *items), len(ctx.outputs))
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    columns = zip(zip(*rows, strict=True), layouts("output", len(rows[0])), strict=True)
    return [*state, *(fn.stack(column[::step], axis) for column, (axis, step) in columns)]
