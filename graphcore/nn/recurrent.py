"""Recurrent layers, which run on `scan`, with PyTorch's weights and order of gates."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Shape, dtypes, ops
from graphcore.ir.spec import format_shape
from graphcore.language import functions as f
from graphcore.language.functions.arguments import choice, flag, integer, number
from graphcore.language.functions.operands import (
    Operand,
    common_size,
    may_match,
    node_of,
    promoted,
    result_dtype,
    size_filled,
    unwrap,
)
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.nn.cells import CELLS, State
from graphcore.nn.construction import Layer
from graphcore.nn.dropout import dropped
from graphcore.nn.initial import Sizes, by_fan_in
from graphcore.nn.linear import linear
from graphcore.transforms.control import scan

__all__ = ["GRU", "LSTM", "RNN"]

_OP = "rnn"


class _Recurrent(Layer):
    """Its variables are `weight_ih_l0`, `bias_hh_l1_reverse` and so on, uniform in ±1/√hidden."""

    _gates: ClassVar[int]
    _kind: str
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
        dtype: Any = None,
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

    def _projection(self, x: Tensor, which: str) -> Tensor:
        bias = getattr(self, f"bias_{which}") if self.bias else None
        return linear(x, getattr(self, f"weight_{which}"), bias)

    def _run(
        self, x: Tensor, given: tuple[Operand, ...] | None, lengths: Operand
    ) -> tuple[Tensor, State]:
        self._check_input(x)
        x = self._time_first(x)
        starts, ends = self._first_states(x, x.shape[1:-1], given), list[State]()
        live = None if lengths is None else self._live(x, lengths)
        x = x if live is None else f.where(live, x, 0)  # Padding may hold anything.
        for layer in range(self.num_layers):
            x, directions = self._dropped(x) if layer else x, []
            for cell, reverse in zip(self._cells(layer), (False, True), strict=False):
                first, rows = (
                    tuple(start[len(ends)] for start in starts),
                    self._projection(x, "ih" + cell),
                )
                last, (outputs, _) = scan(
                    partial(self._body, cell), first, (rows, live), reverse=reverse
                )
                directions.append(outputs)
                ends.append(last)
            x = f.concatenate(directions, -1) if self.bidirectional else directions[0]
        return self._time_first(x), tuple(map(f.stack, zip(*ends, strict=True)))

    def _body(
        self, cell: str, state: State, row: tuple[Tensor, Tensor | None]
    ) -> tuple[State, Any]:
        from_x, live = row
        new, kept = CELLS[self._kind](from_x, self._projection(state[0], "hh" + cell), state)
        if self.proj_size:
            new = linear(new[0], getattr(self, "weight_hr" + cell)), *new[1:]
        if live is None:
            return new, (new[0], kept)
        state = tuple(f.where(live, *pair) for pair in zip(new, state, strict=True))
        return state, (f.where(live, new[0], 0), kept)

    def _dropped(self, x: Tensor) -> Tensor:
        y = dropped(self, x, self.dropout)
        if y is not x and isinstance(length := x.shape[0], int):
            # Checkpoints know draws by number, and those of version 1 had one for each step.
            x.graph.core.random.skip(max(length - 1, 0))
        return y

    def _time_first(self, x: Tensor) -> Tensor:
        """Swaps the batch and the length, if the layer is `batch_first`. It is its own inverse."""
        return x.swapaxes(0, 1) if self.batch_first and x.ndim == 3 else x

    def _check_input(self, x: Tensor) -> None:
        op = type(self).__name__
        if unwrap(op, x).ndim not in (2, 3) or common_size([x.shape[-1], self.input_size]) is None:
            axes = "batch, length" if self.batch_first else "length, batch"
            raise ShapeError(
                f"{op}: needs [{axes}, {self.input_size}], with or without the batch, but got "
                f"{x.spec}"
            )

    def _live(self, x: Tensor, lengths: Operand) -> Tensor:
        """Returns whether each step of each sequence is within its length."""
        op, g, batch = type(self).__name__, x.graph, x.shape[1:-1]
        node = node_of(g, lengths, op, result_dtype(op, [lengths]))
        if not may_match(node.shape, batch):
            raise ShapeError(
                f"{op}: lengths must have the shape {format_shape(batch)}, but is {node.spec}"
            )
        node = ops.conformed(node, batch, op)
        if not dtypes.is_integer(node.dtype):
            raise DTypeError(f"{op}: lengths must be integers, not {node.spec}")
        node = ops.converted(node, dtypes.INT64)
        fits = (node >= 0) & (node <= size_filled(batch, x.shape[0]))
        message = f"{op}: each of lengths must be from 0 to the length of the input, {x.shape[0]}"
        node = ops.where(ops.check(fits, error="IndexError", message=message), node, 0)
        steps = g.arange(x.shape[0]).reshape((x.shape[0], *[1] * (x.ndim - 1)))
        return steps < g.core.wrap(node)[..., None]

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

    def forward(
        self, x: Tensor, hx: Operand = None, lengths: Operand = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the last layer's output at each step, and each layer's last state.

        `hx`, zeros by default, and that state are `(layers * directions, batch, hidden_size)`.
        With `lengths`, each sequence ends at its own, in both directions, and its later outputs
        are 0.
        """
        outputs, (last,) = self._run(x, None if hx is None else (hx,), lengths)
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
        self._kind = self.nonlinearity
        super().__init__(g, input_size, hidden_size, num_layers, **options)


class GRU(_Hidden):
    """Gated recurrent units over `(length, batch, input_size)`."""

    _gates, _kind = 3, "gru"


class LSTM(_Recurrent):
    """Long short-term memory over `(length, batch, input_size)`. Its other arguments are `GRU`'s.

    A `proj_size` above 0 projects each output down to that size.
    """

    _gates, _kind = 4, "lstm"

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
        self, x: Tensor, hx: tuple[Operand, Operand] | None = None, lengths: Operand = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Runs as `GRU` does, but a state is a pair: the output, and the cell state."""
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise DTypeError(f"{type(self).__name__}: the first state is a pair (h, c), not {hx!r}")
        outputs, (last, c) = self._run(x, hx, lengths)
        return outputs, (last, c)

    def _state_sizes(self) -> tuple[int, ...]:
        return self.proj_size or self.hidden_size, self.hidden_size
