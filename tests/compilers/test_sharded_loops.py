"""Loops and branches in a program that is split over ranks."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.ir import ops
from tests.ranks import assert_as_one_process, compiled

BATCH = {"x": np.random.default_rng(0).normal(size=(7, 3, 4)).astype(np.float32)}


def trained(loss_of, backend="numpy"):
    """Checks a step against one process, and returns how many loops each rank runs."""
    g = gx.Graph(seed=0)
    loss = loss_of(g, g.input("x", ("batch", "length", 4)))
    updates = optim.SGD(g.parameters(), lr=0.5).step(gx.grad(loss, g.parameters()))
    assert_as_one_process(g, [loss], updates, BATCH, (4, 0, 3), backend)
    module, _ = compiled(g, [loss], updates, backend="numpy")
    return sum(node.op is ops.scan for node in module.nodes)


def test_a_recurrent_layer(backend):
    def loss_of(g, x):
        layer = nn.LSTM(g, 4, 5, 2, batch_first=True, dropout=0.3)
        return (layer(x, training=True)[0] ** 2).mean()

    assert trained(loss_of, backend) == 4


def test_a_body_that_draws_branches_and_carries_its_loss():
    def loss_of(g, x):
        layer = nn.Linear(g, 4, 4)

        def step(state, at):
            h = gx.cond(at > 0, gx.remat(layer), gx.tanh, nn.dropout(state[0], training=True))
            return (h, state[1] + (h**2).mean()), None

        return gx.scan(step, (x[:, 0], 0.0), g.arange(x.shape[1]))[0][1]

    assert trained(loss_of) == 2


def test_examples_that_each_take_their_own_branch():
    def loss_of(g, x):
        layer = nn.Linear(g, 4, 4)
        return gx.vmap(lambda row: gx.cond(row[0] > 0, layer, gx.tanh, row))(x[:, 0]).mean()

    assert trained(loss_of) == 2


def test_a_scan_whose_steps_need_every_rank_is_unrolled():
    def loss_of(g, x):
        norm = nn.BatchNorm1d(g, 4)
        last, _ = gx.scan(lambda h, _: (gx.tanh(norm(h, training=True)), None), x[:, 0], length=2)
        return (last * x[:, 1]).mean()

    assert trained(loss_of) == 0


@pytest.mark.parametrize(
    ("loop", "reason"),
    [
        (lambda x: gx.scan(lambda c, row: (c * row, c), 1.0, x)[1], "runs from row to row"),
        (lambda x: gx.scan(lambda _, row: (None, (row * x).sum()), None, x)[1], "pairs rows"),
        (lambda x: gx.while_loop(lambda c: c.sum() < 9, gx.exp, x), "needs other ranks' rows"),
        (lambda x: gx.scan(lambda c, _: (c - c.max(), None), x, length="n")[0], "other ranks'"),
    ],
)
def test_any_other_loop_that_does_is_refused(loop, reason):
    g = gx.Graph()
    with pytest.raises(gx.UsageError, match=f"cannot shard 'batch': .*{reason}"):
        compiled(g, [loop(g.input("x", ("batch",)))])
