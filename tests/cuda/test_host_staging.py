"""An all-reduce on the GPU: its bucket goes to the host and back, and nothing else does."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.backends.cuda import call_plan
from graphcore.compilers.schedule.memory_plan import aligned
from graphcore.ir import ops
from tests.ranks import assert_as_one_process, compiled

pytestmark = pytest.mark.one_order

STATUS_BYTES = 16
RNG = np.random.default_rng(0)


def step(inputs, classes):
    g = gx.Graph(seed=0)
    x, y = g.input("x", ("batch", inputs)), g.input("y", ("batch",), "int64")
    loss = nn.cross_entropy(nn.Linear(g, inputs, classes)(x), y)
    updates = optim.SGD(g.parameters(), lr=0.5).step(gx.grad(loss, g.parameters()))
    batch = {"x": RNG.random((5, inputs), np.float32), "y": RNG.integers(classes, size=5)}
    return g, [loss], updates, batch


class Doubling:
    """The host of a rank whose only peer has the same shard."""

    def all_reduce(self, node, bucket):
        bucket *= 2

    def commit(self):
        pass


def test_a_step_stages_each_bucket_once_each_way_and_allocates_nothing(stand_in):
    g, outputs, updates, batch = step(16, 4)
    module, executable = compiled(g, outputs, updates, backend="cuda")
    run = executable.hosted({"batch": 5}, Doubling())
    arguments = (
        [batch["x"], batch["y"]],
        [g.core.variables.slots[node] for node in module.variables],
    )
    wanted = outputs[0].eval(**batch)
    np.testing.assert_allclose(run(*arguments)[0], wanted, rtol=1e-6)

    names = "allocations", "host_allocations", "copies_in", "bytes_in", "bytes_out"
    before = {name: getattr(stand_in, name) for name in names}
    run(*arguments)
    buckets = [ops.bucket_of(node).packed.nbytes for node in module.effects]
    assert {name: getattr(stand_in, name) - count for name, count in before.items()} == {
        "allocations": 0,
        "host_allocations": 0,
        "copies_in": 1 + len(buckets),
        "bytes_in": sum(aligned(x.nbytes) for x in batch.values()) + STATUS_BYTES + sum(buckets),
        "bytes_out": 2 * aligned(STATUS_BYTES) + sum(buckets) + (len(buckets) + 1) * STATUS_BYTES,
    }


def test_a_bucket_may_be_larger_than_a_staged_input(monkeypatch):
    monkeypatch.setattr(call_plan, "MAX_STAGED", 64)
    assert_as_one_process(*step(16, 4), counts=(3, 0, 2), backend="cuda")
