"""The sum of products that every matmul, einsum and convolution comes down to."""

from __future__ import annotations

import string

import numpy as np

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir.dims import Size
from graphcore.ir.dtypes import Array
from graphcore.ir.node import Node
from graphcore.ir.op import Cotangents, Kind, primitive
from graphcore.ir.ops.elementwise import NUMBERS, check_dtype
from graphcore.ir.ops.reductions import widened
from graphcore.ir.spec import TensorSpec
from graphcore.ir.subscripts import Subscripts

LETTERS = string.ascii_letters


@primitive(Kind.CONTRACTION)
def contract(a: TensorSpec, b: TensorSpec, *, subscripts: Subscripts) -> TensorSpec:
    """An einsum of two operands, in which each label is in at least two places, once in each."""
    check_dtype("contract", a, NUMBERS)
    if a.dtype != b.dtype:
        raise DTypeError(f"contract: the dtypes of {a} and {b} differ")
    left, right, out = parts = subscripts.labels
    fits = (len(left), len(right)) == (a.ndim, b.ndim)
    fits &= all(len(set(part)) == len(part) for part in parts)
    fits &= all(subscripts.count(label) > 1 for label in left + right + out)
    sizes: dict[str, Size] = {}
    for label, size in zip(left + right, a.shape + b.shape, strict=False):
        fits &= sizes.setdefault(label, size) == size
    if not fits:
        raise ShapeError(f"contract: {subscripts!r} does not fit {a} and {b}")
    return TensorSpec([sizes[label] for label in out], a.dtype)


@contract.evaluation
def _(a: Array, b: Array, *, subscripts: Subscripts) -> Array:
    total = np.einsum(subscripts, widened(a), widened(b), optimize=a.size * b.size > 0)
    return np.asarray(total + 0)  # A sum starts from 0.0, but einsum may hand on a lone -0.0.


@contract.derivative
def _(g: Node, y: Node, a: Node, b: Node, *, subscripts: Subscripts) -> Cotangents:
    left, right, out = subscripts.labels
    return contracted(g, out, b, right, left), contracted(g, out, a, left, right)


def summed_labels(node: Node) -> dict[str, Size]:
    """The labels that a `contract` sums over, with their sizes."""
    left, _, out = node.attrs["subscripts"].labels
    sizes = zip(left, node.operands[0].shape, strict=True)
    return {label: size for label, size in sizes if label not in out}


def contracted(a: Node, left: str, b: Node, right: str, out: str) -> Node:
    """A `contract` with its labels renamed in order of appearance, so that equal ones merge."""
    names = dict(zip(map(ord, dict.fromkeys(left + right)), LETTERS, strict=False))
    return contract(a, b, subscripts=f"{left},{right}->{out}".translate(names))
