"""`vmap` and the derivatives that are made of it. The random graphs try them on every op."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import assert_close, refused, sample


def test_axes_in_and_out():
    g, a, b = gx.Graph(), sample((2, 3)), sample((4,))

    def function(pair, scale, *, shift):
        return {"outer": pair["a"][:, None] * pair["b"] * scale + shift, "same": pair["b"]}

    mapped = gx.vmap(function, ({"a": -1, "b": None}, None), {"outer": 1, "same": None})
    found = mapped({"a": g.constant(a), "b": g.constant(b)}, 2, shift=1)
    assert_close(found["outer"].eval(), a[:, :, None] * b * 2 + 1)
    assert_close(found["same"].eval(), b)


def test_gradients_of_each_example(backend):
    g = gx.Graph(seed=0)
    table, conv = nn.Embedding(g, 5, 3), nn.Conv1d(g, 4, 2, 2)
    ids, data = g.input("ids", ("n", 4), "int64"), np.array([[0, 1, 1, 4], [3, 3, 3, 2]])

    def gradients(row):
        return gx.grad((conv(table(row)) ** 2).sum(), g.parameters())

    found = g.compile(gx.vmap(gradients)(ids), backend=backend)(data)
    for at, row in enumerate(data):
        for weight, wanted in gradients(g.constant(row)).items():
            np.testing.assert_allclose(found[weight][at], wanted.eval(), 1e-4, 1e-5)


def test_each_example_takes_its_own_branches_and_steps(backend):
    g, table = gx.Graph(), [5, 6]

    def function(n):
        power = gx.while_loop(lambda x: x < n, lambda x: x * 2, g.constant(1))
        return power + gx.cond(n < 2, lambda: g.constant(table)[n], lambda: 0)

    program = g.compile(gx.vmap(function)(g.input("n", ("count",), "int64")), backend=backend)
    assert program([1, 9, 0, 3]).tolist() == [7, 16, 6, 4]


def test_each_example_has_its_own_draws_at_each_step():
    g = gx.Graph(seed=0)
    draws = gx.vmap(lambda x: gx.scan(lambda *_: (None, g.normal(2)), None, x)[1])(g.ones((3, 4)))
    program = g.compile(draws, backend="numpy")
    assert len(np.unique([program(), program()])) == 2 * 3 * 4 * 2


def test_a_custom_gradient_sees_one_example():
    @gx.custom_gradient(lambda g, y, x: g / gx.norm(g))
    def normalized_backwards(x):
        return x

    g = gx.Graph()
    x, weights = g.ones((2, 2)), [[3, 4], [0, 5]]
    found = gx.vjp(gx.vmap(normalized_backwards)(x), x, weights)[x].eval()
    assert_close(found, np.float32([[0.6, 0.8], [0, 1]]))


@pytest.mark.parametrize("rows", [2, 7])
def test_a_jacobian_by_rows_and_by_columns(rows, backend):
    g, matrix, data = gx.Graph(), sample((rows, 3)), sample((3,))
    x, unused = g.input("x", (3,)), g.ones(1)
    blocks = gx.jacobian(gx.sin(g.constant(matrix) @ x), [x, unused])
    found, zeros = g.compile([blocks[x], blocks[unused]], backend=backend)(data)
    np.testing.assert_allclose(found, np.cos(matrix @ data)[:, None] * matrix, 1e-4, 1e-6)
    assert zeros.tolist() == [[0]] * rows


def test_a_hessian_has_a_block_for_each_pair():
    g = gx.Graph()
    x, y = g.input("x", ("n",)), g.constant(3.0)
    blocks = gx.hessian((x**2).sum() * y, [x, y])
    found = g.compile([blocks[x], blocks[x, y], blocks[y]], backend="numpy")([1, 2])
    assert [each.tolist() for each in found] == [[[6, 0], [0, 6]], [2, 4], 0]


def test_jvp_has_the_structure_of_its_outputs():
    g = gx.Graph()
    x, y = g.constant([1.0, 2.0]), g.constant(3.0)
    found = gx.jvp({"product": x * y, "x": x, "flat": gx.floor(x)}, [x, y], [[1, 0], 10])
    values = {name: tangent.eval().tolist() for name, tangent in found.items()}
    assert values == {"product": [13, 20], "x": [1, 0], "flat": [0, 0]}


def test_bad_arguments():
    g = gx.Graph()
    x, norm = g.ones((2, 3, 4)), nn.BatchNorm1d(g, 4)
    with refused(ValueError, "vmap: the arguments have 2, 3 examples"):
        gx.vmap(gx.add)(x, x[0])
    with refused(ValueError, "vmap: in_axes, .* does not have the structure"):
        gx.vmap(gx.add, (0,))(x, x)
    with refused(ValueError, "vmap: out_axes is None for a result that differs"):
        gx.vmap(gx.exp, out_axes=None)(x)
    with refused(ValueError, "vmap: each example would update 'batch_norm.running_mean'"):
        gx.vmap(lambda x: norm(x, training=True))(x)
    with refused(ValueError, r"jvp: the tangent of .* cannot be f32\[3, 4\]"):
        gx.jvp(x * 2, x, x[0])
