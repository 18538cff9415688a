"""Each op's derivative, and that derivative's own, against finite differences."""

import numpy as np
import pytest

import graphcore as gx
from graphcore.ir import Kind, Literal, dims, dtypes, ops

SIZES = [(3, 5), (1, 1), (0, 2), (2, 0)]


def indices(x, *positions):
    """Positions along axis 0 of `x`, some of them repeated."""
    wanted = ops.constant(value=Literal(np.array(positions)))
    size = ops.broadcasted(ops.dim(size=x.shape[0]), wanted.shape)
    return ops.mod(wanted, size)


def scatter(op):
    def build(x, y):
        return op(x, ops.gather(y, indices(x, 0, 1, 2), axes=(0,)), indices(x, 2, 0, 2), axes=(0,))

    return build


def framed(x):
    return ops.padded(x, 1, 2, x.shape[1] + 4)


def unary(op, shift=0):
    return op, lambda x, y: op(x + shift)


def on_definite(op, *others, **attrs):
    def build(x, y):
        square = ops.contracted(x, "ab", x, "cb", "ac")
        # An uneven diagonal keeps the eigenvalues apart: equal ones have no vectors' derivative.
        steps = ops.converted(ops.iota(shape=square.shape, axis=0), x.dtype) + 1
        return op(square + ops.identities(square) * steps, *[y] * len(others), **attrs)

    return op, build


UNARY = (
    "copy neg sign floor ceil rint trunc sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan "
    "asin acos atan sinh cosh tanh asinh atanh erf erfc erfinv lgamma digamma sigmoid"
)
BINARY = "add sub mul div floor_div mod power maximum minimum atan2"
CASES = dict(
    [
        *(unary(ops.BY_NAME[name]) for name in UNARY.split()),
        *map(on_definite, [ops.cholesky, ops.invert_lower, ops.slogdet]),
        on_definite(ops.solve, "b"),
        on_definite(ops.solve_triangular, "b", lower=True, unit=False),
        on_definite(ops.eigh, upper=False),
        (ops.qr, lambda x, y: ops.qr(x, complete=False)),
        (ops.svd, lambda x, y: ops.svd(x, vectors="reduced")),
        *((ops.BY_NAME[name], ops.BY_NAME[name]) for name in BINARY.split()),
        unary(ops.acosh, 1),
        unary(ops.relu, -0.5),
        unary(ops.abs_, -0.5),
        *(
            (op, lambda x, y, op=op: op(x, axes=(1,)))
            for op in (ops.sum_, ops.prod, ops.max_, ops.min_, ops.softmax, ops.log_softmax)
        ),
        *(
            (op, lambda x, y, op=op: op(x, axis=1))
            for op in (ops.cumsum, ops.cumprod, ops.cummax, ops.cummin)
        ),
        (ops.where, lambda x, y: ops.where(x < y, x, y * y)),
        (ops.cast, lambda x, y: ops.cast(x, dtype=dtypes.FLOAT64)),
        (ops.recurrence, lambda x, y: ops.recurrence(x, y, axis=1)),
        (ops.contract, lambda x, y: ops.contract(x, y, subscripts="ab,cb->ca")),
        (ops.reshape, lambda x, y: ops.reshape(x, shape=x.shape[::-1])),
        (ops.conform, lambda x, y: ops.conform(x, shape=x.shape, op="test")),
        (
            ops.permute,
            lambda x, y: ops.permute(ops.reshape(x, shape=(1, *x.shape)), order=(1, 2, 0)),
        ),
        (
            ops.broadcast,
            lambda x, y: ops.broadcast(ops.reshape(x, shape=(*x.shape, 1)), shape=(2, *x.shape, 3)),
        ),
        (ops.slice_, lambda x, y: ops.sliced(x, 1, 0, dims.ceil_divide(x.shape[1], 2), step=2)),
        (ops.pad, lambda x, y: ops.padded(x, 0, 1, 2 * x.shape[0] + 3, step=2)),
        (
            ops.update_slice,
            lambda x, y: ops.update_slice(framed(x), y, starts=(0, 1), steps=(1, 1)),
        ),
        (ops.concatenate, lambda x, y: ops.concatenate(x, y, x, axis=1)),
        (ops.windows, lambda x, y: ops.windows(framed(x), sizes=(2,), steps=(2,), dilations=(3,))),
        (
            ops.overlap_add,
            lambda x, y: ops.overlap_add(
                x, steps=(1,), dilations=(1,), shape=(x.shape[0] + x.shape[1] - 1,)
            ),
        ),
        (ops.gather, lambda x, y: ops.gather(x, indices(x, 2, 0, 2, 2), axes=(0,))),
        *((op, scatter(op)) for op in ops.of_kind(Kind.SCATTER)),
        (
            ops.cross_entropy,
            lambda x, y: ops.cross_entropy(framed(x), ops.iota(shape=x.shape[:1], axis=0)),
        ),
    ]
)
NEEDS_ROWS = {ops.gather, *ops.of_kind(Kind.SCATTER), ops.overlap_add}
NEEDS_COLUMNS = {ops.overlap_add}


@pytest.mark.parametrize("op", CASES, ids=str)
def test_matches_finite_differences(op):
    def function(x, y):
        return x.graph.core.wrap(CASES[op](x.node, y.node))

    random = np.random.default_rng(0)
    for rows, columns in SIZES:
        if (rows or op not in NEEDS_ROWS) and (columns or op not in NEEDS_COLUMNS):
            x, y = random.uniform(0.1, 0.9, (2, rows, columns))
            for shapes in None, [("n", "m")] * 2:
                gx.check_gradients(function, x, y, order=2, backend="numpy", shapes=shapes)


@pytest.mark.parametrize("op", [ops.prod, ops.cumprod], ids=str)
def test_products_divide_by_no_zero(op):
    x = [[4.0, 0.0, 5.0], [0.0, 3.0, 0.0]]
    gx.check_gradients(
        lambda x: x.graph.core.wrap(CASES[op](x.node, None)), x, order=3, backend="numpy"
    )


def test_every_primitive_with_a_derivative_is_covered():
    differentiable = {op for op in ops.BY_NAME.values() if op.differentiate and op.evaluator}
    assert differentiable <= CASES.keys()


def test_more_ties_than_float16_can_count_share_the_gradient():
    x = gx.Graph().input("x", 2**17, "float16")
    gradient = gx.vjp(x.max(), x, 2**10)[x].eval(x=np.ones(2**17))
    assert set(gradient.tolist()) == {2**-7}
