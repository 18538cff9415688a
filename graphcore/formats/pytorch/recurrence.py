"""Keeps a recurrent layer whole while it is traced. PyTorch would unroll it, for one length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch._decomp
from torch._dynamo import symbolic_convert
from torch._dynamo.variables import builder
from torch.nn import functional

from graphcore.formats.pytorch.tensors import CPU, DTYPES

_library = torch.library.Library("graphcore", "DEF")
_library.define("recurrence(Tensor[] operands, str kind, bool reverse) -> Tensor[]")
_library.define(
    "recurrence_backward(Tensor[] gradients, Tensor[] operands, Tensor[] saved, str kind, "
    "bool reverse) -> Tensor[]"
)


def state_count(kind: str) -> int:
    return 2 if kind == "lstm" else 1


def _results(operands: Sequence[Any], kind: str, reverse: bool) -> list[Any]:
    rows, _, _, *state = operands[: 3 + state_count(kind)]
    stacked = [(rows.shape[0], *x.shape) for x in state]
    return list(map(rows.new_empty, [stacked[0], *(x.shape for x in state), rows.shape, *stacked]))


def _gradients(gradients: Any, operands: Sequence[Any], *rest: Any) -> list[Any]:
    return [x.new_empty(x.shape) for x in operands]


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    operands, *ctx.options = inputs
    ctx.count = 1 + state_count(inputs[1])
    ctx.mark_non_differentiable(*output[ctx.count :])
    ctx.save_for_backward(*output[ctx.count :], *operands)


def _backward(ctx: Any, gradients: Any) -> Any:
    kept, count = list(ctx.saved_tensors), ctx.count
    lists = gradients[:count], kept[count:], kept[:count]
    return torch.ops.graphcore.recurrence_backward(*lists, *ctx.options), None, None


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
            dtype = firsts[0].dtype if kind == "gru" else rows.dtype  # As eager mode's autocast.
            operands = [y.to(dtype) for y in (rows, w_hh, b_hh, *state, *w_hr)]
            outputs, *last = torch.ops.graphcore.recurrence(operands, kind, reverse)
            directions.append(outputs)
            lasts.append(last[: len(firsts)])
        x = torch.cat(directions, -1) if bidirectional else directions[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts, strict=True))


_device: ContextVar[Any] = ContextVar("device", default=None)


@contextmanager
def kept_whole(device: Any = CPU) -> Iterator[None]:
    """Says that what is being traced is for graphcore, as far as it is on `device`."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def _dynamo_is_ours() -> bool:
    """Whether Dynamo is capturing a function that graphcore is to compile."""
    tracer = getattr(symbolic_convert.tls, "current_tx", None)
    wrapper: Any = tracer and tracer.output.compiler_fn
    while hasattr(wrapper, "_torchdynamo_orig_backend"):
        wrapper = wrapper._torchdynamo_orig_backend
    return getattr(getattr(wrapper, "compiler_fn", None), "__module__", "").startswith("graphcore.")


class _DynamoConfig:
    """Dynamo's settings, with `allow_rnn` for this backend alone: it can make others fail."""

    def __getattr__(self, name: str) -> Any:
        return (name == "allow_rnn" and _dynamo_is_ours()) or getattr(torch._dynamo.config, name)


def _decomposition(kind: str, unrolled: Callable[..., Any], x: Any, *rest: Any) -> Any:
    """Stands in for PyTorch's decomposition of a layer, which any other compiler still gets."""
    is_ours = _dynamo_is_ours() if (device := _device.get()) is None else x.device == device
    if is_ours and x.dtype in DTYPES:
        return _layers(kind, x, *rest)
    return unrolled(x, *rest)


def _install() -> None:
    builder.config = _DynamoConfig()
    for name in "lstm", "gru", "rnn_tanh", "rnn_relu":
        op = getattr(torch.ops.aten, name).input
        for key, unrolled in list(op.py_kernels.items()):
            op.py_kernels[key] = partial(_decomposition, name.removeprefix("rnn_"), unrolled)
        op._dispatch_cache.clear()


_install()
