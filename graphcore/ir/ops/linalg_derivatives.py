"""The derivatives of `linalg.py`'s ops. Those of symmetric matrices are symmetric, as PyTorch's."""

from __future__ import annotations

import math

from graphcore.ir import dims
from graphcore.ir.node import Node, ancestry
from graphcore.ir.op import Cotangents
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops import linalg
from graphcore.ir.ops.checks import check
from graphcore.ir.ops.contraction import LETTERS, contracted
from graphcore.ir.ops.movement import (
    broadcast,
    concatenate,
    pad,
    permute,
    reshape,
    slice_,
    sliced,
    transposed,
)
from graphcore.ir.ops.reductions import spread, sum_
from graphcore.ir.ops.sources import fill_value, filled, iota

_PLACING = frozenset({e.add, broadcast, concatenate, pad, permute, reshape, slice_})
"""The ops that put the parts of a cotangent together."""


def _times(a: Node, b: Node, *more: Node) -> Node:
    batch = LETTERS[3 : a.ndim + 1]
    product = contracted(a, f"{batch}ab", b, f"{batch}bc", f"{batch}ac")
    return _times(product, *more) if more else product


def _places(x: Node) -> tuple[Node, Node]:
    """The row and the column of each element."""
    return iota(shape=x.shape, axis=x.ndim - 2), iota(shape=x.shape, axis=x.ndim - 1)


def _triangle(x: Node, lower: bool = True, strict: bool = False) -> Node:
    first, second = _places(x)[:: -1 if lower else 1]
    return e.where(first < second if strict else first <= second, x, 0)


def _symmetric(x: Node) -> Node:
    return (x + transposed(x)) * 0.5


def _by_column(vector: Node, like: Node) -> Node:
    return spread(vector, like, (like.ndim - 2,))


def _by_row(vector: Node, like: Node) -> Node:
    return spread(vector, like, (like.ndim - 1,))


def _with_diagonal(x: Node, diagonal: Node) -> Node:
    return e.where(e.equal(*_places(x)), _by_column(diagonal, x), x)


def _over(x: Node, divisor: Node) -> Node:
    """Divides, but takes 0 / 0 for 0: a vector that is not unique is no harm if nothing uses it."""
    is_zero = e.equal(divisor, 0)
    undefined = e.where(e.equal(x, 0), filled(x.spec, 0), math.nan)
    return e.where(is_zero, undefined, x / e.where(is_zero, 1, divisor))


def _support(g: Node) -> Node:
    """Returns 0 where a cotangent is 0 by construction, and more wherever it comes from a use."""
    counts: dict[Node, Node] = {}
    for node in ancestry([g], lambda x: x.operands if x.op in _PLACING else ()):
        if node.op in _PLACING:
            counts[node] = node.with_operands(map(counts.__getitem__, node.operands))
        else:
            counts[node] = filled(node.spec, int(fill_value(node) != 0))
    return counts[g]


def _over_gaps(x: Node, values: Node, of_vectors: Node) -> Node:
    """Divides the skew part of `x` by the differences of the values.

    Where two are equal, that is NaN unless both vectors are unused: a numerator of 0 does not
    show that the limit is 0, as for any function of a matrix at the identity.
    """
    uses = sum_(_columns(_support(of_vectors), 0, x.shape[-1]), axes=(x.ndim - 2,))
    is_needed = (_by_column(uses, x) + _by_row(uses, x) > 0) & e.not_equal(*_places(x))
    gaps = _by_column(values, x) - _by_row(values, x)
    if_equal = e.where(is_needed, math.nan, filled(x.spec, 1))
    return (x - transposed(x)) / e.where(e.equal(gaps, 0), if_equal, gaps)


def _columns(x: Node, start: dims.Size, count: dims.Size | None = None) -> Node:
    return sliced(x, x.ndim - 1, start, x.shape[-1] - start if count is None else count)


def _unique_columns(g: Node, count: dims.Size, advice: str) -> Node:
    """Returns the gradient of the first columns. A call in which the rest have any fails."""
    if count == g.shape[-1]:
        return g
    strays = sum_(e.abs_(_columns(g, count)), axes=(g.ndim - 1,))
    message = f"the vectors past the rank are not unique, and have no gradient; use {advice}"
    holds = check(e.not_(strays > 0), error="ValueError", message=message)
    first = _columns(g, 0, count)
    return e.where(_by_row(holds, first), first, 0)


@linalg.cholesky.derivative
def _(g: Node, y: Node, a: Node) -> Node:
    product = _times(transposed(y), _triangle(g))
    halved, inverse = (
        _triangle(product) * (1 - linalg.identities(product) * 0.5),
        linalg.invert_lower(y),
    )
    # Two products take less time than two solves, and run on all threads.
    return _times(transposed(inverse), _symmetric(halved), inverse)


@linalg.invert_lower.derivative
def _(g: Node, y: Node, a: Node) -> Node:
    return _triangle(-_times(transposed(y), _triangle(g), transposed(y)))


@linalg.solve.derivative
def _(g: Node, y: Node, a: Node, b: Node) -> Cotangents:
    of_b = linalg.solve(transposed(a), g)
    return -_times(of_b, transposed(y)), of_b


@linalg.solve_triangular.derivative
def _(g: Node, y: Node, a: Node, b: Node, *, lower: bool, unit: bool) -> Cotangents:
    of_b = linalg.solve_triangular(transposed(a), g, lower=not lower, unit=unit)
    return _triangle(-_times(of_b, transposed(y)), lower, strict=unit), of_b


@linalg.slogdet.derivative
def _(g: Node, y: Node, a: Node) -> Node:
    _, of_logarithm = linalg.factors(y, g)
    inverse = linalg.solve(transposed(a), linalg.identities(a))
    return spread(of_logarithm, a, (a.ndim - 2, a.ndim - 1)) * inverse


@linalg.eigh.derivative
def _(g: Node, y: Node, a: Node, *, upper: bool) -> Node:
    (values, vectors), (of_values, of_vectors) = linalg.factors(y), linalg.factors(y, g)
    core = _over_gaps(_times(transposed(vectors), of_vectors), values, of_vectors) * 0.5
    return _times(vectors, _with_diagonal(core, of_values), transposed(vectors))


@linalg.qr.derivative
def _(g: Node, y: Node, a: Node, *, complete: bool) -> Node:
    """A wide matrix is a square one, and then more columns, which `q` merely turns."""
    (q, r), (of_q, of_r) = linalg.factors(y), linalg.factors(y, g)
    rank = dims.minimum(*a.shape[-2:])
    q, of_q = _columns(q, 0, rank), _unique_columns(of_q, rank, 'qr(a, mode="reduced")')
    r, of_r = (sliced(x, a.ndim - 2, 0, rank) for x in (r, of_r))
    square, of_square, of_rest = _columns(r, 0, rank), _columns(of_r, 0, rank), _columns(of_r, rank)
    of_q += _times(_columns(a, rank), transposed(of_rest))
    core = _times(square, transposed(of_square)) - _times(transposed(of_q), q)
    core = _triangle(core) + transposed(_triangle(core, strict=True))
    first = linalg.solve_triangular(
        square, transposed(of_q + _times(q, core)), lower=False, unit=False
    )
    return concatenate(transposed(first), _times(q, of_rest), axis=a.ndim - 1)


@linalg.svd.derivative
def _(g: Node, y: Node, a: Node, *, vectors: str) -> Node:
    if vectors == "none":
        u, _, vh = linalg.factors(linalg.svd(a, vectors="reduced"))
        return _times(u * _by_column(g, u), vh)
    (u, s, vh), (of_u, of_s, of_vh) = linalg.factors(y), linalg.factors(y, g)
    rank, advice = s.shape[-1], "svd(a, full_matrices=False)"
    u, v = _columns(u, 0, rank), _columns(transposed(vh), 0, rank)
    given = of_u, transposed(of_vh)
    of_u, of_v = (_unique_columns(x, rank, advice) for x in given)
    left, right = _times(transposed(u), of_u), _times(transposed(v), of_v)
    core = _over_gaps(left, s * s, given[0]) * _by_column(s, left)
    core += _over_gaps(right, s * s, given[1]) * _by_row(s, right)
    # What lies outside the span of each side's vectors.
    beside_u = _over(of_u - _times(u, left), _by_column(s, u))
    beside_v = _over(of_v - _times(v, right), _by_column(s, v))
    inside = _times(u, _with_diagonal(core, of_s))
    return _times(inside + beside_u, transposed(v)) + _times(u, transposed(beside_v))
