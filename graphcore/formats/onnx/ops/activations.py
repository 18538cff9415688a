"""Activations. Those with no rule here, such as Softsign, are built from their functions."""

from __future__ import annotations

from graphcore import nn
from graphcore.formats.onnx.call import Call, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.ops.operands import flattened
from graphcore.ir import Node, Op, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(
    Elu=lambda call, x: nn.elu(x, call["alpha"]),
    Gelu=lambda call, x: nn.gelu(x, call["approximate"]),
    HardSwish=lambda call, x: nn.hardswish(x),
    LeakyRelu=lambda call, x: nn.leaky_relu(x, call["alpha"]),
    Mish=lambda call, x: nn.mish(x),
    PRelu=lambda call, x, slope: fn.where(x < 0, x * slope, x),
    Relu=lambda call, x: nn.relu(x),
    Selu=lambda call, x: nn.elu(x, call["alpha"]) * call["gamma"],
    Sigmoid=lambda call, x: nn.sigmoid(x),
    Softplus=lambda call, x: nn.softplus(x),
    Swish=lambda call, x: nn.silu(x) if call["alpha"] == 1 else None,
)


@RULES.op("Celu")
def celu(call: Call, x: Tensor) -> Tensor:
    alpha = call["alpha"]
    return fn.where(x > 0, x, alpha * fn.expm1(fn.clip(x, max=0) / alpha))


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


@RULES.op("Log")
def log(call: Call, x: Tensor) -> Tensor:
    """A sum of `exp(z - max(z))` is 1 and a little more, which would be lost before its log."""
    total = _unviewed(x.node)
    if total.op is ops.sum_ and (powers := total.operands[0]).op is ops.exp:
        shifted, axes = powers.operands[0], total.attrs["axes"]
        if shifted.op is ops.sub and _is_peak(shifted.operands[0], shifted.operands[1], axes):
            chances = nn.log_softmax(call.graph.core.wrap(shifted.operands[0]), axes)
            return (0 - chances.max(axes)).reshape(x.shape)
    return fn.log(x)


def _unviewed(node: Node, view: Op = ops.reshape) -> Node:
    return node.operands[0] if node.op is view else node


def _is_peak(z: Node, peak: Node, axes: tuple[int, ...]) -> bool:
    kept = _unviewed(peak, ops.broadcast)
    reduced, shape = _unviewed(kept), tuple(1 if a in axes else n for a, n in enumerate(z.shape))
    fits = reduced.op is ops.max_ and reduced.attrs["axes"] == axes and kept.shape == shape
    return fits and reduced.operands[0] is z


@RULES.op("Dropout")
def dropout(
    call: Call, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> list[Tensor]:
    if any(call.numbers("training_mode")) and (ratio is None or call.number("ratio")):
        raise UnsupportedError("random draws are not supported; export the model for inference")
    return [x, fn.ones_like(x, "bool" if call.version >= 10 else None)]
