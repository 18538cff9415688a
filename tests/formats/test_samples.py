"""Files that a released version wrote. They are never written again: every version reads them."""

import json
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx.parser
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.backend import composites_of, find_backend
from graphcore.formats.onnx import load_onnx
from graphcore.language.snapshot import snapshot
from graphcore.runtime.pipelines import optimize, pipeline

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize("name", ["version1.gx", "version1.gxb", "version2.gx", "version2.gxb"])
def test_graph_files(name, backend):
    g = gx.load(SAMPLES / name)
    program = g.compile(backend=backend)
    first, second = (program(x=[[1, 2], [3, -4]]) for _ in range(2))
    assert first["y"].tolist() == [[6.5, 1], [0, 0]]
    assert (first["calls"], second["calls"]) == (7, 8)
    assert (first["noise"], second["noise"]) == (0.9336841106414795, 0.9059826135635376)
    assert [p.name for p in g.parameters()] == ["w"]


def test_several_state_updates_of_a_variable_apply_in_the_order_of_the_file(tmp_path):
    """It holds three uses of one batch norm, which its output reads in another order."""
    gx.load(SAMPLES / "version1.batch_norms.gx").save(tmp_path / "again.gxb")
    for path in SAMPLES / "version1.batch_norms.gx", tmp_path / "again.gxb":
        g = gx.load(path)
        g.compile(backend="numpy")(x=[[1, 2], [3, 8]])
        assert g.tensor("batch_norm.batches").get() == 3
        assert g.tensor("batch_norm.running_mean").get().tolist() == [4.5, 7.125]
        np.testing.assert_allclose(g.tensor("batch_norm.running_var").get(), [8.875, 46.875], 1e-5)


@pytest.mark.parametrize("name", ["version3.gx", "version3.gxb"])
def test_loops_and_branches(name, backend):
    """It sums the odd numbers, each halved to at most 2, and draws a number at each step."""
    g = gx.load(SAMPLES / name)
    found = g.compile(backend=backend)(xs=[1, 2, 3, 9])
    assert (found["total"], found["slope"]) == (2 * 3.625, 3.625)
    assert found["noise"].tolist() == [
        0.8702428340911865,
        0.911780834197998,
        0.5521484017372131,
        0.37027931213378906,
    ]


@pytest.mark.parametrize("name", ["version1.attention.gx", "version2.attention.gx"])
def test_gradients_of_attention(name, backend, tmp_path):
    gx.load(SAMPLES / name).save(tmp_path / "again.gxb")
    x = np.arange(6).reshape(3, 2) / 4
    expected = {
        "y": [[0, 0.0625], [0.09782, 0.258139], [0.191267, 0.38349]],
        "dq": [[0, 0], [-0.042105, -0.042105], [-0.225901, -0.225901]],
        "dk": [[-0.295243, -0.37958], [0.09658, 0.131251], [0.198663, 0.248329]],
        "dv": [[0.908561, 1.461791], [0.468349, 0.634347], [0.12309, 0.153862]],
    }
    for path in SAMPLES / name, tmp_path / "again.gxb":
        program = gx.load(path).compile(backend=backend)
        found = program(q=x, k=1 - x, v=x * x)
        np.testing.assert_allclose([found[x] for x in expected], [*expected.values()], atol=1e-6)
        tiled = [kernel for kernel in program.kernels if "attention" in kernel.loops]
        assert len(tiled) == (0 if backend == "numpy" else 2)


@pytest.mark.parametrize("name", ["version1.all_reduce.gx", "version2.all_reduce.gx"])
def test_all_reduces(name, backend):
    g, chosen = gx.load(SAMPLES / name), find_backend(backend)
    source = snapshot(g, list(g.outputs.values()), None)
    module = optimize(source, pipeline(None, chosen.passes), composites_of(chosen))
    # As if a second rank had the same rows.
    host = Mock(all_reduce=lambda node, x: np.multiply(x, 1 + (node.attrs["combine"] == "sum"), x))
    run = chosen.compile(module, 1).hosted({"batch": 2}, host)
    found = run([np.arange(6, dtype="float32").reshape(2, 3)], [])
    assert [x.tolist() for x in found] == [[6, 10, 14], 110, 5]


def training_run(seed, extra_draws=0):
    """The checkpoint holds this run from seed 1, after one step, with other options and weights."""
    g = gx.Graph(seed)
    layer, norm = nn.Linear(g, 2, 2), nn.BatchNorm1d(g, 2)
    model = {"layer": layer, "norm": norm, "tied": layer.weight}
    *_, noise = (g.uniform(()) for _ in range(extra_draws + 1))
    loss = (norm(layer(g.constant([[1, 2], [3, -4], [0, 1.5]])), training=True) ** 3).sum() * noise
    return g, model, optim.Adam(g.parameters()), loss, noise


@pytest.mark.parametrize("extra_draws", [0, 1])
def test_checkpoints_of_version_1(extra_draws):
    g, model, opt, loss, noise = training_run(2, extra_draws)
    assert gx.load_checkpoint(SAMPLES / "version1.safetensors", model, opt) == {"epoch": 3}
    assert g.seed == 1
    assert (opt.lr, opt.betas, opt.weight_decay) == (0.25, (0.5, 0.75), optim.Decoupled(0.125))
    assert opt.schedule == optim.LinearDecay(4)
    assert opt.current_lr == 0.25 * 3 / 4
    values = {name: variable.get().tolist() for name, variable in gx.state_dict(model).items()}
    assert values == {
        "layer.weight": [[1.0, -1.0], [2.0, 0.5]],
        "layer.bias": [0.25, -0.5],
        "norm.weight": [1.5, 2.0],
        "norm.bias": [0.0, -1.0],
        "norm.running_mean": [0.5, 0.75],
        "norm.running_var": [2.0, 4.0],
        "norm.num_batches_tracked": 1,
        "tied": [[1.0, -1.0], [2.0, 0.5]],
    }

    # The next step shows that the optimizer's moments and the draw's counter came back too.
    step = g.compile(noise, updates=opt.step(gx.grad(loss, g.parameters())), backend="numpy")
    assert step() == 0.03602945804595947
    np.testing.assert_allclose(
        model["tied"].get(), [[0.88480884, -0.86523736], [1.8384682, 0.6382824]], rtol=1e-5
    )


def test_optimizer_configs_of_version_1():
    params = [gx.Graph().parameter("w", 0.0)]
    configs = json.loads((SAMPLES / "version1.optimizers.json").read_text("utf-8"))
    built = [optim.from_config(params, config) for config in configs]
    assert [type(opt).__name__ for opt in built] == ["SGD", "RMSprop", "AdaGrad", "Adam", "AdamW"]
    for opt, config in zip(built, configs, strict=True):
        assert opt.config().items() >= config.items()


def mixed_run(seed):
    """The checkpoints hold this run from seed 1, after three steps."""
    g = gx.Graph(seed)
    g.state("unnamed", seed)
    nn.Linear(g, 2, 2)  # In version 1 it was gone at once, and the next layer took its names.
    first, second = nn.Linear(g, 2, 2, dtype="bfloat16"), nn.Linear(g, 2, 2)
    params = [*first.parameters(), *second.parameters()]
    noise, opt = g.uniform(()), optim.Adam(params, lr=0.1)
    loss = (second(first(g.constant([[1, 2], [3, -4.0]]))) ** 2).sum() * noise
    step = g.compile([loss, noise], updates=opt.step(gx.grad(loss, params)), backend="numpy")
    return g, opt, step


@pytest.mark.parametrize(
    ("name", "with_optimizer", "unnamed", "losses"),
    [
        ("version1.bfloat16.safetensors", True, 2, [2.07640505, 1.19156265]),
        ("version1.graph.safetensors", False, 2, [2.07640505, 1.19156265]),
        ("version2.safetensors", True, 1, [2.07629013, 1.19078517]),
    ],
)
def test_checkpoints_of_a_whole_graph_with_16_bit_parameters(name, with_optimizer, unnamed, losses):
    """Version 1 has no float32 copies of them, and no variable that nothing referred to."""
    g, opt, step = mixed_run(seed=2)
    step()
    assert gx.load_checkpoint(SAMPLES / name, g, opt if with_optimizer else None) == {"epoch": 3}
    masters = [variable for variable in step.updates if variable.name.endswith(".master")]
    assert [master.get().any() for master in masters] == [name.startswith("version2")] * 2
    assert g.tensor("unnamed").get() == unnamed
    found, noise = zip(step(), step(), strict=True)
    assert noise == (0.964360237121582, 0.9445112347602844)
    np.testing.assert_allclose(found, losses, rtol=1e-5)


def test_the_weights_of_a_whole_graph_of_version_1():
    (resumed, *_), (served, *_) = runs = mixed_run(seed=2), mixed_run(seed=3)
    gx.load_checkpoint(SAMPLES / "version1.graph.safetensors", resumed)
    gx.load_weights(served, SAMPLES / "version1.graph.safetensors")
    for pair in zip(*(opt.params for _, opt, _ in runs), strict=True):
        assert pair[0].get().tobytes() == pair[1].get().tobytes()


@pytest.mark.usefixtures("no_automatic_collection")
def test_a_variable_that_version_1_lacks_is_missed_only_if_it_is_in_use():
    g, _opt, _step = mixed_run(seed=2)
    garbage = [g.state("garbage", 0)]
    garbage.append(garbage)
    del garbage
    gx.load_checkpoint(SAMPLES / "version1.graph.safetensors", g)
    extra = g.state("extra", 0)
    with pytest.raises(gx.GraphError, match=f"'{extra.name}', i64.., is missing"):
        gx.load_checkpoint(SAMPLES / "version1.graph.safetensors", g)


@pytest.mark.parametrize("trained", [False, True])
def test_version_1_of_a_computed_weight_and_of_16_bit_statistics(trained):
    """Modules did not list the weight, so it was trained and saved only if given by hand."""
    g = gx.Graph(seed=2)
    model = nn.Sequential(nn.Linear(g, 2, 2), nn.BatchNorm1d(g, 2, dtype="bfloat16"))
    weight = model[0].weight
    weight.set(np.full((2, 2), 5))
    model[0].weight = weight * np.float32([[1, 0], [1, 1]])
    opt = optim.Adam(model.parameters())
    name = "version1.computed_and_trained" if trained else "version1.computed"
    gx.load_checkpoint(SAMPLES / f"{name}.safetensors", model, opt)
    assert (weight.get() == (3 if trained else 5)).all()
    assert model[0].bias.get().tolist() == [1, 2]
    assert model[1].running_var.get().tolist() == [0.5, 4]
    model[1].running_var.set([1, 1])
    gx.load_weights(model, SAMPLES / f"{name}.safetensors")
    assert model[1].running_var.get().tolist() == [0.5, 4]


@pytest.mark.parametrize("with_optimizer", [False, True])
def test_version_1_of_an_onnx_model_whose_weights_were_merged(with_optimizer):
    """It was saved after one step, which took `w` from 1 to 0.5, and left a momentum of 2."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        twice (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { h = Add(x, w) y = Add(h, w) }
    """)
    g = load_onnx(model)
    opt = optim.SGD(g.parameters(), lr=0.25, momentum=0.5)
    updates = opt.step(gx.grad(g.outputs["y"].sum(), g.parameters()))
    name = "version1.merged_with_optimizer" if with_optimizer else "version1.merged"
    gx.load_checkpoint(SAMPLES / f"{name}.safetensors", g, opt if with_optimizer else None)
    g.compile(updates=updates, backend="numpy")([0, 1])
    assert [p.get().tolist() for p in g.parameters()] == [[0, 0], [0, 0]]
    gx.load_weights(g, SAMPLES / f"{name}.safetensors")
    assert g.outputs["y"].eval([0, 1]).tolist() == [1, 2]


def copied_onnx_run():
    """`v` is a copy of `w`, and batch norm's weights were frozen with its statistics."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        copied (float[1, 2] x) => (float[1, 2] y)
        <float[2] w = {1, 2}, float[2] ones = {1, 1}, float[2] zeros = {0, 0}> {
            v = Identity(w) h = Add(x, w) i = Add(h, v)
            y = BatchNormalization<epsilon = 0.0>(i, ones, zeros, zeros, ones)
        }
    """)
    g = load_onnx(model)
    return g, g.parameters(), g.outputs["y"].sum()


def masked_run():
    g = gx.Graph(0)
    nn.Linear(g, 2, 2)
    layer = nn.Linear(g, 2, 2)
    layer.bias.set([1, 2])
    layer.weight = layer.weight * np.float32([[1, 0], [1, 1]])
    return g, layer.parameters(), layer(g.input("x", (1, 2))).sum() * 2


FORMS = {
    "graph": lambda g, opt: (g,),
    "with_optimizer": lambda g, opt: (g, opt),
    "by_name": lambda g, opt: ({p.name: p for p in opt.params}, opt),
    "accumulated": lambda g, opt: ({"g": g, "sum": optim.Accumulator(opt.params)}, opt),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "build", "expected"),
    [
        ("copied", copied_onnx_run, {"w": [0, 1], "v": [0, 1], "ones": [1, 1]}),
        ("masked", masked_run, {"linear.bias_1": [0, 1]}),
    ],
)
def test_version_1_of_a_run_that_now_has_more_parameters(name, build, expected, form):
    """It was saved after one step with a gradient of 2, whose momentum now takes 0.5 more off."""
    g, params, _loss = build()
    opt = optim.SGD(params, lr=0.25, momentum=1.0)
    gx.load_checkpoint(SAMPLES / f"version1.{name}.{form}.safetensors", *FORMS[form](g, opt))
    g.compile((), updates=opt.step({p: p * 0 for p in params}), backend="numpy")()
    assert {name: g.tensor(name).get().tolist() for name in expected} == expected
