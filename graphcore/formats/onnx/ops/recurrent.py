"""Recurrent layers, as scans."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from graphcore import nn
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.importing.operands import conformed
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context, with_length
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor
from graphcore.transforms.control import scan

RULES = Rules()

Activation = Callable[[Tensor], Tensor]
Projection = Callable[[Tensor, Tensor, Tensor], Tensor]
State = list[Tensor]

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1, "beta": 0}),
    "elu": (lambda x, alpha: nn.elu(x, alpha), {"alpha": 1}),
    "hardsigmoid": (
        lambda x, alpha, beta: fn.clip(x * alpha + beta, 0, 1),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "leakyrelu": (lambda x, alpha: nn.leaky_relu(x, alpha), {"alpha": 0.01}),
    "relu": (nn.relu, {}),
    "scaledtanh": (lambda x, alpha, beta: fn.tanh(x * beta) * alpha, {"alpha": 1, "beta": 1}),
    "sigmoid": (nn.sigmoid, {}),
    "softplus": (nn.softplus, {}),
    "softsign": (lambda x: x / (1 + abs(x)), {}),
    "tanh": (fn.tanh, {}),
    "thresholdedrelu": (lambda x, alpha: fn.where(x >= alpha, x, 0), {"alpha": 1}),
}
"""Each with the defaults of the numbers that it takes."""

_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _step(
    ctx: Context,
    activations: list[Activation],
    project: Projection,
    weights: State,
    x: Tensor,
    h: Tensor,
    *cell: Tensor,
) -> State:
    """Computes the next state of one direction, from the projected input `x` and the last state."""
    weight, bias, *peeps = weights

    def gate(which: int, x: Tensor) -> Tensor:
        limit = ctx["clip"]
        return activations[which](x if limit is None else fn.clip(x, -limit, limit))

    hidden = project(h, weight, bias)
    if ctx.op == "RNN":
        return [gate(0, x + hidden)]
    if ctx.op == "GRU":
        (xz, xr, xh), (hz, hr, hh) = fn.split(x, 3, -1), fn.split(hidden, 3, -1)
        update, reset = gate(0, xz + hz), gate(0, xr + hr)
        if ctx["linear_before_reset"]:
            hh *= reset
        else:
            hh = project(reset * h, fn.split(weight, 3)[2], fn.split(bias, 3)[2])
        return [(1 - update) * gate(1, xh + hh) + update * h]
    [c], (i, o, f, candidate) = cell, fn.split(x + hidden, 4, -1)
    i = gate(0, i + peeps[0] * c if peeps else i)
    f = 1 - i if ctx["input_forget"] else gate(0, f + peeps[2] * c if peeps else f)
    c = f * c + i * gate(1, candidate)
    return [gate(0, o + peeps[1] * c if peeps else o) * activations[2](c), c]


def _masked(
    step: Callable[..., State], state: State, row: tuple[Tensor, Tensor | None]
) -> tuple[State, Tensor]:
    """Makes a step, which changes nothing for the sequences that have ended."""
    x, live = row
    new = step(x, *state)
    if live is None:
        return new, new[0]
    return [fn.where(live, *pair) for pair in zip(new, state, strict=True)], fn.where(
        live, new[0], 0
    )


def _activations(ctx: Context, directions: int) -> Iterator[list[Activation]]:
    each = len(_DEFAULTS[ctx.op])
    names = (ctx["activations"] or _DEFAULTS[ctx.op] * directions)[: each * directions]
    numbers = {key: iter(ctx[f"activation_{key}"] or ()) for key in ("alpha", "beta")}

    def activation(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        return partial(function, **{key: next(numbers[key], x) for key, x in defaults.items()})

    for at in range(0, len(with_length("activations", names, each * directions)), each):
        yield list(map(activation, names[at : at + each]))


@RULES.op("RNN", "GRU", "LSTM")
def recurrent(
    ctx: Context,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    *optional: Tensor | None,
    project: Projection = nn.linear,
) -> State:
    bias, lengths, first_h, first_c, peepholes = (*optional, *[None] * 5)[:5]
    direction = ctx.choice("direction", "forward", "reverse", "bidirectional")
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]

    def time_first(x: Tensor) -> Tensor:
        return x.swapaxes(0, 1) if ctx["layout"] else x

    x = time_first(x)
    shape = len(orders), x.shape[1], r.shape[-1]
    firsts = [
        ctx.graph.zeros(shape, x.dtype)
        if first is None
        else conformed(ctx.op, time_first(first), shape)
        for first in [first_h, first_c][: 1 + (ctx.op == "LSTM")]
    ]
    bias = ctx.graph.zeros((len(orders), 2 * r.shape[1]), x.dtype) if bias is None else bias
    live = (
        None if lengths is None else ctx.graph.arange(x.shape[0])[:, None, None] < lengths[:, None]
    )
    sequences, lasts = [], []
    for at, activations in enumerate(_activations(ctx, len(orders))):
        input_bias, own_bias = fn.split(bias[at], 2)
        weights = [r[at], own_bias, *([] if peepholes is None else fn.split(peepholes[at], 3))]
        gates, state = project(x, w[at], input_bias), [first[at] for first in firsts]
        step = partial(_masked, partial(_step, ctx, activations, project, weights))
        state, outputs = scan(step, state, (gates, live), reverse=orders[at] < 0)
        sequences.append(outputs)
        if lengths is not None:  # A sequence of no steps has no last state.
            state = [fn.where(lengths[:, None] > 0, part, 0) for part in state]
        lasts.append(state)
    y = fn.stack(sequences, 1)
    finals = (time_first(fn.stack(parts)) for parts in zip(*lasts, strict=True))
    return [fn.moveaxis(y, 2, 0) if ctx["layout"] else y, *finals]
