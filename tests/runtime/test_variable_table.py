"""Which variables a graph has, whatever refers to them and whenever garbage is collected."""

import gc
import weakref

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim

pytestmark = pytest.mark.usefixtures("no_automatic_collection")


def as_garbage(*objects):
    cycle = [*objects]
    cycle.append(cycle)


def test_variables_that_nothing_refers_to_are_listed_saved_and_loaded(tmp_path):
    def unnamed(seed):
        g = gx.Graph(seed)
        g.parameter("w", float(seed))
        g.state("count", seed)
        nn.Linear(g, 1, 1, bias=False)
        g.parameter("w", seed * 10.0)
        return g

    g, loaded = unnamed(1), unnamed(2)
    gx.save_checkpoint(tmp_path / "run", g)
    gx.load_checkpoint(tmp_path / "run", loaded)
    assert list(gx.state_dict(loaded)) == ["w", "count", "linear.weight", "w_1"]
    assert [p.name for p in loaded.parameters()] == ["w", "linear.weight", "w_1"]
    total = loaded.tensor("w") + loaded.tensor("w_1") * loaded.tensor("count")
    assert loaded.compile(total, backend="numpy")() == 11
    assert loaded.tensor("linear.weight").get() == g.tensor("linear.weight").get()


@pytest.mark.parametrize(
    "replace",
    [
        lambda model: setattr(model.head, "weight", model.body.weight),
        lambda model: setattr(model, "head", model.body),
        lambda model: setattr(model, "head", None),
        lambda model: delattr(model, "head"),
    ],
)
def test_a_weight_that_a_module_gives_up_goes_once_nothing_uses_it(replace):
    g, model = gx.Graph(), nn.Module()
    model.head, model.body = (nn.Linear(g, 2, 2, bias=False) for _ in range(2))
    doubled = model.head.weight * 2
    replace(model)
    assert [p.name for p in g.parameters()] == ["linear.weight", "linear.weight_1"]
    as_garbage(doubled)
    del doubled
    assert list(gx.state_dict(g)) == ["linear.weight_1"]
    with pytest.raises(gx.GraphError, match="no tensor named"):
        g.tensor("linear.weight")
    assert nn.Linear(g, 2, 2).weight.name == "linear.weight_2"


def test_a_weight_that_a_module_computes_from_goes_with_the_last_attribute_that_does():
    layer = nn.Linear(g := gx.Graph(), 2, 2, bias=False)
    for _ in range(2):
        layer.weight = layer.weight * 2
    assert len(g.parameters()) == 1
    layer.weight = None
    assert not g.parameters()


def test_ordinary_calls_run_no_collection(tmp_path, monkeypatch):
    g, model = gx.Graph(), nn.Module()
    model.masked, model.tied, model.replaced = (nn.Linear(g, 2, 2) for _ in range(3))
    model.masked.weight = model.masked.weight * np.eye(2, dtype="float32")
    model.tied.weight, model.replaced = model.masked.weight, nn.Linear(g, 2, 2)
    optimizer = optim.Adam(model.parameters())
    monkeypatch.delattr(gc, "collect")
    assert set(g.parameters()) == set(optimizer.params)
    assert g.tensor("linear.weight").shape == (2, 2)
    for parts in (g,), (g, optimizer), (model, optimizer):
        gx.save_checkpoint(tmp_path / "run", *parts)
        gx.load_checkpoint(tmp_path / "run", *parts)


def test_a_layer_that_is_wrapped_stays():
    g, model = gx.Graph(), nn.Module()
    model.head = nn.Linear(g, 2, 2, bias=False)
    model.head = nn.Sequential(model.head)
    del model
    assert list(gx.state_dict(g)) == ["linear.weight"]


def test_the_emptied_source_of_a_transfer_goes(tmp_path):
    g = gx.Graph()
    gx.transfer_data([g.state("new", 2.0)], [g.parameter("w", 1.0)])
    gx.save_checkpoint(tmp_path / "run", g)
    assert {name: v.get() for name, v in gx.state_dict(g).items()} == {"w": 2}


def test_buffers_counters_caches_and_rounded_weights_are_freed():
    g = gx.Graph()
    w = g.parameter("w", np.ones((64, 64), "float32"))
    y = g.input("x", (1, 64)) @ w
    updates = optim.Adam([w]).step(gx.grad((y * g.normal(())).sum(), w))
    users = [updates, nn.KVCache(g, 1, 1, 1, 1), gx.quantize_weights(y, "numpy")]
    slots = [
        weakref.ref(slot) for node, slot in g.core.variables.slots.items() if node is not w.node
    ]
    assert len(slots) > 8
    del updates, users
    gc.collect()
    assert not any(slot() for slot in slots)
