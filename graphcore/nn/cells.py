"""One step of each kind of recurrent layer, with PyTorch's order of gates.

A cell takes the projections of the input and of the previous output, and the previous state.
"""

from __future__ import annotations

from collections.abc import Callable

from graphcore.language import functions as f
from graphcore.language.tensor import Tensor
from graphcore.nn.activations import relu, sigmoid

State = tuple[Tensor, ...]
"""What one direction of one layer carries from step to step. Its output comes first."""

Outcome = tuple[State, Tensor]
"""The next state, and what a gradient needs so that it does not repeat the step's product."""


def _tanh(from_x: Tensor, from_h: Tensor, state: State) -> Outcome:
    output = f.tanh(from_x + from_h)
    return (output,), output


def _relu(from_x: Tensor, from_h: Tensor, state: State) -> Outcome:
    output = relu(from_x + from_h)
    return (output,), output


def _gru(from_x: Tensor, from_h: Tensor, state: State) -> Outcome:
    (reset, update, new), old = f.split(from_x, 3, -1), f.split(from_h, 3, -1)
    candidate = f.tanh(new + sigmoid(reset + old[0]) * old[2])
    return (candidate + sigmoid(update + old[1]) * (state[0] - candidate),), from_h


def _lstm(from_x: Tensor, from_h: Tensor, state: State) -> Outcome:
    gates = from_x + from_h
    input_gate, forget_gate, candidate, output_gate = f.split(gates, 4, -1)
    c = sigmoid(forget_gate) * state[1] + sigmoid(input_gate) * f.tanh(candidate)
    return (sigmoid(output_gate) * f.tanh(c), c), gates


CELLS: dict[str, Callable[[Tensor, Tensor, State], Outcome]] = {
    "tanh": _tanh,
    "relu": _relu,
    "gru": _gru,
    "lstm": _lstm,
}
