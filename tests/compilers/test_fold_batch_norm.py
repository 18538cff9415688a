import numpy as np
import onnx
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.compilers.fold_batch_norm import fold_batch_norm
from graphcore.ir import Module, ops
from tests.rewriting import assert_rewrites, assert_unchanged

PASSES = ["fold_batch_norm", "dead_code"]


def test_the_scale_moves_onto_the_weight_and_the_shifts_become_one_bias():
    given = """
        %x = input "x" : f32[n, 2, 5]
        %w = variable "w" : f32[4, 2, 3]
        %mean = variable "mean" : f32[4]
        %scale = variable "scale" : f32[4]
        %bias = variable "bias" : f32[4]
    """
    before = """
        %y = convolve %x, %w {dilations=[1], steps=[1]} : f32[n, 4, 3]
        %m = reshape %mean : f32[4, 1]
        %means = broadcast %m : f32[n, 4, 3]
        %centred = sub %y, %means
        %s = reshape %scale : f32[4, 1]
        %scales = broadcast %s : f32[n, 4, 3]
        %scaled = mul %centred, %scales
        %b = reshape %bias : f32[4, 1]
        %biases = broadcast %b : f32[n, 4, 3]
        %z = add %scaled, %biases
        return %z
    """
    after = """
        %s = reshape %scale : f32[4, 1, 1]
        %scales = broadcast %s : f32[4, 2, 3]
        %scaled = mul %w, %scales
        %y = convolve %x, %scaled {dilations=[1], steps=[1]} : f32[n, 4, 3]
        %0 = neg %mean
        %1 = mul %0, %scale
        %2 = add %1, %bias
        %b = reshape %2 : f32[1, 4, 1]
        %biases = broadcast %b : f32[n, 4, 3]
        %z = add %y, %biases
        return %z
    """
    assert_rewrites(PASSES, before=given + before, after=given + after)


LINEAR = """
    %x = input "x" : f32[3, 2]
    %w = variable "w" : f32[2, 3]
    %v = variable "v" : f32[3]
    %y = contract %x, %w {subscripts="ab,bc->ac"}
"""
BY_COLUMN = "%c = broadcast %v : f32[3, 3]\n"


@pytest.mark.parametrize(
    "text",
    [
        LINEAR + BY_COLUMN + "%z = add %y, %c\n return %z",
        LINEAR + BY_COLUMN + "%z = mul %y, %c\n return %z, %y",
        LINEAR + BY_COLUMN + "%z = div %c, %y\n return %z",
        LINEAR + BY_COLUMN + "%d = sub %c, %y\n %z = mul %d, %c\n return %z",
        LINEAR + "%r = reshape %v : f32[3, 1]\n %c = broadcast %r : f32[3, 3]\n"
        "%z = mul %y, %c\n return %z",
        LINEAR + "%r = reshape %y : f32[9]\n %z = mul %r, 2.0\n return %z",
        LINEAR.replace('variable "v"', 'input "v"') + BY_COLUMN + "%z = mul %y, %c\n return %z",
        LINEAR.replace('variable "w"', 'input "w"') + BY_COLUMN + "%z = mul %y, %c\n return %z",
        (LINEAR + BY_COLUMN).replace("f32", "f16") + "%z = mul %y, %c\n return %z",
    ],
    ids=["bias", "shared", "inverse", "negated", "rows", "flat", "fed scale", "fed weight", "half"],
)
def test_other_arithmetic_is_left(text):
    assert_unchanged("fold_batch_norm", text)


def normalised(layer, norm, shape, training=False):
    g, rng = gx.Graph(), np.random.default_rng(0)
    model = nn.Sequential(layer(g), norm(g, 6))
    for variable in gx.state_set(model):
        variable.set(rng.uniform(0.5, 2, variable.shape).astype(variable.dtype))
    y = model(g.input("x", ("batch", *shape)), training=training)
    return model, y, rng.standard_normal((3, *shape), np.float32)


def scalings_of_data(module):
    live = module.live_nodes()
    return [x for x in live if x.op is ops.mul and x.shape == module.outputs[0].shape]


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        (lambda g: nn.Conv2d(g, 4, 6, 3, padding=1, bias=False), nn.BatchNorm2d, (4, 5, 5)),
        (lambda g: nn.Conv2d(g, 4, 6, 3, stride=2, groups=2), nn.BatchNorm2d, (4, 5, 7)),
        (lambda g: nn.Conv1d(g, 6, 6, 3, groups=6), nn.BatchNorm1d, (6, 8)),
        (lambda g: nn.Conv3d(g, 1, 6, 2), nn.BatchNorm3d, (1, 2, 3, 4)),
        (lambda g: nn.Linear(g, 6, 6), nn.BatchNorm1d, (6,)),
    ],
)
def test_layers_fold_and_give_the_same_values(layer, norm, shape):
    _, y, x = normalised(layer, norm, shape)
    module = Module.of([y.node])
    assert scalings_of_data(module)
    assert not scalings_of_data(fold_batch_norm(module))
    found = y.graph.compile(y, passes=PASSES, backend="numpy")(x)
    np.testing.assert_allclose(found, y.eval(x=x), rtol=1e-5, atol=1e-5)


def test_a_folded_program_follows_its_variables(backend):
    model, y, x = normalised(lambda g: nn.Conv2d(g, 96, 6, 3), nn.BatchNorm2d, (96, 4, 4))
    program = y.graph.compile(y, passes=["fold_batch_norm", "default"], backend=backend)
    for variable in model[0].weight, model[1].running_var, model[1].running_mean:
        program(x)
        variable.set(variable.get() * 3)
        np.testing.assert_allclose(program(x), y.eval(x=x), rtol=1e-4, atol=1e-3)


def test_a_norm_of_another_axis_than_the_layers_is_left():
    _, y, _ = normalised(lambda g: nn.Linear(g, 6, 6), nn.BatchNorm1d, (6, 6))
    assert fold_batch_norm(module := Module.of([y.node])) is module


@pytest.mark.parametrize("training", [False, True])
def test_weights_that_train_are_left(training):
    model, y, _ = normalised(lambda g: nn.Linear(g, 4, 6), nn.BatchNorm1d, (4,), training)
    updates = optim.SGD(model.parameters(), lr=0.1).step(gx.grad(y.sum(), model.parameters()))
    module = Module.of([y.node], {v.node: new.node for v, new in updates.items()})
    assert fold_batch_norm(module) is module


def test_an_onnx_model_folds(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 17]>
        net (float[n, 1, 1, 3] x) => (float[n, 2, 1, 2] z)
        <float[2, 1, 1, 2] w = {1, 2, 3, 4}, float[2] scale = {2, 3}, float[2] shift = {1, -1},
         float[2] mean = {1, 2}, float[2] variance = {3, 15}> {
            y = Conv(x, w)
            z = BatchNormalization<epsilon = 1.0>(y, scale, shift, mean, variance)
        }
    """)
    onnx.save(model, tmp_path / "net.onnx")
    g = gx.load(tmp_path / "net.onnx")
    module = Module.of([g.outputs["z"].node])
    assert scalings_of_data(module)
    assert not scalings_of_data(fold_batch_norm(module))
    found = g.compile(passes=PASSES, backend="numpy")([[[[1, 2, 3]]]])["z"]
    assert found.tolist() == [[[[5, 8]], [[5.75, 11]]]]
