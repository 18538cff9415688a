import gc
import threading
import time
import weakref

import numpy as np
import pytest

import graphcore as gx


def ids(tensors):
    return [tensor.id for tensor in tensors]


@pytest.fixture
def g():
    return gx.Graph()


def weights(g, count):
    return [g.parameter("w", np.ones((2, 2), "float32")) for _ in range(count)]


def test_follows_each_chain_to_its_end_and_lists_an_end_once(g):
    a, b, c, unused = weights(g, 4)
    joined, squared = (a.T * 2 + b).astype("float16"), gx.exp(c * c)
    y = g.input("x", (2, 2)) @ joined + squared
    assert ids(gx.downstream([c, a, unused, b, a])) == ids([squared, joined, unused])
    assert y.shape == (2, 2)
    assert gx.downstream([]) == []


def test_stops_before_other_variables_draws_and_dims(g):
    a, b, c, other = weights(g, 4)
    ends = [a + 1, b + 1, c + 1]
    _users = [ends[0] * other, ends[1] * g.uniform((2, 2)), ends[2] * g.dim("n")]
    assert ids(gx.downstream([a, b, c])) == ids(ends)


def test_stops_at_a_fork_unless_a_branch_is_garbage(g):
    [w] = weights(g, 1)
    fork = w + 1
    end, cycle = fork * 2, [fork * 3]
    cycle.append(cycle)
    assert ids(gx.downstream(w)) == [fork.id]
    del cycle
    assert ids(gx.downstream(w)) == [end.id]


def test_does_not_follow_a_chain_into_garbage(g, no_automatic_collection):
    [w] = weights(g, 1)
    end = w + 1
    cycle = [end * 3]
    cycle.append(cycle)
    del cycle
    assert ids(gx.downstream(w)) == [end.id]


@pytest.mark.parametrize("rows", [32, "batch"])
def test_does_not_end_on_a_broadcast_inside_a_function(g, rows):
    bias = g.parameter("bias", np.ones(2, "float16"))
    _y = g.input("x", (rows, 2)) + bias
    assert ids(gx.downstream(bias)) == [bias.id]


def test_follows_the_dims_of_its_tensors(g):
    cache = g.state("cache", [1.0], ("n",))
    mean = cache.mean()
    assert ids(gx.downstream(cache)) == [mean.id]


def test_stacked_diamonds_and_long_chains_are_walked_once(g):
    diamonds, w = g.constant([1.0, 2.0]), g.parameter("w", [1.0, 2.0])
    for _ in range(100):
        diamonds = -diamonds + abs(diamonds)
    end = w + diamonds
    for _ in range(2000):
        end = -end
    assert ids(gx.downstream(w)) == [end.id]


def test_refuses_two_graphs(g):
    with pytest.raises(gx.UsageError, match=r"downstream: .* another graph"):
        gx.downstream([*weights(g, 1), *weights(gx.Graph(), 1)])


def test_with_outputs_no_other_tensor_counts(g, monkeypatch):
    monkeypatch.delattr(gc, "collect")
    w, unused = weights(g, 2)
    fork = w + 1
    end, beside = fork * 2, fork * 3
    y = g.input("x", (2, 2)) @ end
    assert ids(gx.downstream([w, unused], outputs=y)) == ids([end, unused])
    assert ids(gx.downstream(w, outputs={"y": y, "more": [beside]})) == [fork.id]
    assert ids(gx.downstream(w, outputs=[y, fork])) == [fork.id]
    assert ids(gx.downstream(w, outputs=[])) == [w.id]
    with pytest.raises(gx.UsageError, match=r"downstream: .* another graph"):
        gx.downstream(w, outputs=weights(gx.Graph(), 1))


class Cycle:
    def __init__(self, held=None):
        self.own, self.held = self, held


def test_garbage_that_a_finalizer_lets_go_of_is_no_consumer(g, no_automatic_collection):
    [w] = weights(g, 1)
    end = w + 1
    weakref.finalize(Cycle(), id, Cycle(end * 3))
    assert ids(gx.downstream(w)) == [end.id]


def test_garbage_is_no_consumer_while_another_thread_collects(g, no_automatic_collection):
    [w] = weights(g, 1)
    end, started = w + 1, threading.Event()
    weakref.finalize(Cycle(), lambda: (started.set(), time.sleep(0.03)))
    thread = threading.Thread(target=gc.collect)
    thread.start()
    started.wait()
    Cycle(end * 3)
    assert ids(gx.downstream(w)) == [end.id]
    thread.join()
