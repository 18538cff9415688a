"""The op by which the ranks of a job combine what each has worked out from its shard."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import dtypes
from graphcore.ir.dtypes import BOOL, Array
from graphcore.ir.node import Node
from graphcore.ir.op import Kind, primitive
from graphcore.ir.ops.movement import concatenate, reshaped, sliced
from graphcore.ir.ops.sources import filled
from graphcore.ir.ops.tuples import tuple_
from graphcore.ir.spec import TensorSpec, TupleSpec

COMBINES = "sum", "prod", "max", "min", "sum_before"
"""The last is the sum over the lower ranks alone, which is where a rank's rows start."""


@primitive(Kind.EFFECT)
def all_reduce(*parts: TensorSpec, combine: str, turn: int) -> TensorSpec:
    """A result for each of `parts`, with each element combined over all the ranks.

    The parts travel packed in one vector, the bucket. A lone vector is a bucket already, and gives
    a vector and not a tuple.
    """
    if not parts:
        raise ShapeError("all_reduce: needs an operand")
    if combine not in COMBINES:
        raise UsageError(f"all_reduce: combine is one of {', '.join(COMBINES)}, not {combine!r}")
    if not isinstance(turn, int):
        raise DTypeError(f"all_reduce: turn, its sequence number, cannot be {turn!r}")
    dtype = parts[0].dtype
    if any(part.dtype != dtype for part in parts):
        raise DTypeError(f"all_reduce: the dtypes of {list(parts)} differ")
    if dtypes.is_half(dtype) or (dtype == BOOL and combine not in ("max", "min")):
        raise DTypeError(f"all_reduce: cannot take the {combine} of {dtype}; cast it first")
    return parts[0] if [part.ndim for part in parts] == [1] else TupleSpec(parts)


@all_reduce.evaluation
def _(bucket: Array, *, combine: str, turn: int) -> Array:
    """This rank's bucket, which a `Host` then combines in place."""
    return bucket.copy()


def bucket_of(node: Node) -> TupleSpec:
    """The parts that an all-reduce sends."""
    return node.spec if isinstance(node.spec, TupleSpec) else TupleSpec([node.spec])


def packed(parts: Sequence[Node]) -> Node:
    """The bucket of `parts`, with zeros between them."""
    starts, pieces = TupleSpec(part.spec for part in parts).starts, []
    for part, (start, end) in zip(parts, pairwise(starts), strict=True):
        pieces.append(reshaped(part, (part.spec.size,)))
        if (gap := end - start - part.spec.size) != 0:
            pieces.append(filled(TensorSpec([gap], part.dtype), 0))
    return concatenate(*pieces, axis=0) if len(pieces) > 1 else pieces[0]


def all_reduce_as_vector(node: Node) -> Node:
    """The same tuple from an all-reduce of one vector, for a backend that has one array a node."""
    bucket = all_reduce(packed(node.operands), **node.attrs)
    places = zip(node.operands, bucket_of(node).starts, strict=False)
    return tuple_(*(reshaped(sliced(bucket, 0, at, x.spec.size), x.shape) for x, at in places))
