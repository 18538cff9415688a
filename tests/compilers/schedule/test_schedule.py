import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.compilers.schedule.memory_plan import lifetimes
from graphcore.compilers.schedule.schedule import build_schedule


def scheduled(g, outputs=(), updates=None):
    passes = ["default", "fuse"]
    return build_schedule(
        g.compile(outputs, updates=updates, backend="numpy", passes=passes).module
    )


def written(plan, kernel):
    return {plan.alias_targets[store.buffer] for store in kernel.stores if not store.buffer.local}


def test_an_elementwise_update_is_made_in_place():
    g = gx.Graph()
    x = g.state("x", np.ones(9, "float32"))
    plan = scheduled(g, updates={x: x * 2})
    assert [written(plan, kernel) for kernel in plan.kernels] == [set(plan.variables)]


def test_an_update_that_reads_other_elements_is_copied_in_afterwards():
    g = gx.Graph()
    x = g.state("x", np.ones(9, "float32"))
    plan = scheduled(g, updates={x: x + x[::-1]})
    assert [kernel.ops for kernel in plan.kernels] == [("add",), ("copy",)]
    assert len(lifetimes(plan)) == 1


def test_a_loop_of_one_step_does_not_overwrite_what_its_row_has_yet_to_read():
    g = gx.Graph()
    old = g.state("old", np.array([[1], [2]], "float32"))
    new = gx.cumsum(g.input("x", (2, 1)), 1)
    change = g.compile(new - old, updates={old: new})([[10], [30]])
    assert (change.tolist(), old.get().tolist()) == ([[9], [28]], [[10], [30]])


def test_updating_slices_costs_the_slices():
    g = gx.Graph()
    cache, row = g.state("cache", np.zeros((1000, 8), "float32")), g.input("row", (8,))
    plan = scheduled(g, updates={cache: cache.at[g.dim("at")].set(row).at[0].set(-row)})
    assert [[axis.extent for axis in kernel.rows] for kernel in plan.kernels] == [[8], [8]]
    assert not lifetimes(plan)


def test_no_variable_is_written_before_the_last_check():
    g = gx.Graph()
    count, table = g.state("count", np.zeros(3)), g.input("table", (5,))
    picked = table[(gx.exp(table) @ g.ones((5, 2))).astype("int64")]
    plan = scheduled(g, picked, {count: count + 1})
    checks = [at for at, kernel in enumerate(plan.kernels) if kernel.failures]
    [write] = [at for at, k in enumerate(plan.kernels) if written(plan, k) & set(plan.variables)]
    assert max(checks) < write


def test_a_training_step_updates_each_weight_in_the_matmul_of_its_gradient():
    g = gx.Graph()
    model = nn.Sequential(nn.Linear(g, 8, 16), nn.ReLU(), nn.Linear(g, 16, 4))
    loss = nn.cross_entropy(model(g.input("x", ("n", 8))), g.input("y", ("n",), "int64"))
    updates = optim.RMSprop(model.parameters()).step(gx.grad(loss, model.parameters()))
    plan = scheduled(g, loss, updates)
    writers = [kernel for kernel in plan.kernels if written(plan, kernel) & set(plan.variables)]
    assert sorted(kernel.ops[0] for kernel in writers) == ["contract", "contract", "sum", "sum"]
    assert all(written(plan, kernel) <= set(plan.variables) for kernel in writers)


@pytest.mark.parametrize(
    "update",
    [
        lambda c, i: c.at[i].set(c[i] * 0.5 + 1),
        lambda c, i: c.at[1].set(c[0]).at[2].set(c[1]),
        lambda c, i: c.at[gx.stack([i, i])].add(c[:2]),
    ],
)
def test_a_slice_that_is_made_from_its_own_variable_costs_the_slice(update):
    g, start = gx.Graph(), np.arange(80_000, dtype="float32").reshape(-1, 8)
    cache, i = g.state("cache", start), g.input("i", (), "int64")
    expected = update(cache, i).eval(i=1)
    program = g.compile(updates={cache: update(cache, i)})
    assert program.scratch_bytes() < 1000
    program(i=1)
    np.testing.assert_array_equal(cache.get(), expected)


@pytest.mark.parametrize("scan", [gx.cumsum, gx.cummax])
def test_a_later_statement_of_the_writer_sees_the_old_value(scan):
    g = gx.Graph()
    v, x = g.state("v", np.full((5, 1), 100, "float32")), g.input("x", (5, 1))
    new = scan(x, 1)
    assert (g.compile(new - v, updates={v: new})(np.ones((5, 1))) == -99).all()


@pytest.mark.parametrize("twice", [False, True])
def test_an_output_with_its_channels_moved_last_is_stored_once(backend, twice):
    g, rng = gx.Graph(), np.random.default_rng(0)
    x = g.input("x", (2, 5, 4, 16)).transpose(0, 3, 1, 2)
    y = gx.tanh(nn.conv2d(x, g.parameter("w", rng.normal(size=(16, 16, 1, 1)).astype("float32"))))
    outputs = [y.transpose(0, 2, 3, 1), gx.exp(y).sum(2), *[y] * twice]
    program, data = g.compile(outputs, backend=backend), rng.normal(size=(2, 5, 4, 16))
    for found, output in zip(program(data), outputs, strict=True):
        np.testing.assert_allclose(found, output.eval(data), rtol=1e-5, atol=1e-5)
    if backend == "numba":
        stores = [x for kernel in build_schedule(program.module).kernels for x in kernel.stores]
        assert sum(store.buffer.spec.size == y.size for store in stores) == 1 + twice
