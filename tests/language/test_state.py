import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim


class Tied(nn.Module):
    def __init__(self, g):
        self.second = nn.Linear(g, 2, 2)
        self.first = nn.Linear(g, 2, 2, bias=False)
        self.first.weight = self.second.weight
        self.calls = g.state("calls", 0)


def test_a_module_gives_all_its_variables_and_a_tied_one_under_each_name():
    model = Tied(gx.Graph())
    state = gx.state_dict(model)
    assert list(state) == ["second.weight", "second.bias", "first.weight", "calls"]
    assert state["first.weight"] is state["second.weight"] is model.second.weight


def test_the_set_is_sorted_by_name_and_has_a_tied_variable_once():
    model = Tied(gx.Graph())
    expected = [model.calls, model.first.weight, model.second.bias]
    assert [v.id for v in gx.state_set(model)] == [v.id for v in expected]


def test_a_graph_gives_its_variables_less_those_of_training():
    g = gx.Graph()
    w, count = g.parameter("w", [1.0]), g.state("count", 0)
    loss = (w * g.normal(1)).sum()
    updates = optim.Adam([w]).step(gx.grad(loss, w))
    assert len(updates) == 4
    assert {name: v.id for name, v in gx.state_dict(g).items()} == {"w": w.id, "count": count.id}


def test_the_keys_of_dicts_start_the_names():
    g = gx.Graph()
    parts = {"net": {"in": nn.Linear(g, 1, 1)}, "scale": g.parameter("s", 1.0)}
    assert list(gx.state_dict(parts)) == ["net.in.weight", "net.in.bias", "scale"]


@pytest.mark.parametrize(
    ("holder", "message"),
    [
        (lambda g: nn.Linear, "takes a module, a graph"),
        (lambda g: {"w": np.ones(2)}, "takes a module, a graph"),
        (lambda g: {"w": g.ones(2)}, "takes a module, a graph"),
        (lambda g: {"a": nn.Linear(g, 1, 1), "a.bias": g.state("b", 0)}, "two .* 'a.bias'"),
    ],
)
def test_refuses(holder, message):
    with pytest.raises(gx.GraphError, match=f"state_set: {message}"):
        gx.state_set(holder(gx.Graph()))
