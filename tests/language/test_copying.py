"""`copy.deepcopy` and `pickle`, on tensors, modules, optimizers, graphs and programs."""

import copy
import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore import nn, optim

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


def pickled(value):
    return pickle.loads(pickle.dumps(value))


either_way = pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])


def values(holder):
    return {name: x.get().tolist() for name, x in gx.state_dict(holder).items()}


def training(seed=0):
    g = gx.Graph(seed=seed)
    model = nn.Sequential(nn.Linear(g, 3, 4), nn.BatchNorm1d(g, 4), nn.Dropout(0.5))
    opt = optim.Adam(model.parameters(), lr=0.1, schedule=optim.CosineDecay(9))
    loss = (model(g.input("x", ("n", 3)), training=True) ** 2).mean()
    updates = opt.step(gx.grad(loss, opt.params))
    return g, model, opt, g.compile({"loss": loss}, updates=updates, backend="numpy")


@either_way
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1], [1, 2, 3], [2, 1, 3]])
def test_a_copied_run_goes_on_by_itself(duplicate, order):
    run = training()
    _, model, opt, step = run
    step(X)
    twins = dict(zip(order, duplicate([run[at] for at in order]), strict=True))
    before = values(model)
    losses = [twins[3](X)["loss"] for _ in range(2)]
    assert values(model) == before != values(twins[1])
    if twins[3].graph is not step.graph:  # Within a graph, a copy has draws of its own.
        assert [step(X)["loss"] for _ in range(2)] == losses
        assert (values(twins[1]), twins[2].current_lr) == (values(model), opt.current_lr)
    twins[2].lr, trained = 0, twins[1][0].weight.get()
    twins[3](X)
    assert_array_equal(twins[1][0].weight.get(), trained)
    assert opt.lr == 0.1


@either_way
def test_a_copy_saves_the_checkpoint_that_its_original_would(duplicate, tmp_path):
    g, model, opt, step = run = training()
    step(X)
    twin = duplicate(run)
    for name, first, second in ("graph", [g], twin[:1]), ("model", [model, opt], twin[1:3]):
        gx.save_checkpoint(a := tmp_path / f"{name}.a", *first)
        gx.save_checkpoint(b := tmp_path / f"{name}.b", *second)
        assert len(a.read_bytes()) == len(b.read_bytes())
        gx.load_checkpoint(b, *first)
    assert step(X) == twin[3](X)


@either_way
def test_the_best_weights_can_be_kept(duplicate):
    g, model, _, step = training()
    best, expected, names = duplicate(gx.state_dict(model)), values(model), list(values(g))
    step(X)
    assert list(values(g)) == names
    assert values(model) != expected
    gx.load_weights(model, best)
    assert values(model) == expected


def test_a_modules_deep_copy_takes_the_same_inputs_and_lasts_while_in_use():
    g = gx.Graph()
    model, x = nn.Linear(g, 3, 2), g.input("x", ("n", 3))
    model.g = g
    target = copy.deepcopy(model)
    assert target.g is g
    model.bias.set(model.bias.get() + 1)
    assert_allclose((model(x) - target(x)).eval(X), np.ones((5, 2)), rtol=1e-6)
    assert len(g.parameters()) == 4
    del target
    gc.collect()
    assert g.parameters() == model.parameters()
    assert nn.Linear(g, 1, 1).weight.name == "linear.weight_1"


def test_a_graph_has_to_come_before_its_module():
    g, model, *_ = training()
    with pytest.raises(gx.UsageError, match="put the graph first"):
        copy.deepcopy((model, g))


@either_way
def test_tied_and_computed_weights_stay_so(duplicate):
    g = gx.Graph()
    model = nn.Sequential(nn.Linear(g, 3, 3), nn.Linear(g, 3, 3), nn.Linear(g, 3, 3))
    model[1].weight = model[0].weight
    model[2].weight = model[2].weight * np.eye(3, dtype="float32")
    model[2].last = model[2](model[0](g.input("x", ("n", 3))))
    twin = duplicate(model)
    assert twin[1].weight is twin[0].weight is not model[0].weight
    assert values(twin) == values(model)
    gx.state_dict(twin)["2.weight.original"].set(np.full((3, 3), 2))
    assert_array_equal(twin[2].weight.eval(), 2 * np.eye(3))
    assert values(twin) != values(model)


@either_way
def test_a_layer_inside_a_transform_is_copied_too(duplicate):
    model = nn.Sequential(gx.remat(gx.vmap(nn.Linear(gx.Graph(), 3, 1), out_axes=1)))
    weight, bias = (twin := duplicate(model)).parameters()
    assert weight not in model.parameters()
    weight.set(np.ones((1, 3)))
    bias.set([0])
    assert_allclose(twin(weight.graph.constant(X)).eval(), [X.sum(1)], rtol=1e-5)


def test_a_pickled_layer_carries_only_its_own_weights():
    g = gx.Graph()
    small, _ = nn.Linear(g, 2, 2, dtype="bfloat16"), nn.Linear(g, 200, 200)
    assert len(pickle.dumps(small)) < 5000
    assert values(pickled(small)) == values(small)


@either_way
def test_every_kind_of_layer_is_copied(duplicate):
    g = gx.Graph()
    layers = [nn.GRU(g, 4, 4), nn.TransformerEncoderLayer(g, 4, 2, 8), nn.Conv1d(g, 2, 2, 1)]
    data = np.random.default_rng(0).normal(size=(2, 2, 4)).astype("float32")
    for layer in layers:
        results = []
        for each in layer, duplicate(layer):
            y = each(each.parameters()[0].graph.constant(data), training=False)
            results.append((y[0] if isinstance(y, tuple) else y).eval())
        assert_array_equal(*results)


@either_way
def test_a_graph_keeps_its_names_its_order_and_its_outputs(duplicate, tmp_path):
    g = gx.Graph()
    b, a, x = g.parameter("b", 2.0), g.state("a", 3.0), g.input("x", "n")
    g.save(tmp_path / "g.gx", {"y": x * a + b}, {a: a + 1})
    twin = duplicate(gx.load(tmp_path / "g.gx"))
    program = twin.compile(backend="numpy")
    assert [program([1])["y"].item() for _ in range(2)] == [5, 6]
    _, twin = duplicate((a, g))
    assert list(gx.state_dict(twin)) == ["b", "a"]
    assert twin.parameter("b", 0.0).name == "b_1"


@either_way
def test_a_program_keeps_its_options_its_loops_and_its_sizes(duplicate):
    g = gx.Graph()
    x, y = g.input("x", "n"), g.input("y", (), "float64")
    total, _ = gx.scan(lambda carry, row: (carry + row, None), g.zeros(()), x[x > 0])
    outputs = total, gx.where(y > 0, 0.1, 0.2) * y
    program = g.compile(outputs, inputs=[y, x], keep=total, check_finite=True, backend="numpy")
    twin, kept = duplicate((program, total))
    assert twin(1, [1, -2, 3]) == (4, 0.1)
    assert duplicate(kept).get() == kept.get() == 4
    with pytest.raises(FloatingPointError):
        twin(np.inf, [1])


@either_way
def test_a_deep_graph_does_not_overflow_the_stack(duplicate):
    y = gx.Graph().input("x", ())
    for _ in range(1200):
        y = -y
    assert duplicate(y).eval(3) == 3


@either_way
def test_a_scalar_op_is_carried_with_the_gradients_already_built(duplicate):
    cube = gx.scalar_op(lambda x: x**3, gradient=lambda g, y, x: 3 * g * x * x)
    x = gx.Graph().input("x", ())
    y = cube(x)
    x, y, slope = duplicate((x, y, gx.grad(y, x)[x]))
    assert (y.eval(2), slope.eval(2)) == (8, 12)
    with pytest.raises(gx.UsageError, match="leaves its gradient behind"):
        gx.grad(y, x)


@either_way
@pytest.mark.parametrize("seed", [None, 1])
def test_a_copy_draws_the_same_only_with_a_seed(duplicate, seed):
    g = gx.Graph(seed=seed)
    program = g.compile(g.uniform(8), backend="numpy")
    assert (duplicate(program)() == duplicate(program)()).all() == (seed is not None)


@either_way
def test_an_onnx_model_still_serves_sizes_that_broadcast(duplicate, tmp_path):
    import onnx

    text = """<ir_version: 8, opset_import: ["" : 17]>
    m (float[n] a, float[m] b) => (float[k] y) <float[1] w = {2}> { s = Add(a, b) y = Mul(s, w) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    twin = duplicate(gx.load(tmp_path / "m.onnx").compile(backend="numpy"))
    assert twin(a=[1, 2], b=[3, 4])["y"].tolist() == [8, 12]
    assert twin(a=[1, 2], b=[3])["y"].tolist() == [8, 10]
