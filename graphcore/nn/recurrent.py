"""Recurrent layers, unrolled over a fixed length, with PyTorch's weights and order of gates."""

from __future__ import annotations

from typing import Any, ClassVar

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Shape, ops
from graphcore.ir.spec import format_shape
from graphcore.language import functions as f
from graphcore.language.functions.arguments import choice, flag, integer, number
from graphcore.language.functions.operands import Operand, common_size, may_match, promoted, unwrap
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn.activations import relu, sigmoid
from graphcore.nn.construction import Layer
from graphcore.nn.dropout import dropped
from graphcore.nn.initial import Sizes, by_fan_in
from graphcore.nn.linear import linear

__all__ = ["GRU", "LSTM", "RNN"]

State = tuple[Tensor, ...]
"""What one direction of one layer carries from step to step. Its output comes first."""

_OP = "rnn"


class _Recurrent(Layer):
    """Its variables are `weight_ih_l0`, `bias_hh_l1_reverse` and so on, uniform in ±1/√hidden."""

    _gates: ClassVar[int]
    proj_size = 0

    def __init__(
        self,
        g: Graph,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: Any = "float32",
    ) -> None:
        self.input_size = integer(_OP, "input_size", input_size, 1)
        self.hidden_size = integer(_OP, "hidden_size", hidden_size, 1)
        self.num_layers = integer(_OP, "num_layers", num_layers, 1)
        self.bias, self.batch_first = flag(_OP, "bias", bias), flag(_OP, "batch_first", batch_first)
        self.dropout = number(_OP, "dropout", dropout, 0, 1)
        self.bidirectional = flag(_OP, "bidirectional", bidirectional)

        rows, width = self._gates * hidden_size, self._state_sizes()[0]
        for layer in range(num_layers):
            features = width * len(self._cells(layer)) if layer else input_size
            shapes: dict[str, Sizes] = {"weight_ih": (rows, features), "weight_hh": (rows, width)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            shapes |= {"weight_hr": (width, hidden_size)} if self.proj_size else {}
            for cell in self._cells(layer):
                for name, shape in shapes.items():
                    variable = by_fan_in(g, f"rnn.{name}", shape, hidden_size, dtype)
                    setattr(self, name + cell, variable)

    def _cells(self, layer: int) -> list[str]:
        """Lists the suffix of the weights' names for each direction of a layer."""
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _state_sizes(self) -> tuple[int, ...]:
        return (self.hidden_size,)

    def _step(self, cell: str, from_x: Tensor, from_h: Tensor, state: State) -> State:
        """Returns the next state, from the projections of the input and of the previous output."""
        raise NotImplementedError

    def _projection(self, x: Tensor, which: str) -> Tensor:
        bias = getattr(self, f"bias_{which}") if self.bias else None
        return linear(x, getattr(self, f"weight_{which}"), bias)

    def _run(self, x: Tensor, given: tuple[Operand, ...] | None) -> tuple[Tensor, State]:
        time = int(self.batch_first and unwrap(type(self).__name__, x).ndim == 3)
        steps = self._steps(x, time)
        starts = self._first_states(x, steps[0].shape[:-1], given)
        ends: list[State] = []
        for layer in range(self.num_layers):
            steps = [dropped(self, step, self.dropout) for step in steps] if layer else steps
            directions = []
            for cell, direction in zip(self._cells(layer), (1, -1), strict=False):
                state, outputs = tuple(start[len(ends)] for start in starts), []
                for step in steps[::direction]:
                    from_x = self._projection(step, "ih" + cell)
                    state = self._step(cell, from_x, self._projection(state[0], "hh" + cell), state)
                    outputs.append(state[0])
                directions.append(outputs[::direction])
                ends.append(state)
            steps = [f.concatenate(both, -1) for both in zip(*directions, strict=True)]
        return f.stack(steps, time), tuple(map(f.stack, zip(*ends, strict=True)))

    def _steps(self, x: Tensor, time: int) -> list[Tensor]:
        op = type(self).__name__
        if unwrap(op, x).ndim not in (2, 3) or common_size([x.shape[-1], self.input_size]) is None:
            axes = "batch, length" if self.batch_first else "length, batch"
            raise ShapeError(
                f"{op}: needs [{axes}, {self.input_size}], with or without the batch, but got "
                f"{x.spec}"
            )
        if not isinstance(length := x.shape[time], int) or length == 0:
            raise ShapeError(
                f"{op}: the steps are unrolled, so the length must be a fixed number above 0, but "
                f"axis {time} of {x.spec} is {length}"
                + ("" if self.batch_first or x.ndim == 2 else "; see batch_first")
            )
        return [x[:, at] if time else x[at] for at in range(length)]

    def _first_states(self, x: Tensor, batch: Shape, given: tuple[Operand, ...] | None) -> State:
        op, cells = type(self).__name__, self.num_layers * (1 + self.bidirectional)
        shapes = [(cells, *batch, size) for size in self._state_sizes()]
        dtype = promoted(op, [x, vars(self)["weight_ih_l0"]])[0].dtype
        if given is None:
            return tuple(x.graph.zeros(shape, dtype) for shape in shapes)
        states = []
        for node, shape in zip(promoted(op, [x, *given], dtype)[1:], shapes, strict=True):
            if not may_match(node.shape, shape):
                raise ShapeError(
                    f"{op}: for {x.spec}, the first state must have the shape "
                    f"{format_shape(shape)}, but is {node.spec}"
                )
            states.append(x.graph.core.wrap(ops.conformed(node, shape, op)))
        return tuple(states)


class _Hidden(_Recurrent):
    """A layer whose output is all its state."""

    def forward(self, x: Tensor, hx: Operand = None) -> tuple[Tensor, Tensor]:
        """Returns the last layer's output at each step, and each layer's last state.

        `hx`, zeros by default, and that state are `(layers * directions, batch, hidden_size)`.
        """
        outputs, (last,) = self._run(x, None if hx is None else (hx,))
        return outputs, last


class RNN(_Hidden):
    """An Elman network over `(length, batch, input_size)`. Its other arguments are `GRU`'s."""

    _gates = 1

    def __init__(
        self,
        g: Graph,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        **options: Any,
    ) -> None:
        self.nonlinearity = choice(_OP, "the nonlinearity", nonlinearity, ["tanh", "relu"])
        super().__init__(g, input_size, hidden_size, num_layers, **options)

    def _step(self, cell: str, from_x: Tensor, from_h: Tensor, state: State) -> State:
        return (f.tanh(from_x + from_h) if self.nonlinearity == "tanh" else relu(from_x + from_h),)


class GRU(_Hidden):
    """Gated recurrent units over `(length, batch, input_size)`."""

    _gates = 3

    def _step(self, cell: str, from_x: Tensor, from_h: Tensor, state: State) -> State:
        (reset, update, new), old = f.split(from_x, 3, -1), f.split(from_h, 3, -1)
        candidate = f.tanh(new + sigmoid(reset + old[0]) * old[2])
        return (candidate + sigmoid(update + old[1]) * (state[0] - candidate),)


class LSTM(_Recurrent):
    """Long short-term memory over `(length, batch, input_size)`. Its other arguments are `GRU`'s.

    A `proj_size` above 0 projects each output down to that size.
    """

    _gates = 4

    def __init__(
        self,
        g: Graph,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        proj_size: int = 0,
        **options: Any,
    ) -> None:
        self.proj_size = integer(_OP, "proj_size", proj_size, 0)
        if proj_size >= integer(_OP, "hidden_size", hidden_size, 1):
            raise UsageError(f"{_OP}: proj_size, {proj_size}, must be below hidden_size")
        super().__init__(g, input_size, hidden_size, num_layers, **options)

    def forward(
        self, x: Tensor, hx: tuple[Operand, Operand] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Runs as `GRU` does, but a state is a pair: the output, and the cell state."""
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise DTypeError(f"{type(self).__name__}: the first state is a pair (h, c), not {hx!r}")
        outputs, (last, c) = self._run(x, hx)
        return outputs, (last, c)

    def _state_sizes(self) -> tuple[int, ...]:
        return self.proj_size or self.hidden_size, self.hidden_size

    def _step(self, cell: str, from_x: Tensor, from_h: Tensor, state: State) -> State:
        input_gate, forget_gate, candidate, output_gate = f.split(from_x + from_h, 4, -1)
        c = sigmoid(forget_gate) * state[1] + sigmoid(input_gate) * f.tanh(candidate)
        output = sigmoid(output_gate) * f.tanh(c)
        if self.proj_size:
            output = linear(output, getattr(self, "weight_hr" + cell))
        return output, c
