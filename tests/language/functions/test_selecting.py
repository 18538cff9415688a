"""Sizes that depend on values."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore import nn
from graphcore.cli import main

RNG = np.random.default_rng(0)
SAMPLES = [RNG.integers(-2, 3, (rows, 3, 2)).astype("float32") for rows in (4, 0, 1, 9)]
SAMPLES.append(np.zeros((2, 3, 2), "float32"))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.nonzero(x),
        lambda m, x: [x[x > 0], x[x[:, 0, 0] > 0], x[x[..., 0] < 1], x[:, [True, False, True]]],
        lambda m, x: [x[..., x.sum((0, 1)) > 0], x[None, :, x.sum((0, 2)) > 0, 1]],
        lambda m, x: [(y := x[x != 0])[y > 1] * 2, m.cumsum(y) + m.ones_like(y), m.sort(y)[::-1]],
        lambda m, x: m.unique(x, True, True, True),
        lambda m, x: [*m.unique(x[:, 0], True, True, True, 0), m.unique(x[:, :, 0] > 0, axis=0)],
    ],
)
def test_one_compile_gives_numpys_results(function, backend):
    g = gx.Graph()
    program = g.compile(function(gx, g.input("x", ("n", 3, 2))), backend=backend)
    for x in SAMPLES:
        for found, expected in zip(program(x), function(np, x), strict=True):
            assert_array_equal(found, expected, strict=True)


def test_nans_are_one_element_and_so_are_the_zeros():
    x = np.float32([np.nan, -0.0, 1, np.nan, 0, -np.inf])
    values, counts = gx.unique(gx.Graph().constant(x), return_counts=True)
    assert_array_equal(values.eval(), np.unique(x))
    assert counts.eval().tolist() == [1, 2, 1, 2]


def test_writes_through_a_mask_and_gradients(backend):
    g = gx.Graph()
    x = g.input("x", ("n",))
    y = x.at[x < 0].set(0).at[x > 2].add(x[x > 2] ** 2)
    loss = y.sum() + (gx.unique(x) * 10).sum()
    found = g.compile([y, gx.grad(loss, x)[x]], backend=backend)([3, -1, 1, 3])
    assert [each.tolist() for each in found] == [[12, 0, 1, 12], [17, 10, 11, 7]]


def test_a_size_from_a_value_needs_no_operand_that_has_it(backend):
    g = gx.Graph()
    n = g.dim(g.input("counts", (2,), "int32").sum())
    program = g.compile([g.arange(n), g.zeros((n - 1, 2)), g.constant(n)], backend=backend)
    assert [x.shape for x in program([1, 2])] == [(3,), (2, 2), ()]
    with pytest.raises(gx.ShapeError, match="negative"):
        program([0, 0])


@pytest.mark.parametrize(
    ("count", "error"), [(-1, gx.ShapeError), (2**50, MemoryError), (9, IndexError)]
)
def test_a_bad_size_raises_and_changes_nothing(count, error, backend):
    g = gx.Graph()
    calls, n = g.state("calls", 0), g.dim(g.input("n", (), "int64") + 0)
    y = gx.cumsum(g.arange(n)) if error is MemoryError else g.arange(5)[:n]
    program = g.compile(y, updates={calls: calls + 1}, backend=backend)
    assert program(2).tolist() == [0, 1]
    with pytest.raises(error, match=r"test_selecting\.py"):
        program(count)
    assert calls.get() == 1


def test_stages_share_a_draw_a_loop_and_the_weights(backend):
    g = gx.Graph(seed=0)
    layer, noise = nn.Linear(g, 4, 4), g.normal((50, 4))
    last, rows = gx.scan(lambda total, row: (total + row, layer(row)), g.zeros(4), noise)
    chosen = layer(rows[rows[:, 0] > 0]) + last
    program = g.compile([chosen, noise], backend=backend)
    w, b = layer.weight.get(), layer.bias.get()
    for _ in range(2):
        found, drawn = program()
        rows = drawn @ w.T + b
        assert_allclose(found, rows[rows[:, 0] > 0] @ w.T + b + drawn.sum(0), atol=1e-4)
    assert len(program.profile()) == len(program.kernels)


def test_rewrites_bind_dims_of_their_own():
    g = gx.Graph(seed=0)
    x, z, layer = g.input("x", ("n", 64)), g.input("z", ("m", 64)), nn.Linear(g, 64, 64)
    h = layer(x)
    y = gx.concatenate([h[h > 0], g.zeros(h[h > 1].shape)])
    first, second = RNG.normal(size=(2, 64)), RNG.normal(size=(300, 64))
    both = g.compile([y, gx.substitute(y, {x: z})])(x=first, z=second)
    assert [len(found) for found in both] == [len(y.eval(first)), len(y.eval(second))]
    rounded, chosen = gx.quantize_weights([h, h[h > 0]])
    rounded, chosen = g.compile([rounded, chosen])(second)
    assert_array_equal(chosen, rounded[rounded > 0])


def test_a_kept_selection_can_be_cut_off():
    g = gx.Graph()
    x = g.input("x", ("n",))
    chosen = x[x > 0]
    later = chosen[chosen > 1] * 2
    g.compile([], keep=chosen)([1, -1, 3])
    gx.delete_inputs(chosen)
    assert later.eval().tolist() == [6]


@pytest.mark.parametrize("suffix", [".gx", ".gxb"])
def test_it_saves_loads_and_draws(suffix, tmp_path, capsys):
    g = gx.Graph()
    x = g.input("x", ("n",))
    g.save(path := tmp_path / f"a{suffix}", {"y": x[x > 0], "ones": g.ones(gx.unique(x).shape)})
    for command in (
        ["optimize", "-o", path],
        ["dump", "--stage", "code", "--format", "html"],
        ["dump"],
    ):
        with pytest.raises(SystemExit, match="0"):
            main([command[0], str(path), *map(str, command[1:])])
        loaded = gx.load(path)
        assert loaded.outputs["ones"].eval([1, -1, 1]).tolist() == [1, 1]
        y = loaded.outputs["y"]
        assert loaded.compile(y[y < 3])([1, -1, 5]).tolist() == [1]
    assert "bind_dim" in capsys.readouterr().out


def test_check_finite_names_the_op():
    g = gx.Graph()
    x = g.input("x", ("n",))
    with pytest.raises(FloatingPointError, match="log gave"):
        g.compile(gx.log(x[x < 1]), check_finite=True)([2, -1])


def test_what_cannot_hold_such_a_size_says_so():
    g = gx.Graph()
    x = g.input("x", ("batch", 3))
    with pytest.raises(gx.UsageError, match="inside scan"):
        gx.vmap(lambda row: row[row > 0])(x)
    with pytest.raises(gx.UsageError, match="sharded"):
        g.compile(x[x > 0].sum(), shard="batch")
    with pytest.raises(IndexError, match="does not fit"):
        x[:, g.input("mask", (4,), "bool")]
    with pytest.raises(gx.DTypeError, match="one integer"):
        g.dim(x.sum())
    assert (
        gx.scan(lambda total, item: (total + item, None), 0.0, x[x > 0])[0].eval([[1, -2, 3]]) == 4
    )


def test_a_graph_does_not_keep_selections_that_nothing_uses():
    g = gx.Graph()
    x = g.input("x", ("n",))
    size = x[x > 0].shape[0]
    x[x < 0]
    gc.collect()
    assert list(g.core.tensors.binders) == [size.name]
