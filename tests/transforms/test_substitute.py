import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.ir import ops


def test_replaces_all_at_once_and_leaves_the_originals():
    g = gx.Graph()
    a, b, unused = g.input("a", ()), g.input("b", ()), g.input("unused", ())
    middle, apart = a - b, g.constant(1.0) + 1
    new = gx.substitute({"y": middle * 2, "rest": (apart, a)}, {a: b, b: a + 10, unused: 0})
    assert new["y"].eval(a=1, b=3) == -16
    assert new["rest"][0] is apart
    assert new["rest"][1] is b
    assert middle.eval(a=1, b=3) == -2
    assert gx.substitute(middle * 2, {middle: 4}).eval() == 8


def model(x):
    rows = x.shape[0]
    scores = nn.softmax(x @ x.T + x.graph.arange(rows), axis=0)
    y = gx.pad(scores[::2], 1).reshape(-1).cumsum(0) / rows + x.var()
    return [y, gx.grad((y * y).sum(), x)[x]]


@pytest.mark.parametrize("rows", [1, 5, "m", "doubled"])
def test_a_named_dim_takes_the_new_size(rows):
    g = gx.Graph()
    x = g.input("x", ("n", 2))
    fed = np.random.default_rng(0).normal(size=(1 if rows == 1 else 5, 2))
    if rows == "doubled":
        new, inputs = gx.concatenate([x, x * 2]), {"x": fed}
    else:
        new, inputs = g.input("z", (rows, 2)), {"z": fed}
    found = gx.substitute(model(x), {x: new})
    for result, expected in zip(found, model(new), strict=True):
        np.testing.assert_allclose(result.eval(inputs), expected.eval(inputs), rtol=1e-5, atol=1e-6)


def test_a_layer_with_a_draw_runs_at_the_new_size(backend):
    g = gx.Graph(seed=0)
    x, z = g.input("x", ("n", 4)), g.input("z", ("m", 4))
    y = nn.dropout(nn.Linear(g, 4, 3)(x), 0.5, training=True)
    fed = np.ones((6, 4))
    expected = y.eval(x=fed)
    found = g.compile(gx.substitute(y, {x: z}), backend=backend)(z=fed)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_an_input_that_stays_has_to_match_only_where_they_meet():
    g = gx.Graph()
    x, stays, z = g.input("x", ("n",)), g.input("stays", ("n",)), g.input("z", ("m",))
    apart, met = gx.substitute([x.mean() + stays.mean(), x + stays], {x: z})
    assert apart.eval(z=[1, 2, 3], stays=[10]) == 12
    assert met.eval(z=[1], stays=[10]) == 11
    with pytest.raises(gx.ShapeError, match="substitute"):
        met.eval(z=[1, 2, 3], stays=[10])


def test_a_copied_state_update_follows_the_original():
    g = gx.Graph()
    x, z, average = g.input("x", ()), g.input("z", ()), g.state("average", 8.0)
    y = g.core.wrap(ops.with_update(x.node, average.node, (average * 0.5 + x).node))
    g.compile([y, gx.substitute(y, {x: z})], backend="numpy")(x=2, z=1)
    assert average.get() == (8 * 0.5 + 2) * 0.5 + 1
    assert not g.compile(gx.substitute(y, {average: z}), backend="numpy").updates


def test_copies_of_state_updates_keep_their_sequence():
    g = gx.Graph()
    x, z, norm = g.input("x", (2, 1)), g.input("z", (2, 1)), nn.BatchNorm1d(g, 1, momentum=0.5)
    first, second = norm(x, training=True), norm(x * 3, training=True)
    g.compile(gx.substitute([second, first], {x: z}), backend="numpy")(z=[[3], [5]])
    assert norm.running_mean.get() == (0 + 4) / 2 / 2 + 12 / 2


def test_stacked_diamonds_are_built_once_with_their_lines():
    g = gx.Graph()
    y = x = g.input("x", ())
    for _ in range(600):
        y = gx.maximum(-y, abs(y))
    new = gx.substitute(y, {x: -3})
    assert (new.eval(), new.node.source) == (3, y.node.source)


@pytest.mark.parametrize(
    ("new", "error"),
    [
        (lambda g: g.zeros((3, 3)), gx.ShapeError),
        (lambda g: g.zeros(2), gx.ShapeError),
        (lambda g: g.zeros((3, 2), "float64"), gx.DTypeError),
        (lambda g: gx.Graph().zeros((3, 2)), gx.UsageError),
    ],
)
def test_a_misfit_is_refused(new, error):
    g = gx.Graph()
    x = g.input("x", ("n", 2))
    with pytest.raises(error, match="substitute: "):
        gx.substitute(x + 1, {x: new(g)})
