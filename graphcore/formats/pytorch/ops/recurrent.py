"""Recurrent layers, as scans. `recurrence.py` puts these two ops in place of PyTorch's."""

from __future__ import annotations

from functools import partial

from graphcore import nn
from graphcore.formats.importing.rules import Rules
from graphcore.formats.pytorch.context import Context
from graphcore.formats.pytorch.recurrence import state_count
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.nn.cells import CELLS, State
from graphcore.transforms.control import scan

RULES = Rules()


def _advanced(kind: str, from_x: Tensor, from_h: Tensor, *rest: Tensor) -> State:
    """Returns the next state, given the state and any weight that projects its first part."""
    count = state_count(kind)
    new, _ = CELLS[kind](from_x, from_h, rest[:count])
    return (nn.linear(new[0], *rest[count:]), *new[1:]) if rest[count:] else new


@RULES.op("graphcore.recurrence")
def recurrence(ctx: Context, operands: list[Tensor], kind: str, reverse: bool) -> list[Tensor]:
    """Returns each step's output, the last state, and what each step's gradient needs."""
    (rows, weight, bias, *rest), count = operands, state_count(kind)
    columns = weight.T  # Outside the loop, so that it is laid out once.

    def step(state: State, from_x: Tensor) -> tuple[State, State]:
        from_h = state[0] @ columns + bias
        new = _advanced(kind, from_x, from_h, *state, *rest[count:])
        return new, (new[0], from_h if kind == "gru" else from_x + from_h, *state)

    last, (outputs, *saved) = scan(step, tuple(rest[:count]), rows, reverse=reverse)
    return [outputs, *last, *saved]


@RULES.op("graphcore.recurrence_backward")
def recurrence_backward(
    ctx: Context,
    gradients: list[Tensor],
    operands: list[Tensor],
    saved: list[Tensor],
    kind: str,
    reverse: bool,
) -> list[Tensor]:
    """Runs back through the steps. The weight's gradient is one product, after the loop."""
    (rows, weight, _, *rest), count = operands, state_count(kind)

    def step(carry: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], State]:
        (g, from_x, *given), later, sums = row, carry[:count], carry[count:]
        from_x = from_x if kind == "gru" else fn.zeros_like(from_x)  # What was saved is the sum.
        by_x, by_h, first, *others = ctx.pulled_back(
            partial(_advanced, kind), [from_x, *given, *rest[count:]], [later[0] + g, *later[1:]]
        )
        sums = list(map(fn.add, sums, others[count - 1 :]))
        return [first + by_h @ weight, *others[: count - 1], *sums], (by_x, by_h)

    start = [*gradients[1:], *map(fn.zeros_like, rest[count:])]
    ends, (by_x, by_h) = scan(step, start, [gradients[0], rows, *saved], reverse=not reverse)
    by_h = by_h if kind == "gru" else by_x
    return [by_x, fn.einsum("tbg,tbh->gh", by_h, saved[1]), by_h.sum((0, 1)), *ends]
