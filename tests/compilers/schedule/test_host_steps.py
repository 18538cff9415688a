"""Host steps: where they fall among the kernels, and where their buckets lie."""

import threading

import numpy as np

import graphcore as gx
from graphcore import nn, optim
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.compilers.schedule.steps import HostCall
from tests.ranks import compiled, cut, on_ranks

BATCH = {"x": np.ones((4, 3), np.float32), "y": np.array([0, 1, 1, 0])}


def step():
    g = gx.Graph(seed=0)
    x, y = g.input("x", ("batch", 3)), g.input("y", ("batch",), "int64")
    loss = nn.cross_entropy(nn.Linear(g, 3, 2)(x), y)
    return g, [loss], optim.SGD(g.parameters(), lr=0.5).step(gx.grad(loss, g.parameters()))


def test_kernels_write_gradients_straight_into_the_bucket():
    plan = build_schedule(compiled(*step())[0])
    *_, last, commit = (each for each in plan.steps if isinstance(each, HostCall))
    writers = [k for k in plan.steps if last.bucket in map(plan.alias_targets.get, k.written)]
    assert sorted(kernel.ops[-1] for kernel in writers) == ["all_reduce", "contract", "sum", "sum"]
    assert last.bucket not in plan.given
    updates = [
        k for k in plan.steps if {*map(plan.alias_targets.get, k.written)} & {*plan.variables}
    ]
    assert min(map(plan.steps.index, updates)) > plan.steps.index(commit)


def test_a_deeper_network_keeps_no_more_gradients_of_activations():
    def scratch_rows(layers):
        g = gx.Graph(seed=0)
        x = g.input("x", ("batch", 8))
        for _ in range(layers):
            x = gx.tanh(nn.Linear(g, 8, 8)(x))
        updates = optim.SGD(g.parameters(), lr=0.5).step(gx.grad(x.sum(), g.parameters()))
        return round(compiled(g, [], updates)[1].scratch_bytes({"batch": 4096}) / (4096 * 8 * 4))

    assert scratch_rows(8) - scratch_rows(4) == 4


def test_the_host_is_given_the_arena_itself_with_zeros_between_the_parts():
    [outcome] = on_ranks(*step(), [BATCH])
    node, bucket = outcome.steps[-2]
    assert bucket.base.nbytes > bucket.nbytes
    assert not bucket[int(node.operands[0].spec.size) : 16].any()


def test_a_check_that_fails_on_one_rank_leaves_every_variable_as_it_was(backend):
    g, outputs, updates = step()
    shards = cut(BATCH | {"y": np.array([0, 1, 1, 7])}, 2, 2)
    good, bad = on_ranks(g, outputs, updates, shards, backend=backend)
    assert isinstance(good.outputs, threading.BrokenBarrierError)
    assert "the label 7 is out of range" in str(bad.outputs)
    for variable in updates:
        np.testing.assert_array_equal(good.variables[variable], variable.get())


def test_a_check_after_the_last_all_reduce_comes_before_any_rank_writes(backend):
    g = gx.Graph()
    y, calls = g.input("y", ("batch",), "int64"), g.state("calls", 0)
    picked = g.arange(3)[y + y.sum()]
    shards = [{"y": np.array([-2])}, {"y": np.array([3])}]
    good, bad = on_ranks(g, [picked], {calls: calls + 1}, shards, backend=backend)
    assert isinstance(bad.outputs, gx.BoundsError)
    assert (len(good.steps), good.variables[calls]) == (1, 0)


def test_a_bucket_can_be_an_output_and_a_next_value(backend):
    g = gx.Graph()
    x, held = g.input("x", ("batch", 3)), g.state("held", np.zeros(3, np.float32))
    for outputs, updates in ([x.sum(0)], None), ([], {held: x.sum(0)}):
        for outcome in on_ranks(g, outputs, updates, cut({"x": BATCH["x"]}, 1, 3), backend=backend):
            [total] = [*outcome.outputs, *outcome.variables.values()]
            assert total.tolist() == [4, 4, 4]
