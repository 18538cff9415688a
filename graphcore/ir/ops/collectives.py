"""The op by which the ranks of a job combine what each has worked out from its shard."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import dims, dtypes
from graphcore.ir.dims import Size
from graphcore.ir.dtypes import BOOL, Array
from graphcore.ir.node import Node
from graphcore.ir.op import Kind, primitive
from graphcore.ir.ops.movement import reshaped, sliced
from graphcore.ir.spec import TensorSpec

COMBINES = "sum", "prod", "max", "min", "sum_before"
"""The last is the sum over the lower ranks alone, which is where a rank's rows start."""

PART_ALIGNMENT = 64
"""Each part starts on a cache line, as a buffer of its own would, so a kernel can write it."""


def bucket_starts(parts: Sequence[TensorSpec]) -> list[Size]:
    """The element at which each part starts, and then the length of the whole."""
    line, starts = PART_ALIGNMENT // parts[0].dtype.itemsize, list[Size]([0])
    for part in parts[:-1]:
        starts.append(starts[-1] + dims.ceil_divide(part.size, line) * line)
    return [*starts, starts[-1] + parts[-1].size]


@primitive(Kind.EFFECT)
def all_reduce(*parts: TensorSpec, combine: str, turn: int) -> TensorSpec:
    """One bucket: the `parts` flattened end to end, each element combined over all the ranks."""
    if not parts:
        raise ShapeError("all_reduce: needs an operand")
    if combine not in COMBINES:
        raise UsageError(f"all_reduce: combine is one of {', '.join(COMBINES)}, not {combine!r}")
    if not isinstance(turn, int):
        raise DTypeError(f"all_reduce: the turn is a whole number, not {turn!r}")
    dtype = parts[0].dtype
    if any(part.dtype != dtype for part in parts):
        raise DTypeError(f"all_reduce: the dtypes of {list(parts)} differ")
    if dtypes.is_half(dtype) or (dtype == BOOL and combine not in ("max", "min")):
        raise DTypeError(f"all_reduce: cannot take the {combine} of {dtype}; cast it first")
    return TensorSpec(bucket_starts(parts)[-1:], dtype)


@all_reduce.evaluation
def _(*parts: Array, combine: str, turn: int) -> Array:
    """This rank's bucket, with zeros between its parts. A `Host` then combines it in place."""
    *starts, length = bucket_starts([TensorSpec(part.shape, part.dtype) for part in parts])
    bucket = np.zeros(int(length), parts[0].dtype)
    for part, start in zip(parts, starts, strict=True):
        bucket[int(start) :][: part.size] = part.reshape(-1)
    return bucket


def unbucketed(bucket: Node) -> list[Node]:
    """What `all_reduce` has made of each of its operands."""
    parts = [part.spec for part in bucket.operands]
    return [
        reshaped(sliced(bucket, 0, start, part.size), part.shape)
        for part, start in zip(parts, bucket_starts(parts), strict=False)
    ]
