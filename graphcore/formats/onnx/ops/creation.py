"""Constants, ranges, and the shapes of tensors as values."""

from __future__ import annotations

import math

import numpy as np

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.call import Call, Rules
from graphcore.formats.onnx.errors import UnsupportedError
from graphcore.formats.onnx.folding import listing
from graphcore.formats.onnx.ops.operands import along
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import dtypes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

RULES = Rules(
    Identity=lambda call, x: x,
    Shape=lambda call, x: listing(call.graph, x.shape[call["start"] : call["end"]]),
    Size=lambda call, x: call.graph.constant(x.size, "int64"),
)


@RULES.op("Constant")
def constant(call: Call) -> Tensor:
    if len(call.attributes) != 1:
        raise FormatError("it needs exactly one value")
    [(kind, value)] = call.attributes.items()
    if "string" in kind or "sparse" in kind:
        raise UnsupportedError(f"{kind} is not supported")
    dtype = None if kind == "value" else "float32" if "float" in kind else "int64"
    return call.graph.constant(np.asarray(value, dtype))


@RULES.op("ConstantOfShape")
def constant_of_shape(call: Call, shape: Tensor) -> Tensor:
    value = np.zeros((), "float32") if call["value"] is None else call["value"].reshape(())
    return call.graph.full(call.sizes("input"), value, value.dtype)


@RULES.op("Range")
def range_(call: Call, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if (step := call.number("delta")) == 0:
        raise FormatError("delta cannot be 0")
    if dtypes.is_integer(start.dtype):
        return call.graph.arange(call.size("start"), call.size("limit"), step, start.dtype)
    [first], [last] = call.known("start", start), call.known("limit", limit)
    if isinstance(first, float) and isinstance(last, float):
        count = max(math.ceil((last - first) / step), 0)
    else:
        steps = fn.ceil((limit - start) * math.copysign(1, step) / abs(step))
        [count] = call.known("the length", fn.maximum(steps.astype("int64"), 0))
    positions = call.graph.arange(count, dtype=start.dtype)
    return fn.add(positions * step, start.reshape(()))


@RULES.op("EyeLike")
def eye_like(call: Call, x: Tensor) -> Tensor:
    rows, columns = map(call.graph.arange, x.shape)
    dtype = x.dtype if call["dtype"] is None else read_dtype(call["dtype"])
    return fn.equal(rows[:, None] + call["k"], columns).astype(dtype)


@RULES.op("OneHot")
def one_hot(call: Call, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    """An index that is out of range is no error here: its row is all off."""
    axis, classes = call.axis(indices, indices.ndim + 1), call.size("depth")
    index = fn.expand_dims(indices.astype("int64"), axis)
    if call.version >= 11:
        index = fn.where(index < 0, index + classes, index)
    hot = index == along(call.graph.arange(classes), axis, index.ndim)
    call.builder.weights.freeze([values.node])
    return fn.where(hot, values[1], values[0])


@RULES.op("Trilu")
def trilu(call: Call, x: Tensor, k: Tensor | None = None) -> Tensor:
    rows, columns = map(call.graph.arange, x.shape[-2:])
    diagonals, offset = columns - rows[:, None], 0 if k is None else k.reshape(())
    kept = diagonals >= offset if call["upper"] else diagonals <= offset
    return fn.where(kept, x, fn.zeros_like(x))
