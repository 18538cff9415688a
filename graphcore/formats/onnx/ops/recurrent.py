"""Recurrent layers, unrolled over a fixed length."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from graphcore import nn
from graphcore.formats.onnx.call import Call, Rules, counted
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.control import fixed_length
from graphcore.formats.onnx.ops.operands import conformed
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules()

NODES_FOR_A_STEP = 30
"""Roughly. It only has to stop a sequence that is absurdly long."""

Activation = Callable[[Tensor], Tensor]
State = list[Tensor]

_ACTIVATIONS: dict[str, Activation] = {"relu": nn.relu, "sigmoid": nn.sigmoid, "tanh": fn.tanh}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the input's share of the gates, and the state."""

    call: Call
    weight: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: list[Activation]

    def gate(self, which: int, x: Tensor) -> Tensor:
        limit = self.call["clip"]
        return self.activations[which](x if limit is None else fn.clip(x, -limit, limit))

    def rnn(self, x: Tensor, h: Tensor) -> State:
        return [self.gate(0, x + nn.linear(h, self.weight, self.bias))]

    def gru(self, x: Tensor, h: Tensor) -> State:
        xz, xr, xh = fn.split(x, 3, -1)
        hz, hr, hh = fn.split(nn.linear(h, self.weight, self.bias), 3, -1)
        update, reset = self.gate(0, xz + hz), self.gate(0, xr + hr)
        if self.call["linear_before_reset"]:
            hh *= reset
        else:
            hh = nn.linear(reset * h, fn.split(self.weight, 3)[2], fn.split(self.bias, 3)[2])
        return [(1 - update) * self.gate(1, xh + hh) + update * h]

    def lstm(self, x: Tensor, h: Tensor, c: Tensor) -> State:
        i, o, f, candidate = fn.split(x + nn.linear(h, self.weight, self.bias), 4, -1)
        peeps = [] if self.peepholes is None else fn.split(self.peepholes, 3)
        i = self.gate(0, i + peeps[0] * c if peeps else i)
        f = 1 - i if self.call["input_forget"] else self.gate(0, f + peeps[2] * c if peeps else f)
        c = f * c + i * self.gate(1, candidate)
        return [self.gate(0, o + peeps[1] * c if peeps else o) * self.activations[2](c), c]


def _activations(call: Call, directions: int) -> Iterator[list[Activation]]:
    each = len(_DEFAULTS[call.op])
    names = (call["activations"] or _DEFAULTS[call.op] * directions)[: each * directions]
    for name in counted("activations", names, each * directions):
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
    for at in range(0, len(names), each):
        yield [_ACTIVATIONS[name.lower()] for name in names[at : at + each]]


@RULES.op("RNN", "GRU", "LSTM")
def recurrent(call: Call, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> State:
    bias, lengths, first_h, first_c, peepholes = (*optional, *[None] * 5)[:5]
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]

    def time_first(x: Tensor) -> Tensor:
        return x.swapaxes(0, 1) if call["layout"] else x

    steps = fixed_length(call, x, 1 if call["layout"] else 0, NODES_FOR_A_STEP)
    call.builder.spend(steps * len(orders) * NODES_FOR_A_STEP)
    x = time_first(x)
    shape = len(orders), x.shape[1], r.shape[-1]
    firsts = [
        call.graph.zeros(shape, x.dtype)
        if first is None
        else conformed(call.op, time_first(first), shape)
        for first in [first_h, first_c][: 1 + (call.op == "LSTM")]
    ]
    bias = call.graph.zeros((len(orders), 2 * r.shape[1]), x.dtype) if bias is None else bias
    sequences, lasts = [], []
    for at, activations in enumerate(_activations(call, len(orders))):
        input_bias, own_bias = fn.split(bias[at], 2)
        cell = _Cell(
            call, r[at], own_bias, None if peepholes is None else peepholes[at], activations
        )
        step: Callable[..., State] = getattr(cell, call.op.lower())
        gates, state = nn.linear(x, w[at], input_bias), [first[at] for first in firsts]
        outputs = []
        for time in range(steps)[:: orders[at]]:
            new = step(gates[time], *state)
            if lengths is None:
                state = new
                outputs.append(new[0])
            else:
                live = time < lengths[:, None]
                state = [fn.where(live, *pair) for pair in zip(new, state, strict=True)]
                outputs.append(fn.where(live, new[0], 0))
        sequences.append(fn.stack(outputs[:: orders[at]]))
        lasts.append(state)
    y = fn.stack(sequences, 1)
    finals = (time_first(fn.stack(parts)) for parts in zip(*lasts, strict=True))
    return [fn.moveaxis(y, 2, 0) if call["layout"] else y, *finals]
