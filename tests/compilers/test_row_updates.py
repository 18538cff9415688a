import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim

ROWS, WIDTH = 20_000, 4

STEPS = {
    "SGD": lambda w, grads: optim.SGD([w], 0.1).step(grads),
    "AdaGrad": lambda w, grads: optim.AdaGrad([w], 0.1).step(grads),
    "RMSprop": lambda w, grads: optim.RMSprop([w], momentum=0.5, skip_zero_grads=True).step(grads),
    "SparseAdam": lambda w, grads: optim.SparseAdam([w], 0.1).step(grads),
    "by hand": lambda w, grads: {w: w - 0.1 * grads[w]},
}
DENSE = {
    "momentum": lambda w, grads: optim.SGD([w], 0.1, momentum=0.9).step(grads),
    "decay": lambda w, grads: optim.SGD([w], 0.1, weight_decay=0.1).step(grads),
    "Adam": lambda w, grads: optim.Adam([w]).step(grads),
    "not finite": lambda w, grads: {w: w - np.inf * grads[w]},
}


def trained(step, backend, dtype="float32", **options):
    """Returns the program, and the table after some steps that look rows up twice over."""
    g, rng = gx.Graph(seed=0), np.random.default_rng(0)
    table = nn.Embedding(g, ROWS, WIDTH, padding_idx=2, dtype=dtype)
    first, second = g.input("first", ("n", 2), "int64"), g.input("second", ("n",), "int64")
    loss = gx.sin(table(first) * table.weight[second][:, None]).sum()
    updates = step(table.weight, gx.grad(loss, [table.weight]))
    program = g.compile([], updates=updates, backend=backend, **options)
    for n in 30, 0, 1, 9:
        program(first=rng.integers(12, size=(n, 2)), second=rng.integers(-5, 12, n))
    return program, table.weight.get()


def makes_a_table(program):
    whole = (x for x in program.module.live_nodes() if x.shape[:1] == (ROWS,))
    return any(node.op.name not in ("variable", "scatter_set") for node in whole)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_costs_its_rows_and_gives_the_same(name, backend):
    options = {"passes": ["default", "row_updates", "dead_code"]} if backend == "numpy" else {}
    program, found = trained(STEPS[name], backend, **options)
    assert not makes_a_table(program)
    if backend == "numba":
        assert program.scratch_bytes(n=30) < ROWS
    np.testing.assert_allclose(found, trained(STEPS[name], "numpy")[1], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", DENSE)
def test_a_step_that_moves_other_rows_stays_whole(name):
    assert makes_a_table(trained(DENSE[name], "numpy", passes=["default", "row_updates"])[0])


def test_a_table_of_halves_is_updated_by_rows_with_its_master_copy():
    program, found = trained(STEPS["SGD"], "numpy", "bfloat16", passes=["default", "row_updates"])
    assert not makes_a_table(program)
    np.testing.assert_array_equal(found, trained(STEPS["SGD"], "numpy", "bfloat16")[1])


def test_sparse_adam_refuses_a_dense_gradient():
    w = gx.Graph().parameter("w", np.ones((3, 2)))
    with pytest.raises(gx.UsageError, match="give that parameter to Adam"):
        optim.SparseAdam([w]).step(gx.grad((w * w).sum(), [w]))


@pytest.mark.parametrize("scale", [None, 0.5])
def test_sparse_adam_leaves_a_table_that_the_loss_does_not_use(scale):
    g = gx.Graph()
    used, unused = (g.parameter(name, np.ones((3, 1))) for name in "ab")
    grads = gx.grad(used[[1]].sum(), [used, unused], missing="zeros")
    opt = optim.SparseAdam([used, unused], lr=0.25, weight_decay=0.5)
    updates = opt.step({w: x * scale for w, x in grads.items()} if scale else grads)
    g.compile([], updates=updates, backend="numpy")()
    np.testing.assert_allclose(used.get(), [[1], [0.75], [1]], 1e-6)
    assert (unused.get() == 1).all()
