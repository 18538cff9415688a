"""Keeps a recurrent layer whole while it is traced. PyTorch would unroll it, for one length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch._decomp
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn import functional

from graphcore.formats.pytorch.tensors import DTYPES

_library = torch.library.Library("graphcore", "DEF")
_library.define("recurrence(Tensor[] operands, str kind, bool reverse) -> Tensor[]")
_library.define(
    "recurrence_backward(Tensor[] gradients, Tensor[] operands, str kind, bool reverse) -> Tensor[]"
)


def _results(operands: Sequence[Any], kind: str, reverse: bool) -> list[Any]:
    rows, _, _, *state = operands[: 4 + (kind == "lstm")]
    shapes = (rows.shape[0], *state[0].shape), *(x.shape for x in state)
    return list(map(rows.new_empty, shapes))


def _gradients(gradients: Any, operands: Sequence[Any], kind: str, reverse: bool) -> list[Any]:
    return [x.new_empty(x.shape) for x in operands]


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[0])
    ctx.options = inputs[1:]


def _backward(ctx: Any, gradients: Any) -> Any:
    operands = list(ctx.saved_tensors)
    return torch.ops.graphcore.recurrence_backward(gradients, operands, *ctx.options), None, None


torch.library.register_fake("graphcore::recurrence", _results, lib=_library)
torch.library.register_fake("graphcore::recurrence_backward", _gradients, lib=_library)
torch.library.register_autograd(
    "graphcore::recurrence", _backward, setup_context=_remember, lib=_library
)


def _layers(
    kind: str,
    x: Any,
    hx: Any,
    weights: Sequence[Any],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Any, ...]:
    """Does what `torch.lstm` and its like do. The inputs' projection is outside the recurrence."""
    firsts, lasts = hx if kind == "lstm" else [hx], list[Any]()
    each = len(weights) // (layers * (1 + bidirectional))
    x = x.transpose(0, 1) if batch_first else x
    for layer in range(layers):
        x, directions = functional.dropout(x, dropout, train) if layer else x, []
        for reverse in (False, True)[: 1 + bidirectional]:
            w_ih, w_hh, *rest = weights[len(lasts) * each :][:each]
            b_ih, b_hh, *w_hr = rest if has_biases else [w_hh.new_zeros(len(w_hh))] * 2 + rest
            rows, state = functional.linear(x, w_ih, b_ih), (h[len(lasts)] for h in firsts)
            operands = [y.to(rows.dtype) for y in (rows, w_hh, b_hh, *state, *w_hr)]
            outputs, *last = torch.ops.graphcore.recurrence(operands, kind, reverse)
            directions.append(outputs)
            lasts.append(last)
        x = torch.cat(directions, -1) if bidirectional else directions[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts, strict=True))


kept_whole: ContextVar[bool] = ContextVar("kept_whole", default=False)
"""Whether what is being traced is for graphcore."""


def _decomposition(kind: str, unrolled: Callable[..., Any], x: Any, *rest: Any) -> Any:
    """Stands in for PyTorch's decomposition of a layer, which any other compiler still gets.

    Where only the results' shapes are asked for, to unroll would fix the length for nothing.
    """
    only_shapes = isinstance(x, FakeTensor) and get_proxy_mode() is None
    if (kept_whole.get() or only_shapes) and x.is_cpu and x.dtype in DTYPES:
        return _layers(kind, x, *rest)
    return unrolled(x, *rest)


def _install() -> None:
    for kind, name in {
        "lstm": "lstm",
        "gru": "gru",
        "tanh": "rnn_tanh",
        "relu": "rnn_relu",
    }.items():
        op = getattr(torch.ops.aten, name).input
        for key, unrolled in list(op.py_kernels.items()):
            op.py_kernels[key] = partial(_decomposition, kind, unrolled)
        op._dispatch_cache.clear()


_install()
