"""Recurrent layers, as scans. `recurrence.py` puts these two ops in place of PyTorch's."""

from __future__ import annotations

from graphcore import nn
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.language.tensor import Tensor
from graphcore.nn.cells import CELLS, State
from graphcore.transforms.control import scan

RULES = Rules()


@RULES.op("graphcore.recurrence")
def recurrence(ctx: Context, operands: list[Tensor], kind: str, reverse: bool) -> list[Tensor]:
    """Returns each step's output, and the last state."""
    rows, weight, bias, *rest = operands
    first, projection = rest[: 1 + (kind == "lstm")], rest[2:]

    def step(state: State, from_x: Tensor) -> tuple[State, tuple[Tensor, Tensor]]:
        new, kept = CELLS[kind](from_x, nn.linear(state[0], weight, bias), state)
        new = (nn.linear(new[0], *projection), *new[1:]) if projection else new
        return new, (new[0], kept)

    last, (outputs, _) = scan(step, tuple(first), rows, reverse=reverse)
    return [outputs, *last]


@RULES.op("graphcore.recurrence_backward")
def recurrence_backward(
    ctx: Context, gradients: list[Tensor], operands: list[Tensor], kind: str, reverse: bool
) -> list[Tensor]:
    return ctx.pulled_back(lambda *xs: recurrence(ctx, [*xs], kind, reverse), operands, gradients)
