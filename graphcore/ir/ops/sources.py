"""Ops with no operands: where data enters a graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphcore.errors import ShapeError
from graphcore.ir.constraints import valid_shape
from graphcore.ir.dims import Size
from graphcore.ir.dtypes import INT64, DType
from graphcore.ir.node import Node
from graphcore.ir.op import Kind, primitive
from graphcore.ir.spec import Literal, Shape, TensorSpec


@primitive(Kind.STORED, external=True)
def input_(*, name: str, shape: Shape, dtype: DType) -> TensorSpec:
    """A value fed at each call."""
    return TensorSpec(shape, dtype)


@primitive(Kind.STORED, external=True)
def variable(*, name: str, shape: Shape, dtype: DType) -> TensorSpec:
    """A value that the graph holds between calls."""
    return TensorSpec(shape, dtype)


@primitive(Kind.STORED, literal=True)
def constant(*, value: Literal) -> TensorSpec:
    """A fixed array."""
    return value.spec


constant.evaluation(lambda value: value)


@primitive(Kind.GENERATED, literal=True)
def full(*, value: Literal, shape: Shape) -> TensorSpec:
    """One number everywhere. It takes no memory."""
    if value.spec.ndim:
        raise ShapeError(f"full: the value must be a scalar, not {value.spec}")
    return TensorSpec(shape, value.spec.dtype)


full.evaluation(lambda value, shape: np.broadcast_to(value, shape))
full.requires(lambda value, shape: valid_shape("full", shape))


@primitive(Kind.GENERATED)
def iota(*, shape: Shape, axis: int) -> TensorSpec:
    """Each element's position along `axis`."""
    if not 0 <= axis < len(shape):
        raise ShapeError(f"iota: there is no axis {axis} among {len(shape)}")
    return TensorSpec(shape, INT64)


iota.evaluation(lambda shape, axis: np.broadcast_to(np.indices(shape, sparse=True)[axis], shape))
iota.requires(lambda shape, axis: valid_shape("iota", shape))


@primitive(Kind.GENERATED)
def dim(*, size: Size) -> TensorSpec:
    """The value of a dim expression."""
    return TensorSpec((), INT64)


dim.evaluation(lambda size: size)


def filled(spec: TensorSpec, value: Any) -> Node:
    """A `full` node of the given spec."""
    with np.errstate(over="ignore"):
        return full(value=Literal(np.array(value, spec.dtype)), shape=spec.shape)


def fill_value(node: Node) -> Any:
    """The Python number that fills `node`, or None if it is not a `full`."""
    return node.attrs["value"].array.item() if node.op is full else None


def is_zero(node: Node) -> bool:
    """Whether `node` is a `full` of zeros."""
    return bool(fill_value(node) == 0)
