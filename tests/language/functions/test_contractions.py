import numpy as np
import pytest

import graphcore as gx
from graphcore.ir.node import ancestry
from tests.language.functions.oracle import FLOATS, agree, compute, differentiates, refused

# On a: [2, n, m], b: [m, 3] and c: [n, n].
PRODUCTS = [
    lambda xp, a, b, c: a @ b,
    lambda xp, a, b, c: c @ a,
    lambda xp, a, b, c: a @ b[:, 0],
    lambda xp, a, b, c: b[:, 0] @ a.mT,
    lambda xp, a, b, c: b[:, 0] @ b[:, 1],
    lambda xp, a, b, c: a[:, None] @ a.mT,
    lambda xp, a, b, c: xp.dot(c, a),
    lambda xp, a, b, c: xp.dot(c, 2.0),
    lambda xp, a, b, c: xp.outer(b, c),
    lambda xp, a, b, c: xp.tensordot(a, b, 1),
    lambda xp, a, b, c: xp.tensordot(a, a, ([2, 0], [-1, 0])),
]
EINSUMS = [
    lambda xp, a, b, c: xp.einsum("bij,jk", a, b),
    lambda xp, a, b, c: xp.einsum("bij, jk -> kb", a, b),
    lambda xp, a, b, c: xp.einsum("zAb", a),
    lambda xp, a, b, c: xp.einsum("ii", c),
    lambda xp, a, b, c: xp.einsum("ii,bij->ji", c, a),
    lambda xp, a, b, c: xp.einsum("...j,...j->...", a, a[0]),
    lambda xp, a, b, c: xp.einsum("b...,b...", a, a[:, :1, None].sum(1)),
    lambda xp, a, b, c: xp.einsum("jk,jk->jk", b, b[:, :1]),
    lambda xp, a, b, c: xp.einsum("jk,jk->j", b, b[:, :1]),
    lambda xp, a, b, c: xp.einsum("hi,bij,jk,lk,->bhl", c, a, b, b, 0.5),
    lambda xp, a, b, c: xp.einsum("jk,jk,jk,il->", b, b, b, c),
]
SHAPES = (2, "n", "m"), ("m", 3), ("n", "n")


def test_values(backend):
    agree(backend, PRODUCTS, *SHAPES)
    agree(backend, EINSUMS, *SHAPES, dtype="float64")


@pytest.mark.parametrize("dtype", [*FLOATS[:2], "bool", "int8", "uint64"])
def test_each_dtype(backend, dtype):
    cases = [PRODUCTS[0], EINSUMS[1], lambda xp, a, b, c: xp.einsum("hi,bij,jk", c, a, b)]
    agree(backend, cases, *SHAPES, dtype=dtype)


def test_gradients(backend):
    differentiates(backend, PRODUCTS + EINSUMS, *SHAPES, size={"n": 2, "m": 3})


def test_einsum_takes_the_cheap_order():
    g = gx.Graph()
    a, v = g.input("a", ("n", "n")), g.input("v", "n")
    nodes = ancestry([gx.einsum("ij,jk,k->i", a, a, v).node])
    assert [node.ndim for node in nodes if node.op.name == "contract"] == [1, 1]


def test_an_inner_size_of_one_does_not_broadcast(backend):
    g = gx.Graph()
    a, b = g.input("a", (2, 1)), g.input("b", ("n", 3))
    program = g.compile([a @ b, b.T @ a.T], backend=backend)
    direct, transposed = program(a=[[1], [2]], b=[[1, 2, 3]])
    assert direct.tolist() == transposed.T.tolist() == [[1, 2, 3], [2, 4, 6]]
    for rows in 0, 2:
        with refused(ValueError, f"matmul: .* n = {rows}"):
            program(a=[[1], [2]], b=np.ones((rows, 3)))


@pytest.mark.parametrize("depth", [1, 3])
def test_a_sum_of_negative_zeros_is_zero(backend, depth):
    g = gx.Graph()
    a, b = g.input("a", (2, depth)), g.input("b", (depth, 2))
    found = g.compile(a @ b, backend=backend)(a=-np.ones(a.shape), b=np.zeros(b.shape))
    assert not np.signbit(found).any()


def test_bad_products():
    g = gx.Graph()
    x = g.input("x", ("batch", 64))
    with refused(
        ValueError, r"matmul: cannot multiply f32\[batch, 64\] by f32\[32, 10\]: the inner"
    ):
        x @ g.ones((32, 10))
    with refused(ValueError, "matmul: .* the inner sizes, 64 and 1, differ"):
        x @ g.ones((1, 10))
    with refused(ValueError, "matmul: .* the batch sizes do not broadcast"):
        g.ones((2, 1, 1)) @ g.ones((3, 1, 1))
    with refused(ValueError, "matmul: .* a scalar has no axis"):
        x @ 2
    with refused(ValueError, r"dot: the axes \[1\] of f32\[batch, 64\] do not match"):
        x.dot(g.ones(3))
    with refused(IndexError, "tensordot: axis -3 is out of range"):
        gx.tensordot(x, x, 3)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij,jk->ik->i", "malformed"),
        ("i1,jk", "malformed"),
        ("i..,jk", "malformed"),
        ("...i...,jk", "malformed"),
        ("ij,jk->i,k", "malformed"),
        ("ij", "takes 1 operands, not 2"),
        ("ijk,jk", r"'ijk', .* does not fit the axes of f32\[2, 3\]"),
        ("i,jk", "'i', .* does not fit"),
        ("ij,jk->iz", "label 'z', .* is in no operand"),
        ("ij,jk->ii", "label 'i', .* is repeated"),
        ("...j,jk->k", "needs a `...`"),
        ("ij,ik", r"gives 'i' the sizes \[2, 3\]"),
        ("...,...", "gives an axis of `...` the sizes"),
        ("ii,jk", "the axes labelled 'i' .* differ"),
    ],
)
def test_bad_subscripts(subscripts, message):
    with refused(ValueError, f"einsum: .*{message}"):
        compute(
            "numpy",
            lambda a, b: gx.einsum(subscripts, a, b),
            np.ones((2, 3), "f"),
            np.ones((3, 4), "f"),
        )
