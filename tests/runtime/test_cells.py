"""A notebook's cell that runs again. tests/full/test_notebooks.py does so in a real kernel."""

import sys
from types import SimpleNamespace

import pytest

import graphcore as gx
from graphcore import nn, optim


@pytest.fixture
def start(monkeypatch):
    """Starts a run of the cell with this text."""
    history = [""]
    shell = SimpleNamespace(history_manager=SimpleNamespace(input_hist_raw=history))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    return history.append


def network(g):
    return nn.Sequential(nn.Linear(g, 2, 2), nn.Linear(g, 2, 1))


def test_the_graph_is_as_if_the_cell_had_run_once(start, tmp_path):
    g, fresh = gx.Graph(), gx.Graph()
    start("model")
    old = network(g)
    start("head")
    head = nn.Linear(g, 1, 1)
    names = list(gx.state_dict(g))
    for _ in range(2):
        start("model")
        new = network(g)
    assert list(gx.state_dict(g)) == names
    assert g.parameters() == [*new.parameters(), *head.parameters()]
    assert old[0].weight.name == "linear.weight.old"
    gx.save_checkpoint(tmp_path / "run", g)
    again, _ = network(fresh), nn.Linear(fresh, 1, 1)
    gx.load_checkpoint(tmp_path / "run", fresh)
    assert (again[1].weight.get() == new[1].weight.get()).all()
    x = g.ones((1, 2))
    assert g.compile(old(x) - new(x), backend="numpy")() == old(x).eval() - new(x).eval() != 0


def test_a_cell_that_keeps_its_model_loses_nothing(start):
    g = gx.Graph()
    start("train")
    model = network(g)
    for _ in range(2):
        optim.Adam(model.parameters())
        start("train")
    assert g.parameters() == model.parameters()


@pytest.mark.parametrize("same_graph", [True, False])
def test_a_left_over_optimizer_says_so(start, same_graph, tmp_path):
    start("model")
    opt = optim.Adam(network(g := gx.Graph()).parameters())
    start("model")
    model = network(g := g if same_graph else gx.Graph())
    loss = model(g.ones((1, 2))).sum()
    with pytest.raises(gx.UsageError, match="because this optimizer is left over"):
        opt.step(gx.grad(loss, model.parameters()))
    with pytest.raises(gx.UsageError, match="left over"):
        gx.grad(loss, opt.params, missing="zeros")
    if same_graph:
        with pytest.raises(gx.UsageError, match="optimizer is left over"):
            gx.save_checkpoint(tmp_path / "run", model, opt)
