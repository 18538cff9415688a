import numpy as np
import pytest

import graphcore as gx
from graphcore import optim


def test_ragged_micro_batches_step_as_the_whole_batch_does(backend):
    g, data = gx.Graph(), np.random.default_rng(0).normal(size=(7, 2))
    w, x = g.parameter("w", [1.0, -1.0]), g.input("x", ("n", 2))
    grads, total = gx.grad(((x @ w) ** 2).mean(), w), optim.Accumulator([w])
    add = g.compile(updates=total.add(grads, weight=g.dim("n")), backend=backend)
    step = g.compile(
        updates=[optim.SGD([w], 0.1).step(total.mean()), total.reset()], backend=backend
    )
    for _ in range(2):
        expected = w.get() - 0.1 * grads[w].eval(data)
        for part in gx.batches(data, 3):
            add(part)
        step()
        np.testing.assert_allclose(w.get(), expected, 1e-6)
    assert total.mean()[w].eval().tolist() == [0, 0]


def test_half_gradients_are_summed_in_float32():
    w = gx.Graph().parameter("w", np.float16([60000]))
    total = optim.Accumulator([w])
    add = w.graph.compile(updates=total.add({w: w}), backend="numpy")
    add(), add()
    assert total.mean()[w].eval() == 60000


def test_refuses_a_parameter_with_no_gradient():
    with pytest.raises(gx.UsageError, match="Accumulator: the parameter 'w' has no gradient"):
        optim.Accumulator([gx.Graph().parameter("w", 1.0)]).add({})


def test_an_empty_micro_batch_adds_nothing():
    g = gx.Graph()
    w, x = g.parameter("w", 1.0), g.input("x", ("n",))
    total = optim.Accumulator([w])
    add = g.compile(updates=total.add(gx.grad(x.mean() * w, w), g.dim("n")), backend="numpy")
    add([2, 4]), add(np.ones(0))
    assert total.mean()[w].eval() == 3
