"""`Graph.save` and `gx.load`: what comes back is what went in."""

import gc
import sys

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.ir import dtypes


@pytest.fixture(params=[".gx", ".gxb"])
def path(request, tmp_path):
    return tmp_path / f"model{request.param}"


def again(g, path, *results):
    """The graph as loaded, which saves to the same bytes."""
    g.save(path, *results)
    loaded, copy = gx.load(path), path.with_stem("copy")
    loaded.save(copy)
    assert gx.load(copy).outputs.keys() == loaded.outputs.keys()
    assert copy.read_bytes() == path.read_bytes()
    return loaded


def bits(results):
    return {name: (x.dtype, x.shape, x.tobytes()) for name, x in results.items()}


def test_every_bit_of_every_dtype(path):
    g, rng, outputs = gx.Graph(), np.random.default_rng(0), {}
    for dtype in dtypes.SHORT_NAMES:
        values = rng.integers(0, 2 if dtype == dtypes.BOOL else 256, 800, np.uint8).view(dtype)
        if dtypes.is_float(dtype):
            values[:5] = [-0.0, np.inf, np.nan, -np.nan, np.nan]
            values.view(f"u{dtype.itemsize}")[4] += 1
            outputs[f"scalar {dtype}"] = g.constant(values[3])
        outputs[f"state {dtype}"] = g.state("v", values.reshape(2, -1))
        outputs[f"constant {dtype}"] = g.constant(values)
    outputs["empty"] = g.state("empty", np.zeros((2, 0, 3)))
    loaded = again(g, path, outputs)
    options = {"backend": "numpy", "passes": []}
    assert bits(loaded.compile(**options)()) == bits(g.compile(outputs, **options)())


@pytest.mark.parametrize(
    "name", ['a "b"\\\n', "__metadata__", "é\u2028\0", "\ud800", "7", "%0", "stored", "# no"]
)
def test_names_are_any_text(path, name):
    g = gx.Graph()
    y = g.input(name, (name,)) + g.parameter(name, 2.0) + g.constant([1.0])
    loaded = again(g, path, {name: y})
    assert loaded.inputs[name].shape == (g.dim(name),)
    assert [p.name for p in loaded.parameters()] == [name]
    assert loaded.compile(backend="numpy")({name: [1]})[name] == 4


def test_outputs_are_named_by_their_keys_or_their_places(path):
    g = gx.Graph()
    x = g.input("x", ())
    assert list(again(g, path, x).outputs) == ["output"]
    assert list(again(g, path, (x, [-x])).outputs) == ["output_0", "output_1"]
    assert list(again(g, path, {"b": x, "a": {"c": [x, x]}}).outputs) == ["b", "a.c.0", "a.c.1"]
    with pytest.raises(gx.UsageError, match="two outputs have the name '1'"):
        g.save(path, {1: x, "1": x})


def test_training_goes_on_as_it_would_have(path):
    g = gx.Graph(seed=3)
    x = g.input("x", ("n", 2))
    layers = nn.Linear(g, 2, 3), (norm := nn.BatchNorm1d(g, 3)), nn.Dropout(0.5), norm
    model = nn.Sequential(*layers)
    loss = (model(x, training=True) + g.normal((3,))).var()
    updates = optim.Adam(model.parameters()).step(gx.grad(loss, model.parameters()))
    step, data = g.compile({"loss": loss}, updates=updates, backend="numpy"), np.eye(4, 2)
    step(data)

    loaded = again(g, path, {"loss": loss}, updates)
    assert [p.name for p in loaded.parameters()] == [p.name for p in g.parameters()]
    assert [v.name for v in loaded.updates] == [v.name for v in updates]
    resumed = loaded.compile(backend="numpy")
    for _ in range(3):
        assert bits(resumed(data)) == bits(step(data))
    states = [{name: v.get() for name, v in gx.state_dict(each).items()} for each in (g, loaded)]
    assert bits(states[0]) == bits(states[1])

    # A checkpoint finds the optimizer's buffers and the draws' counters as in the original.
    gx.save_checkpoint(path.with_suffix(".safetensors"), g)
    resumed(data)
    gx.load_checkpoint(path.with_suffix(".safetensors"), loaded)
    assert bits(resumed(data)) == bits(step(data))


def test_composites_keep_their_derivatives(path):
    g = gx.Graph()
    x = g.input("x", (1, 2, 2))
    y = nn.attention(x, x, nn.relu(x), causal=True) * gx.stop_gradient(x) + nn.sigmoid(x * 200)
    loaded = again(g, path, y, None)
    pairs = (x, y), (loaded.inputs["x"], loaded.outputs["output"])
    slopes = [gx.grad(result.sum(), source)[source] for source, result in pairs]
    first, second = (slope.eval(x=[[[0, -1], [2, 0]]]) for slope in slopes)
    assert first.tobytes() == second.tobytes()
    gradient = again(g, path, slopes[0]).outputs["output"]
    assert gradient.eval(x=[[[0, -1], [2, 0]]]).tobytes() == first.tobytes()


def test_state_that_grows_and_what_only_gives_a_dim(path):
    g = gx.Graph()
    x, labels = g.input("x", ("n",)), g.input("labels", ("n",))
    seen, sizer = g.state("seen", [1.0], ("past",)), g.state("sizer", [0, 0], ("k",))
    outputs = [g.ones(g.input("only", ("m",)).shape), g.ones(sizer.shape)]
    loaded = again(g, path, outputs, {seen: gx.concatenate([seen, x])})
    gc.collect()
    assert list(loaded.inputs) == ["x", "only"], labels
    results = loaded.compile(backend="numpy")(x=[2, 3], only=np.zeros(3))
    assert [len(each) for each in results.values()] == [3, 2]
    assert loaded.tensor("seen").get().tolist() == [1, 2, 3]


def test_a_variable_that_was_a_kept_tensor(path):
    g = gx.Graph()
    half = g.input("x", ("n",))[::2] * 2
    y = half * g.dim("n")
    g.compile(keep=[half], backend="numpy")(x=[1, 2, 3])
    gx.delete_inputs([half])
    assert again(g, path, y).compile(backend="numpy")()["output"].tolist() == [6, 18]


def test_an_empty_variable_stays_empty(path):
    g = gx.Graph()
    w = g.parameter("w", [1.0])
    gx.transfer_data([w], [gx.Graph().state("other", [0.0])])
    [loaded] = again(g, path, -w).parameters()
    with pytest.raises(gx.UsageError, match="the variable 'w' has no value"):
        loaded.get()


def test_python_functions_are_refused_by_name_and_the_old_file_stays(path):
    @gx.scalar_op
    def relu(a):
        return a

    @gx.custom_gradient(lambda g, y, x: g)
    def straight(x):
        return x * 2

    g = gx.Graph()
    x = g.input("x", ())
    path.write_text("old")
    with pytest.raises(gx.UsageError, match="the op 'relu' is a Python function"):
        g.save(path, relu(x))
    with pytest.raises(gx.UsageError, match="the gradient of 'straight' is a Python function"):
        g.save(path, straight(x))
    with pytest.raises(gx.UsageError, match=r"would not load again.*size of a tensor in bytes"):
        g.save(path, g.ones((2**20, 2**20)).sum())
    with pytest.raises(gx.UsageError, match="no outputs and no updates"):
        g.save(path)
    with pytest.raises(gx.UsageError, match=r"must end in \.gx"):
        g.save(path.with_suffix(".onnx"), x)
    assert [(each.name, each.read_text()) for each in path.parent.iterdir()] == [(path.name, "old")]


def test_a_binary_file_is_also_a_file_of_weights(tmp_path):
    g, other = gx.Graph(), gx.Graph()
    g.save(tmp_path / "a.gxb", g.parameter("w", [1.0, 2.0]) * 2)
    w = other.parameter("w", [0.0, 0.0])
    gx.load_weights(other, tmp_path / "a.gxb")
    assert w.get().tolist() == [1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_edited_by_hand(tmp_path, encoding, newline):
    text = '# Größe\n\n\t%x\t=\tinput "x" : f32[n]  \n%"a/b" = mul %x, .5E1 # Five.\n'
    text += '%w = variable "w" : f32[]\nparameter %w = 2\n%y = neg %"a/b"\nreturn %y, %w\n\n'
    (tmp_path / "a.GX").write_text(text, encoding, newline=newline)
    loaded = gx.load(tmp_path / "a.GX")
    loaded.save(tmp_path / "b.gxb")
    for g in loaded, gx.load(tmp_path / "b.gxb"):
        assert g.tensor("a/b").eval(x=[2]) == 10
        assert g.compile(backend="numpy")(x=[2]) == {"output_0": -10, "output_1": 2}


def test_says_how_to_get_onnx(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(gx.UsageError, match=r"pip install '\.\[onnx\]'"):
        gx.load("model.onnx")
