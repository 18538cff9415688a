"""Activations. Those with no rule here, such as Softsign, are built from their functions."""

from __future__ import annotations

from graphcore import nn
from graphcore.formats.importing.operands import flattened
from graphcore.formats.importing.rules import Rules
from graphcore.formats.onnx.context import Context
from graphcore.ir import Node, Op, ops
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(
    Elu=lambda ctx, x: nn.elu(x, ctx["alpha"]),
    Gelu=lambda ctx, x: nn.gelu(x, ctx["approximate"]),
    HardSwish=lambda ctx, x: nn.hardswish(x),
    LeakyRelu=lambda ctx, x: nn.leaky_relu(x, ctx["alpha"]),
    Mish=lambda ctx, x: nn.mish(x),
    Relu=lambda ctx, x: nn.relu(x),
    Selu=lambda ctx, x: nn.elu(x, ctx["alpha"]) * ctx["gamma"],
    Sigmoid=lambda ctx, x: nn.sigmoid(x),
    Softplus=lambda ctx, x: nn.softplus(x),
    Swish=lambda ctx, x: nn.silu(x) if ctx["alpha"] == 1 else None,
)


@RULES.op("Celu")
def celu(ctx: Context, x: Tensor) -> Tensor:
    alpha = ctx["alpha"]
    return fn.where(x > 0, x, alpha * fn.expm1(fn.clip(x, max=0) / alpha))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return fn.one_hot(x.argmax(axis), x.shape[axis], x.dtype, axis)


@RULES.op("Softmax", "LogSoftmax", "Hardmax")
def softmax(ctx: Context, x: Tensor) -> Tensor:
    """Normalizes over `axis` or, before opset 13, over all the axes from it on as one."""
    function = {"Softmax": nn.softmax, "LogSoftmax": nn.log_softmax, "Hardmax": _hardmax}[ctx.op]
    axis = ctx.axis(x)
    if ctx.version >= 13 or axis == x.ndim - 1:
        return function(x, axis)
    return function(flattened(x, axis), 1).reshape(x.shape)


@RULES.op("Log")
def log(ctx: Context, x: Tensor) -> Tensor:
    """Takes the log, by `log_softmax` for a sum of `exp(z - max(z))`, which would round to 1."""
    total = _unviewed(x.node)
    if total.op is ops.sum_ and (powers := total.operands[0]).op is ops.exp:
        shifted, axes = powers.operands[0], total.attrs["axes"]
        if shifted.op is ops.sub and _is_max_of(shifted.operands[0], shifted.operands[1], axes):
            log_probs = nn.log_softmax(ctx.graph.core.wrap(shifted.operands[0]), axes)
            return (0 - log_probs.max(axes)).reshape(x.shape)
    return fn.log(x)


def _unviewed(node: Node, view: Op = ops.reshape) -> Node:
    return node.operands[0] if node.op is view else node


def _is_max_of(z: Node, shift: Node, axes: tuple[int, ...]) -> bool:
    kept = _unviewed(shift, ops.broadcast)
    reduced, shape = _unviewed(kept), tuple(1 if a in axes else n for a, n in enumerate(z.shape))
    fits = reduced.op is ops.max_ and reduced.attrs["axes"] == axes and kept.shape == shape
    return fits and reduced.operands[0] is z
