import inspect

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import refused


class Tied(nn.Module):
    def __init__(self, g):
        self.blocks = [nn.Linear(g, 2, 2, bias=False)]
        self.heads = {"same": self.blocks[0], "own": nn.Linear(g, 2, 1)}
        self.steps = g.state("steps", 0)
        self.itself = self


def test_parameters_are_found_once_each():
    model = Tied(gx.Graph())
    names = [name for name, _ in model.named_parameters()]
    assert names == ["blocks.0.weight", "heads.own.weight", "heads.own.bias"]
    assert model.heads["own"].bias in model.parameters()
    assert model.steps not in model.parameters()


def test_variables_come_under_each_of_their_names():
    model = Tied(gx.Graph())
    named = dict(model.named_variables())
    own = ["heads.own.weight", "heads.own.bias"]
    assert list(named) == ["blocks.0.weight", "heads.same.weight", *own, "steps"]
    assert named["blocks.0.weight"] is named["heads.same.weight"]
    twice = nn.Sequential(model.blocks[0], nn.ReLU(), model.blocks[0])
    assert [name for name, _ in twice.named_variables()] == ["0.weight", "2.weight"]


def test_sequential_chains_layers_and_functions():
    g = gx.Graph(seed=0)
    model = nn.Sequential(nn.Linear(g, 3, 4), nn.ReLU(), gx.exp)
    weight, bias = (parameter.get() for parameter in model.parameters())
    np.testing.assert_allclose(
        model(g.ones(3)).eval(), np.exp(np.maximum(weight.sum(1) + bias, 0)), 1e-6
    )
    assert [name for name, _ in model.named_parameters()] == ["0.weight", "0.bias"]
    assert (len(model), len(model[1:]), model[-1]) == (3, 2, gx.exp)


def test_sequential_names_its_layers_as_pytorch_does():
    g = gx.Graph()
    first, last, other = (nn.Linear(g, 2, 2, bias=False) for _ in range(3))
    assert list(gx.state_dict(nn.Sequential(first, nn.ReLU(), last)[1:])) == ["2.weight"]
    model = nn.Sequential({"up": first, "act": nn.relu, "down": last})
    assert list(gx.state_dict(model)) == ["up.weight", "down.weight"]
    model[-1], model.act = other, gx.exp
    assert list(model) == [first, gx.exp, other]
    assert gx.state_dict(model)["down.weight"] is model.down.weight is other.weight
    for name in "forward", "a.b", "", 0:
        with refused(ValueError, "Sequential: a layer's name must be new"):
            nn.Sequential({name: first})
    with refused(IndexError, "Sequential: the index -4 is out of range for 3 layers"):
        model[-4]
    with refused(TypeError, "Sequential: an index must be an integer"):
        model["up"]


def test_an_array_cannot_take_a_variables_place():
    g = gx.Graph()
    layer = nn.Linear(g, 3, 2)
    with refused(TypeError, r"Linear: weight is a variable, .* write weight\.set\(array\)"):
        layer.weight = np.ones((2, 3), "float32")
    assert repr(layer) == "<Linear of 8 weights>"
    layer.weight, layer.bias = g.parameter("own", np.ones((2, 3), "float32")), None
    assert layer(g.ones(3)).eval().tolist() == [3, 3]


def test_pytorchs_spellings_get_advice():
    with refused(AttributeError, r"ReLU has no attribute 'eval'; use model\(x, training=False\)"):
        nn.ReLU().eval()
    with refused(AttributeError, "module .* no attribute 'ModuleList'; use a plain list"):
        nn.ModuleList([])

    class Mistyped(nn.Module):
        width = property(lambda self: self.widht)

    with pytest.raises(AttributeError, match="widht"):
        Mistyped().width  # noqa: B018


def test_misuse():
    with refused(TypeError, "Sequential: takes layers"):
        nn.Sequential(nn.ReLU)
    with refused(TypeError, "Tied does not define `forward`"):
        Tied(gx.Graph())(None)


class Probe(nn.Module):
    def forward(self, seen):
        return [*seen, self.training]


class Explicit(nn.Module):
    def forward(self, seen, training="unset"):
        return Probe()([*seen, training])


def test_the_mode_reaches_submodules_for_one_use():
    frozen = nn.Sequential(Probe(), lambda seen: Probe()(seen, training=False), Explicit())
    assert frozen([], training=True) == [True, False, True, True]
    assert Explicit()([], False) == [False, False]
    with refused(TypeError, r"Probe: training must be .* model\(x, training=True\)"):
        Probe()([])


def test_a_failed_use_leaves_no_mode_behind():
    with pytest.raises(TypeError, match="iterable"):
        Probe()(None, training=True)
    with pytest.raises(gx.GraphError, match="training must be True or False, not None"):
        Probe()([])


def test_the_mode_is_a_flag_of_a_use():
    with refused(TypeError, "Probe: training must be True or False, not 'yes'"):
        Probe()([], training="yes")
    with refused(ValueError, "Probe: the mode belongs to each use"):
        Probe().training = False


def test_a_module_can_be_inspected_with_no_mode():
    for module in Probe(), nn.Sequential(nn.ReLU()):
        assert not hasattr(module, "training")
        assert "forward" in dict(inspect.getmembers(module))


def test_variables_in_a_set_are_refused():
    g, model = gx.Graph(), Probe()
    model.words, model.layers = {"a"}, frozenset([nn.ReLU()])
    assert model.parameters() == []
    model.layers = {nn.Linear(g, 1, 1)}
    with refused(TypeError, "the module's 'layers' is a set, .* use a list or a dict"):
        model.parameters()
    assert repr(model) == "<Probe>"


def test_a_layer_with_no_arguments_says_so():
    with refused(TypeError, "ReLU: .* 'inplace'; it takes no arguments"):
        nn.ReLU(inplace=True)


def test_a_variable_behind_a_computed_attribute_is_trained_and_saved(tmp_path):
    def pruned(seed):
        layer = nn.Linear(gx.Graph(seed), 2, 1)
        layer.weight = layer.weight * np.float32([[1, 0]])
        return layer

    layer, other = pruned(0), pruned(1)
    assert [name for name, _ in layer.named_parameters()] == ["weight.original", "bias"]
    gx.save_checkpoint(tmp_path / "run", layer)
    gx.load_checkpoint(tmp_path / "run", other)
    assert (other.weight.eval() == layer.weight.eval()).all()
    with pytest.raises(gx.DTypeError, match="would not change the variable"):
        layer.bias *= 0.5


def test_computed_attributes_name_only_what_no_other_attribute_does():
    g, model = gx.Graph(), nn.Module()
    table = g.parameter("table", np.ones((2, 2)))
    model.head = table.T
    model.noisy = [g.parameter("mean", 0.0) + g.parameter("spread", 1.0) * g.normal(())]
    model.table = table
    assert list(gx.state_dict(model)) == ["noisy.0.original0", "noisy.0.original1", "table"]


def test_a_kept_activation_does_not_make_earlier_layers_a_modules_own():
    class Critic(nn.Module):
        def __init__(self, g):
            self.layer, self.features = nn.Linear(g, 2, 2, bias=False), []

        def forward(self, x):
            self.features.append(self.layer(x))

    g = gx.Graph()
    critic, fake = Critic(g), nn.Linear(g, 2, 2)(g.input("x", 2))
    critic(fake)
    assert list(gx.state_dict(critic)) == ["layer.weight"]
    critic.fake = nn.Linear(g, 2, 2)(g.input("x", 2))
    with pytest.raises(
        gx.UsageError, match=r"'fake' is computed from an input.*outside the module"
    ):
        critic.parameters()


def test_a_weight_that_is_replaced_by_a_result_of_the_layer_stays_its_own():
    g = gx.Graph()
    before, layer = nn.Linear(g, 2, 2), nn.Linear(g, 2, 1)
    weight, loss = layer.weight, layer(before(g.input("x", 2))).sum()
    layer.weight = weight - 0.1 * gx.grad(loss, weight)[weight]
    assert gx.state_dict(layer).keys() == {"weight.original", "bias"}
    assert weight in layer.parameters()


def test_a_weight_behind_stop_gradient_is_saved_but_not_trained():
    layer = nn.Linear(gx.Graph(), 2, 1)
    layer.weight = gx.stop_gradient(layer.weight)
    assert list(gx.state_dict(layer)) == ["weight.original", "bias"]
    assert [name for name, _ in layer.named_parameters()] == ["bias"]


def test_an_activation_that_a_method_keeps_is_left_alone():
    g, model = gx.Graph(), nn.Module()
    model.layer = nn.Linear(g, 2, 2, bias=False)
    model.last = model.layer(nn.Linear(g, 2, 2)(g.input("x", 2)))
    assert list(gx.state_dict(model)) == ["layer.weight"]
