"""A node's id is only a label: nothing changes if ids are handed out in another order."""

import itertools

import numpy as np
import pytest
from safetensors.numpy import load_file

import graphcore as gx
from graphcore import nn, optim
from graphcore.ir import Module, Node, ops


def observed(folder):
    """All that has an order, of a small run that trains, is saved, fails and is cut."""
    folder.mkdir()
    g = gx.Graph(seed=0)
    second, first = g.input("second", ("n", 2)), g.input("first", ("n", 2))
    model = nn.Sequential(nn.Linear(g, 2, 3), nn.BatchNorm1d(g, 3), nn.GELU(), nn.Dropout(0.5))
    a, b = g.parameter("a", [1.0]), g.parameter("b", [2.0, 3.0])
    hidden = model(first * b, training=True)
    loss = (hidden * model(second * a, training=True)).sum()
    params = [b, *model.parameters(), a]
    opt, sums = optim.Adam(params), optim.Accumulator(params)
    grads = gx.grad(loss, [hidden, *params])
    updates = opt.step(grads)
    step = g.compile([loss, grads[hidden]], updates=updates, backend="numpy")
    feed = {"first": [[1, 2], [3, 5]], "second": [[2, 1], [0, 4]]}
    results = [each.tolist() for each in step(feed)]
    g.save(folder / "step.gx", loss, updates)
    gx.load(folder / "step.gx").save(folder / "again.gx")
    gx.save_checkpoint(folder / "run.safetensors", {"model": model, "sums": sums}, opt)
    with pytest.raises(FloatingPointError) as failure:
        g.compile(gx.log(-a) + gx.sqrt(-2 * a), check_finite=True, backend="numpy")()
    scaled = first * (end := -b)
    g.compile(keep=end, backend="numpy")()
    gx.delete_inputs(end, outputs=[scaled, loss])
    return {
        "inputs": list(step.inputs),
        "results": results,
        "text": (folder / "step.gx").read_text(),
        "text again": (folder / "again.gx").read_text(),
        "arrays": {k: v.tolist() for k, v in load_file(folder / "run.safetensors").items()},
        "failure": failure.value.message,
        "toposort": list(map(repr, g.toposort())),
    }


def test_the_order_of_ids_changes_nothing(tmp_path, monkeypatch):
    ascending = observed(tmp_path / "ascending")
    assert ascending["inputs"] == ["second", "first"]
    assert ascending["text again"] == ascending["text"]

    make, ids = Node.__init__, itertools.count(-1, -1)
    monkeypatch.setattr(Node, "__init__", lambda *a, **k: make(*a, **{"id": next(ids)} | k))
    assert observed(tmp_path / "descending") == ascending


def test_a_module_lists_its_inputs_in_order_of_use():
    x, y = (ops.input_(name=name, shape=(), dtype="float32") for name in "xy")
    assert Module.of([y - x]).inputs == (y, x)


def test_a_variable_keeps_its_place_while_nothing_refers_to_it():
    g = gx.Graph()
    g.parameter("w", np.ones(2))
    y = g.input("x", 2, "float64") * g.tensor("w")
    assert [t.name for t in g.toposort()] == ["w", "x", y.name]
