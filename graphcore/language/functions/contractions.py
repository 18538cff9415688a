"""Sums of products: `matmul`, `einsum` and their relatives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphcore.errors import ShapeError, UsageError
from graphcore.ir import Node, Size, dims, dtypes, ops
from graphcore.ir.dtypes import BOOL, INT64
from graphcore.language.autocast import autocast_product
from graphcore.language.functions.arguments import integer, is_sequence, many_axes
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    broadcast_shapes,
    common_size,
    graph_of,
    promoted,
)
from graphcore.language.functions.subscripts import parse, spare_labels
from graphcore.language.tensor import Tensor
from graphcore.runtime.locks import importing

__all__ = ["dot", "einsum", "matmul", "outer", "tensordot"]


class _Term(NamedTuple):
    """A factor of a product, and the label of each of its axes."""

    node: Node
    labels: str


@operation
def matmul(a: Operand, b: Operand) -> Tensor:
    """The matrix product over the last two axes, broadcasting the others, as in NumPy."""
    x, y = promoted("matmul", [a, b])
    mismatch = f"matmul: cannot multiply {x.spec} by {y.spec}"
    if not x.ndim or not y.ndim:
        raise ShapeError(f"{mismatch}: a scalar has no axis to sum over; use `*`")
    inner = x.shape[-1], y.shape[-2:][0]
    if (depth := common_size(inner)) is None:
        raise ShapeError(f"{mismatch}: the inner sizes, {inner[0]} and {inner[1]}, differ")
    if (batch := broadcast_shapes([x.shape[:-2], y.shape[:-2]])) is None:
        raise ShapeError(f"{mismatch}: the batch sizes do not broadcast")

    labels = spare_labels(len(batch))
    rows, columns = "i" * (x.ndim > 1), "k" * (y.ndim > 1)
    sizes = dict(zip(labels + "ijk", [*batch, x.shape[-2:][0], depth, y.shape[-1]], strict=True))
    terms = [
        _Term(x, (labels + rows + "j")[-x.ndim :]),
        _Term(y, (labels + "j" + columns)[-y.ndim :]),
    ]
    product = _sum_of_products("matmul", terms, sizes, labels + rows + columns)
    return graph_of("matmul", [a, b]).core.wrap(product)


@operation
def einsum(subscripts: str, *operands: Operand) -> Tensor:
    """The sum of products that `numpy.einsum` gives, multiplied in the cheapest order."""
    nodes = promoted("einsum", operands)
    labels, out = parse(subscripts, [node.spec for node in nodes])
    terms = [_diagonal(_Term(*pair)) for pair in zip(nodes, labels, strict=True)]
    sizes: dict[str, Size] = {}
    for label in dict.fromkeys("".join(labels)):
        found = [x.shape[own.index(label)] for x, own in terms if label in own]
        if (shape := broadcast_shapes([(size,) for size in found])) is None:
            what = repr(label) if label.isascii() else "an axis of `...`"
            specs = ", ".join(str(node.spec) for node in nodes)
            raise ShapeError(f"einsum: {subscripts!r} on {specs} gives {what} the sizes {found}")
        [sizes[label]] = shape
    return graph_of("einsum", operands).core.wrap(_sum_of_products("einsum", terms, sizes, out))


@operation
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    """Sums over the last `axes` axes of `a` and the first of `b`, or over two lists of axes."""
    x, y = promoted("tensordot", [a, b])
    if not is_sequence(axes):
        count = integer("tensordot", "the number of axes", axes, 0)
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise UsageError(f"tensordot: needs a number of axes, or the axes of each, not {axes}")
    product = _paired("tensordot", x, axes[0], y, axes[1])
    return graph_of("tensordot", [a, b]).core.wrap(product)


@operation
def dot(a: Operand, b: Operand) -> Tensor:
    """As `numpy.dot`: sums over the last axis of `a` and the last but one of `b`."""
    x, y = promoted("dot", [a, b])
    left, right = ([-1], [max(y.ndim - 2, 0)]) if x.ndim and y.ndim else ([], [])
    return graph_of("dot", [a, b]).core.wrap(_paired("dot", x, left, y, right))


@operation
def outer(a: Operand, b: Operand) -> Tensor:
    """The matrix of every element of `a` times every element of `b`."""
    x, y = (ops.reshaped(node, (node.spec.size,)) for node in promoted("outer", [a, b]))
    return graph_of("outer", [a, b]).core.wrap(_paired("outer", x, [], y, []))


def _paired(op: str, x: Node, x_axes: Sequence[int], y: Node, y_axes: Sequence[int]) -> Node:
    """The product of `x` and `y`, summed over pairs of their axes."""
    x_axes, y_axes = many_axes(op, x, x_axes), many_axes(op, y, y_axes)
    mismatch = f"{op}: the axes {list(x_axes)} of {x.spec} do not match {list(y_axes)} of {y.spec}"
    if len(x_axes) != len(y_axes):
        raise ShapeError(mismatch)
    labels = spare_labels(x.ndim + y.ndim)
    sizes = dict(zip(labels, x.shape + y.shape, strict=True))
    left, right = labels[: x.ndim], list(labels[x.ndim :])
    for i, j in zip(x_axes, y_axes, strict=True):
        if (size := common_size([x.shape[i], y.shape[j]])) is None:
            raise ShapeError(mismatch)
        right[j], sizes[left[i]] = left[i], size
    both = left + "".join(right)
    out = "".join(label for label in both if both.count(label) == 1)
    return _sum_of_products(op, [_Term(x, left), _Term(y, "".join(right))], sizes, out)


def _diagonal(term: _Term) -> _Term:
    """`term` with one axis for each label that it repeats."""
    x, labels = term
    for label in dict.fromkeys(labels):
        if len(axes := tuple(at for at, other in enumerate(labels) if other == label)) > 1:
            if (size := common_size(x.shape[axis] for axis in axes)) is None:
                raise ShapeError(f"einsum: the axes labelled {label!r} of {term.node.spec} differ")
            square = tuple(size if axis in axes else n for axis, n in enumerate(x.shape))
            positions = [ops.iota(shape=(size,), axis=0)] * len(axes)
            x = ops.gather(ops.conformed(x, square, "einsum"), *positions, axes=axes)
            labels = label + labels.replace(label, "")
    return _Term(x, labels)


def _sum_of_products(op: str, terms: list[_Term], sizes: Mapping[str, Size], out: str) -> Node:
    """The product of `terms`, summed over the labels that are not in `out`."""
    dtype = terms[0].node.dtype
    terms = [_unbroadcast(op, term, sizes) for term in terms]
    everywhere = "".join(term.labels for term in terms) + out
    shared = "".join(label for label in everywhere if everywhere.count(label) > 1)
    # One contraction already accumulates in float32. Several steps must not round in between.
    one_step = len(terms) <= 2 and shared == everywhere
    wide = INT64 if dtype == BOOL else dtype if one_step else dtypes.compute_dtype(dtype)
    terms = [_summed(_Term(ops.converted(x, wide), labels), shared) for x, labels in terms]

    for step in _order(terms, sizes, out):
        first, *others = (terms[at] for at in sorted(step))
        terms = [term for at, term in enumerate(terms) if at not in step]
        while others:
            second, *others = others
            later = "".join(term.labels for term in terms + others)
            needed = dict.fromkeys(c for c in first.labels + second.labels if c in out + later)
            first = _multiplied(first, second, "".join(needed) if terms or others else out, sizes)
        terms.append(first)
    [(result, labels)] = terms
    return ops.converted(ops.permuted(result, [labels.index(label) for label in out]), dtype)


def _order(terms: list[_Term], sizes: Mapping[str, Size], out: str) -> list[tuple[int, ...]]:
    """Returns the contraction path: the terms that each step removes. Its product is appended."""
    if len(terms) <= 2:
        return [tuple(range(len(terms)))]
    with importing:
        import opt_einsum  # Few programs need it, and it would slow every start.

    shapes = [tuple(max(dims.estimate(sizes[c]), 1) for c in term.labels) for term in terms]
    equation = ",".join(term.labels for term in terms) + "->" + out
    return list(opt_einsum.contract_path(equation, *shapes, shapes=True)[0])


def _unbroadcast(op: str, term: _Term, sizes: Mapping[str, Size]) -> _Term:
    """`term` with each label's size, less the axes that only broadcast."""
    pairs = list(zip(term.labels, term.node.shape, strict=True))
    kept = "".join(label for label, size in pairs if size != 1 or sizes[label] == 1)
    x = ops.reshaped(term.node, tuple(size for label, size in pairs if label in kept))
    return _Term(ops.conformed(x, tuple(sizes[label] for label in kept), op), kept)


def _summed(term: _Term, kept: str) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    labels = "".join(label for label in term.labels if label in kept)
    return _Term(ops.sum_(term.node, axes=axes), labels) if axes else term


def _multiplied(a: _Term, b: _Term, out: str, sizes: Mapping[str, Size]) -> _Term:
    if not set(a.labels + b.labels) <= set(out):

        def multiply(x: Node, y: Node) -> Node:
            return ops.contracted(x, a.labels, y, b.labels, out)

        return _Term(autocast_product(multiply, a.node, b.node), out)

    def aligned(x: Node, labels: str) -> Node:
        x = ops.permuted(x, [labels.index(label) for label in out if label in labels])
        x = ops.reshaped(x, tuple(sizes[label] if label in labels else 1 for label in out))
        return ops.broadcasted(x, tuple(sizes[label] for label in out))

    return _Term(aligned(*a) * aligned(*b), out)  # With nothing to sum, it fuses as a `*` does.
