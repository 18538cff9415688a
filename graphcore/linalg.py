"""Linear algebra on the last two axes, with NumPy's arguments and results, and with gradients."""

from __future__ import annotations

from typing import NamedTuple

from graphcore.errors import LinAlgError, ShapeError
from graphcore.ir import Node, Op, ops
from graphcore.language.functions.advice import advise_on_missing_names
from graphcore.language.functions.arguments import choice, flag
from graphcore.language.functions.naming import operation
from graphcore.language.functions.operands import (
    Operand,
    broadcast_shapes,
    common_size,
    floating,
    graph_of,
    promoted,
    result_dtype,
    stretched,
)
from graphcore.language.tensor import Tensor

__all__ = [
    "LinAlgError",
    "cholesky",
    "det",
    "eigh",
    "inv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
]


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class _Problem:
    """A function's operands, in a dtype that LAPACK has. The first is `a`, its matrices."""

    def __init__(self, op: str, *operands: Operand, is_square: bool = True) -> None:
        self._op, self._graph = op, graph_of(op, operands)
        self._dtype = floating(result_dtype(op, operands))
        a, *self.others = map(ops.upcast, promoted(op, operands, self._dtype))
        if a.ndim < 2 or (is_square and common_size(a.shape[-2:]) is None):
            raise ShapeError(f"{op}: needs {'square ' * is_square}matrices, but got {a.spec}")
        side = common_size(a.shape[-2:]) if is_square else None
        self.a = a if side is None else ops.conformed(a, (*a.shape[:-2], side, side), op)

    def result(self, node: Node) -> Tensor:
        return self._graph.core.wrap(ops.converted(node, self._dtype))

    def factors(self, node: Node) -> list[Tensor]:
        return list(map(self.result, ops.factors(node)))

    def solved(self, op: Op, **attrs: bool) -> Tensor:
        """Solves for a vector, or for matrices whose leading axes broadcast with those of `a`."""
        a, [given] = self.a, self.others
        b = ops.reshaped(given, (*given.shape, 1)) if given.ndim == 1 else given
        batch, side = broadcast_shapes([a.shape[:-2], b.shape[:-2]]), a.shape[-1]
        if b.ndim < 2 or batch is None or common_size([side, b.shape[-2]]) is None:
            raise ShapeError(f"{self._op}: cannot solve {a.spec} for {given.spec}")
        b = ops.conformed(b, (*b.shape[:-2], side, b.shape[-1]), self._op)
        pairs = zip(a.shape[:-2], batch[len(batch) + 2 - a.ndim :], strict=True)
        a = ops.conformed(a, (*(1 if n == 1 else size for n, size in pairs), side, side), self._op)
        x = ops.solved(op, a, stretched(self._op, b, (*batch, *b.shape[-2:])), **attrs)
        return self.result(ops.reshaped(x, x.shape[:-1]) if given.ndim == 1 else x)


@operation
def cholesky(a: Operand, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which `L @ L.mT` is `a`, or its transpose. It reads that half."""
    problem = _Problem("cholesky", a)
    if flag("cholesky", "upper", upper):
        return problem.result(ops.transposed(ops.cholesky(ops.transposed(problem.a))))
    return problem.result(ops.cholesky(problem.a))


@operation
def solve(a: Operand, b: Operand) -> Tensor:
    """The `x` for which `a @ x` is `b`. Only a `b` of one axis is a vector."""
    return _Problem("solve", a, b).solved(ops.solve)


@operation
def solve_triangular(
    a: Operand, b: Operand, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """As `solve`, for one triangle of `a`, or with `trans`, for its transpose. It is SciPy's."""
    op = "solve_triangular"
    problem, lower = _Problem(op, a, b), flag(op, "lower", lower)
    if choice(op, "trans", str(trans), ["0", "N", "1", "T", "2", "C"]) not in ("0", "N"):
        problem.a, lower = ops.transposed(problem.a), not lower
    unit = flag(op, "unit_diagonal", unit_diagonal)
    return problem.solved(ops.solve_triangular, lower=lower, unit=unit)


@operation
def inv(a: Operand) -> Tensor:
    """The inverse. To apply it, `solve` is faster and more accurate."""
    problem = _Problem("inv", a)
    return problem.result(ops.solve(problem.a, ops.identities(problem.a)))


@operation
def slogdet(a: Operand) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size: 0 and `-inf` if `a` is singular."""
    problem = _Problem("slogdet", a)
    return SlogdetResult(*problem.factors(ops.slogdet(problem.a)))


@operation
def det(a: Operand) -> Tensor:
    """The determinant. It may overflow where `slogdet` does not."""
    problem = _Problem("det", a)
    sign, logarithm = ops.factors(ops.slogdet(problem.a))
    return problem.result(sign * ops.exp(logarithm))


@operation
def eigh(a: Operand, UPLO: str = "L") -> EighResult:
    """The eigenvalues of a symmetric matrix, rising, and their vectors. It reads one half."""
    problem, half = _Problem("eigh", a), choice("eigh", "UPLO", UPLO, ["L", "U"])
    return EighResult(*problem.factors(ops.eigh(problem.a, upper=half == "U")))


@operation
def qr(a: Operand, mode: str = "reduced") -> QRResult | Tensor:
    """Orthonormal columns and an upper triangle, whose product is `a`; for "r", just the latter."""
    problem = _Problem("qr", a, is_square=False)
    choice("qr", "the mode", mode, ["reduced", "complete", "r"])
    result = QRResult(*problem.factors(ops.qr(problem.a, complete=mode == "complete")))
    return result.R if mode == "r" else result


@operation
def svd(a: Operand, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Tensor:
    """`U`, the singular values, falling, and `Vh`; without `compute_uv`, the values alone."""
    problem = _Problem("svd", a, is_square=False)
    is_full = flag("svd", "full_matrices", full_matrices)
    if not flag("svd", "compute_uv", compute_uv):
        return problem.result(ops.svd(problem.a, vectors="none"))
    return SVDResult(*problem.factors(ops.svd(problem.a, vectors="full" if is_full else "reduced")))


advise_on_missing_names(
    __name__,
    {
        "norm": "gx.norm(x, ord, axis), which is the norm of a vector",
        "eigvalsh": "gx.linalg.eigh(a).eigenvalues",
        "svdvals": "gx.linalg.svd(a, compute_uv=False)",
        "lstsq": "Q, R = gx.linalg.qr(a), and then gx.linalg.solve_triangular(R, Q.mT @ b)",
        "cho_solve": "gx.linalg.solve_triangular twice, the second time with trans=1",
    },
)
