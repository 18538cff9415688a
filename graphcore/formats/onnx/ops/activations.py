"""Activations. Those with no rule here, such as Softsign, are built from their functions."""

from __future__ import annotations

from graphcore import functions as fn
from graphcore import nn
from graphcore.formats.onnx.call import Call, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.operands import flattened, widened
from graphcore.tensor import Tensor

RULES = Rules(
    Elu=lambda call, x: nn.elu(x, call["alpha"]),
    Gelu=lambda call, x: nn.gelu(x, call["approximate"]),
    HardSwish=lambda call, x: nn.hardswish(x),
    LeakyRelu=lambda call, x: nn.leaky_relu(x, call["alpha"]),
    Mish=lambda call, x: nn.mish(x),
    PRelu=lambda call, x, slope: fn.where(x > 0, x, x * slope),
    Relu=lambda call, x: nn.relu(x),
    Sigmoid=lambda call, x: nn.sigmoid(x),
    Softplus=lambda call, x: nn.softplus(x),
    Swish=lambda call, x: nn.silu(x) if call["alpha"] == 1 else None,
)


@RULES.op("Selu")
def selu(call: Call, x: Tensor) -> Tensor:
    return (nn.elu(widened(x), call["alpha"]) * call["gamma"]).astype(x.dtype)


@RULES.op("Celu")
def celu(call: Call, x: Tensor) -> Tensor:
    wide, alpha = widened(x), call["alpha"]
    return fn.where(x > 0, wide, alpha * fn.expm1(fn.clip(wide, max=0) / alpha)).astype(x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return fn.one_hot(x.argmax(axis), x.shape[axis], x.dtype, axis)


@RULES.op("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: Call, x: Tensor) -> Tensor:
    """Before opset 13 these take all the axes from `axis` on as one."""
    function = {"Softmax": nn.softmax, "LogSoftmax": nn.log_softmax, "Hardmax": _hardmax}[call.op]
    axis = call.axis(x)
    if call.version >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    return function(flattened(x, axis), 1).reshape(x.shape)


@RULES.op("Dropout")
def dropout(
    call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    if any(call.numbers("training_mode")) and (ratio is None or call.number("ratio")):
        raise UnsupportedError("random draws are not supported; export the model for inference")
    return [x, fn.ones_like(x, "bool" if call.version >= 10 else None)]
