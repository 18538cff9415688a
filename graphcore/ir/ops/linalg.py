"""Solvers and factorisations of the last two axes, which LAPACK runs on the host.

An op that has several factors gives them flat, end to end along its last axis: see `factors`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, LinAlgError, ShapeError, UsageError
from graphcore.ir import dims
from graphcore.ir.dtypes import FLOAT32, FLOAT64, Array
from graphcore.ir.node import Node
from graphcore.ir.op import Kind, Op, primitive
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops.movement import inverse, permuted, reshaped, sliced
from graphcore.ir.ops.sources import iota
from graphcore.ir.spec import Shape, TensorSpec

_library = partial(primitive, Kind.LIBRARY, can_fail=True)

Factoring = Callable[..., Sequence[Shape]]
"""Gives the shapes of the factors, from the rows, the columns and the attributes."""


def _matrices(op: str, a: TensorSpec, is_square: bool = True) -> TensorSpec:
    if a.dtype not in (FLOAT32, FLOAT64):
        raise DTypeError(f"{op}: needs float32 or float64, but got {a}")
    if a.ndim < 2 or (is_square and a.shape[-1] != a.shape[-2]):
        raise ShapeError(f"{op}: needs {'square ' * is_square}matrices, but got {a}")
    return a


def _solution(op: str, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    if _matrices(op, a).shape[:-1] != b.shape[:-1] or a.dtype != b.dtype:
        raise ShapeError(f"{op}: the matrices {a} and the right-hand sides {b} do not fit")
    return b


@contextmanager
def _failing(op: str, complaint: str) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise LinAlgError(f"{op}: {complaint}") from None


def _routine(library: str, name: str, like: Array) -> Any:
    """Finds a routine of SciPy's. It takes a row-major matrix as its transpose, with no copy."""
    import scipy.linalg  # It takes as long to import as all of graphcore.

    return getattr(getattr(scipy.linalg, library), "ds"[like.dtype == FLOAT32] + name)


@_library()
def cholesky(a: TensorSpec) -> TensorSpec:
    """The lower triangle `l` for which `l @ l.mT` is `a`, of which it reads the lower triangle."""
    return _matrices("cholesky", a)


@cholesky.evaluation
def _(a: Array) -> Array:
    factor, result = _routine("lapack", "potrf", a), np.array(a, order="C")
    for at in np.ndindex(a.shape[:-2]) if a.size else ():
        if factor(result[at].T, overwrite_a=True)[1]:
            raise LinAlgError("cholesky: a matrix is not positive definite")
    _check_finite("cholesky", np.diagonal(result, 0, -2, -1))  # OpenBLAS lets a NaN through.
    return result


@_library()
def solve(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    """The `x` for which `a @ x` is `b`."""
    return _solution("solve", a, b)


@solve.evaluation
def _(a: Array, b: Array) -> Array:
    with _failing("solve or inv", "a matrix is singular"):
        return np.linalg.solve(a, b)


@_library()
def solve_triangular(a: TensorSpec, b: TensorSpec, *, lower: bool, unit: bool) -> TensorSpec:
    """As `solve`, for one triangle of `a`. With `unit`, its diagonal counts as ones."""
    return _solution("solve_triangular", a, b)


@solve_triangular.evaluation
def _(a: Array, b: Array, *, lower: bool, unit: bool) -> Array:
    if not unit:
        _check_diagonal("solve_triangular", a)
    solver, result = _routine("blas", "trsm", a), np.array(b, order="C")
    for at in np.ndindex(b.shape[:-2]) if b.size else ():
        solver(1, a[at].T, result[at].T, side=1, lower=not lower, diag=unit, overwrite_b=True)
    return result


def solved(solver: Op, a: Node, b: Node, **attrs: bool) -> Node:
    """Applies a solver, where the batch of `a` broadcasts to that of `b`.

    Right-hand sides that share a matrix become its columns, so that it is factorised only once.
    """
    rows = b.ndim - 2
    sizes = (1,) * (b.ndim - a.ndim) + a.shape[:-2]
    own, shared = ([at for at in range(rows) if (sizes[at] == 1) == one] for one in (False, True))
    order = *own, rows, *shared, rows + 1
    moved = permuted(b, order)
    lead, columns = moved.shape[: len(own) + 1], dims.product(moved.shape[len(own) + 1 :])
    x = solver(reshaped(a, (*lead, a.shape[-1])), reshaped(moved, (*lead, columns)), **attrs)
    return permuted(reshaped(x, moved.shape), inverse(order))


def identities(like: Node) -> Node:
    """Returns identity matrices, with the spec of `like`."""
    row, column = (iota(shape=like.shape, axis=like.ndim - back) for back in (2, 1))
    return e.converted(e.equal(row, column), like.dtype)


@_library()
def invert_lower(a: TensorSpec) -> TensorSpec:
    """The inverse of the lower triangle of `a`."""
    return _matrices("invert_lower", a)


@invert_lower.evaluation
def _(a: Array) -> Array:
    _check_diagonal("invert_lower", a)
    invert, result = _routine("lapack", "trtri", a), np.ascontiguousarray(np.tril(a))
    for at in np.ndindex(a.shape[:-2]) if a.size else ():
        invert(result[at].T, overwrite_c=True)
    return result


def _check_diagonal(op: str, a: Array) -> None:
    if not np.diagonal(a, 0, -2, -1).all():
        raise LinAlgError(f"{op}: a matrix is singular, as its diagonal has a 0")


def _qr_shapes(rows: Any, columns: Any, *, complete: bool) -> list[Shape]:
    rank = rows if complete else dims.minimum(rows, columns)
    return [(rows, rank), (rank, columns)]


def _svd_shapes(rows: Any, columns: Any, *, vectors: str) -> list[Shape]:
    rank = dims.minimum(rows, columns)
    if vectors not in ("none", "reduced", "full"):
        raise UsageError(f"svd: vectors is none, reduced or full, not {vectors!r}")
    left, right = (rank, rank) if vectors == "reduced" else (rows, columns)
    return [(rank,)] if vectors == "none" else [(rows, left), (rank,), (right, columns)]


_SHAPES: dict[str, Factoring] = {
    "slogdet": lambda rows, columns: [(), ()],
    "eigh": lambda rows, columns, upper: [(rows,), (rows, rows)],
    "qr": _qr_shapes,
    "svd": _svd_shapes,
}


def _packed(op: str, a: TensorSpec, **attrs: Any) -> TensorSpec:
    *batch, rows, columns = _matrices(op, a, is_square=op in ("slogdet", "eigh")).shape
    shapes = _SHAPES[op](rows, columns, **attrs)
    return TensorSpec([*batch, dims.total(map(dims.product, shapes))], a.dtype)


def _joined(a: Array, parts: Sequence[Array]) -> Array:
    lead = a.ndim - 2
    flat = (np.reshape(x, (*a.shape[:lead], math.prod(np.shape(x)[lead:]))) for x in parts)
    return np.concatenate([*flat], -1)


def factors(node: Node, packed: Node | None = None) -> list[Node]:
    """Takes apart the result of a factorisation, or anything `packed` as that is."""
    *batch, rows, columns = node.operands[0].shape
    shapes = _SHAPES[node.op.name](rows, columns, **node.attrs)
    sizes = list(map(dims.product, shapes))
    places = zip([0, *accumulate(sizes)], sizes, shapes, strict=False)
    whole = packed or node
    return [reshaped(sliced(whole, len(batch), at, n), (*batch, *own)) for at, n, own in places]


def _check_finite(op: str, a: Array) -> None:
    """LAPACK's iterations may never end on anything else."""
    if not np.isfinite(a).all():
        raise LinAlgError(f"{op}: a matrix holds a NaN or an infinity")


@_library()
def slogdet(a: TensorSpec) -> TensorSpec:
    """The sign of the determinant, and the logarithm of its size."""
    return _packed("slogdet", a)


slogdet.evaluation(lambda a: _joined(a, np.linalg.slogdet(a)))


@_library()
def eigh(a: TensorSpec, *, upper: bool) -> TensorSpec:
    """The eigenvalues, rising, and the eigenvectors, as columns. It reads one triangle."""
    return _packed("eigh", a, upper=upper)


@eigh.evaluation
def _(a: Array, *, upper: bool) -> Array:
    _check_finite("eigh", np.triu(a) if upper else np.tril(a))
    with _failing("eigh", "the eigenvalues did not converge"):
        return _joined(a, np.linalg.eigh(a, "U" if upper else "L"))


@_library()
def qr(a: TensorSpec, *, complete: bool) -> TensorSpec:
    """Orthonormal columns, and an upper triangle, whose product is `a`."""
    return _packed("qr", a, complete=complete)


qr.evaluation(
    lambda a, complete: _joined(a, np.linalg.qr(a, "complete" if complete else "reduced"))
)


@_library()
def svd(a: TensorSpec, *, vectors: str) -> TensorSpec:
    """`u`, the singular values, falling, and `vh`; or if `vectors` is "none", the values alone."""
    return _packed("svd", a, vectors=vectors)


@svd.evaluation
def _(a: Array, *, vectors: str) -> Array:
    _check_finite("svd", a)
    with _failing("svd", "the singular values did not converge"):
        if vectors == "none":
            return np.asarray(np.linalg.svd(a, compute_uv=False))
        return _joined(a, np.linalg.svd(a, vectors == "full"))
