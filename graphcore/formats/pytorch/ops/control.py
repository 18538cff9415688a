"""Branches, loops and assertions."""

from __future__ import annotations

from functools import partial
from typing import Any

from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.ir.dtypes import BOOL
from graphcore.language.tensor import Tensor
from graphcore.transforms import control

RULES = Rules()


def _truth(ctx: Context, value: Any) -> Tensor:
    return ctx.full(getattr(value, "shape", ()), value, BOOL).reshape(())


def _tensors_only(ctx: Context) -> None:
    if not all(hasattr(y, "shape") for y in ctx.node.meta["val"]):
        raise UnsupportedError("it gives something other than tensors")


@RULES.op("higher_order.cond")
def cond(ctx: Context, predicate: Any, if_true: Any, if_false: Any, operands: list[Any]) -> Any:
    _tensors_only(ctx)
    sides = (partial(ctx.importer.call, side, *operands) for side in (if_true, if_false))
    return control.cond(_truth(ctx, predicate), *sides)


@RULES.op("higher_order.while_loop")
def while_loop(ctx: Context, test: Any, body: Any, init: list[Tensor], captured: list[Any]) -> Any:
    _tensors_only(ctx)

    def goes_on(carry: list[Tensor]) -> Tensor:
        return _truth(ctx, *ctx.importer.call(test, *carry, *captured))

    return control.while_loop(goes_on, lambda x: ctx.importer.call(body, *x, *captured), init)


@RULES.op("higher_order.scan")
def scan(ctx: Context, body: Any, init: list[Tensor], xs: list[Tensor], captured: list[Any]) -> Any:
    _tensors_only(ctx)

    def step(carry: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = ctx.importer.call(body, *carry, *rows, *captured)
        return results[: len(init)], results[len(init) :]

    last, stacked = control.scan(step, init, xs)
    return [*last, *stacked]


@RULES.op("_assert_async", "_assert_scalar")
def assert_(ctx: Context, holds: Any, message: str = "an assertion has failed") -> None:
    ctx.importer.checks.append(ctx.checked(holds := _truth(ctx, holds), holds, message))
