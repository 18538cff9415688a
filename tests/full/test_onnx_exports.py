"""Models from both of PyTorch's exporters match ONNX Runtime at several sizes, from one compile."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torch.nn import functional

import graphcore as gx
from tests.formats.onnx import models


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.places = nn.Parameter(torch.randn(32, 16))
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 5)

    def forward(self, x):
        batch, length, _ = x.shape
        x = x + self.places[:length]
        parts = self.qkv(self.norm(x)).chunk(3, -1)
        q, k, v = (part.view(batch, length, 2, 8).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + functional.gelu(mixed.transpose(1, 2).reshape(batch, length, 16))
        return self.out(x[:, 1:] - x[:, -1:].expand(-1, length - 1, -1)).log_softmax(-1)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.inner = nn.Sequential(
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(8, 8, 3, padding=1, groups=4, padding_mode="reflect"),
            nn.GroupNorm(2, 8),
            nn.SiLU(),
            nn.ConvTranspose2d(8, 4, 4, 2, 1),
            nn.Upsample(scale_factor=1.5),
            nn.AvgPool2d(3, 2, 1),
        )
        self.last = nn.Conv2d(12, 2, 1)

    def forward(self, x):
        x = self.first(x)
        inner = functional.interpolate(self.inner(x), x.shape[2:], mode="bilinear")
        return self.last(torch.cat([x, inner], 1)) * x.mean((1, 2, 3), keepdim=True)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 6, batch_first=True, bidirectional=True), nn.GRU(12, 3)

    def forward(self, x):
        return self.gru(self.lstm(x)[0].transpose(0, 1))[0]


def encoder():
    return nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True))


MODELS = {
    "decoder": (Decoder, {0: "batch", 1: "length"}, [(2, 7, 16), (1, 2, 16), (3, 32, 16)]),
    "encoder": (encoder, {0: "batch"}, [(2, 7, 16), (1, 7, 16), (5, 7, 16)]),
    "unet": (UNet, {0: "batch", 2: "height", 3: "width"}, [(2, 3, 12, 16), (1, 3, 9, 7)]),
    "recurrent": (Recurrent, {0: "batch"}, [(2, 3, 4), (5, 3, 4)]),
}
EXPORTERS = {
    "torchscript-14": {"dynamo": False, "opset_version": 14},
    "torchscript-20": {"dynamo": False, "opset_version": 20},
    "dynamo-18": {"dynamo": True, "opset_version": 18},
    "dynamo-23": {"dynamo": True, "opset_version": 23},
}


def exported(name, exporter, folder, fresh=False):
    make, named, shapes = MODELS[name]
    torch.manual_seed(0)
    module, options, path = make().eval(), EXPORTERS[exporter], folder / "model.onnx"
    for parameter in [] if fresh else module.parameters():
        parameter.data += torch.randn_like(parameter) / 10
    sizes = {"dynamic_shapes": [named]} if options["dynamo"] else {"dynamic_axes": {"x": named}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(module, (torch.randn(shapes[0]),), path, **names, **sizes, **options)
    return module, path


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(name, exporter, tmp_path):
    _, path = exported(name, exporter, tmp_path)
    g, session = gx.load(path), onnxruntime.InferenceSession(path)
    for backend in "numpy", "numba":
        program = g.compile(backend=backend)
        for shape in MODELS[name][2]:
            x = np.random.default_rng(0).normal(size=shape).astype("float32")
            [expected] = session.run(None, {"x": x})
            assert_allclose(program(x=x)["y"], expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("exporter", ["torchscript-14", "dynamo-18"])
def test_gradients_match_pytorch(exporter, tmp_path):
    module, path = exported("decoder", exporter, tmp_path)
    g, x = gx.load(path), torch.randn(3, 5, 16)
    module(x).square().mean().backward()
    grads = gx.grad((g.outputs["y"] ** 2).mean(), g.parameters(), missing="error")
    assert len(g.parameters()) == len(list(module.parameters()))
    for name in "places", "norm.weight", "qkv.bias", "out.bias":
        found = grads[g.tensor(name)].eval(x=x.numpy())
        assert_allclose(found, module.get_parameter(name).grad, atol=1e-5)


@pytest.mark.parametrize("exporter", ["torchscript-14", "dynamo-18"])
def test_fresh_weights_that_were_merged_get_their_own_gradients(exporter, tmp_path):
    module, path = exported("encoder", exporter, tmp_path, fresh=True)
    g, x, aim = gx.load(path), torch.randn(3, 7, 16), torch.randn(3, 7, 16)
    (module(x) * aim).sum().backward()
    grads = gx.grad((g.outputs["y"] * aim.numpy()).sum(), g.parameters())
    found = g.compile(list(grads.values()), backend="numpy")(x=x.numpy())
    layer = module[0]
    for weight in *layer.norm1.parameters(), *layer.norm2.parameters():
        vectors = (grad for grad in found if grad.shape == weight.shape)
        assert any(np.allclose(grad, weight.grad, atol=1e-4) for grad in vectors)


@pytest.mark.parametrize("folds", [True, False])
@pytest.mark.parametrize("copied", [True, False])
def test_copied_layers_are_untied_and_a_reused_one_is_not(copied, folds, tmp_path):
    layer, path = nn.TransformerEncoderLayer(4, 2, 8), tmp_path / "model.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = nn.TransformerEncoder(layer, 2) if copied else nn.Sequential(layer, layer)
        for vector in (p for p in module.parameters() if p.ndim == 1 and not copied):
            nn.init.normal_(vector)  # Fresh ones and zeros are untied in any case.
        x = torch.ones(3, 2, 4)
        torch.onnx.export(module, x, path, dynamo=False, do_constant_folding=folds)
    assert len(gx.load(path).parameters()) == len(list(module.parameters()))


@pytest.mark.parametrize("exporter", ["torchscript-14", "dynamo-18"])
def test_a_float16_transformer_with_outliers_matches_onnx_runtime(exporter, tmp_path):
    _, path = exported("decoder", exporter, tmp_path)
    onnx.save(convert_float_to_float16(onnx.load(path)), path := tmp_path / "half.onnx")
    x = np.random.default_rng(0).normal(size=(2, 7, 16)).astype("float16")
    x[..., 3] = 400  # Its square is too large for float16, as are some of GPT-2's.
    [expected] = onnxruntime.InferenceSession(path).run(None, {"x": x})
    for backend in "numpy", "numba":
        found = gx.load(path).compile(backend=backend)(x=x)["y"]
        assert_allclose(found, expected, atol=0.1, strict=True)


@pytest.mark.parametrize("scale", [0.3, 0.53, 0.7, 1.05, 1.3, 2.6, 1 / 3])
@pytest.mark.parametrize(
    ("opset", "op"),
    [
        (9, "Upsample(x, scales)"),
        (10, "Resize(x, scales)"),
        (18, 'Resize(x, "", scales)'),
        (18, 'Resize<mode = "linear">(x, "", scales)'),
    ],
)
def test_resizing_matches_onnx_runtime(opset, op, scale):
    scale = 1 / scale if opset == 9 and scale < 1 else scale

    def proto(size):
        return models.model(f"(float[1, {size}] x) => (y) {{ y = {op} }}", opset, scales=[1, scale])

    session = onnxruntime.InferenceSession(proto("n").SerializeToString())
    named = models.load_onnx(proto("n")).compile(backend="numpy")
    for n in *range(21, 60), *range(60, 1000, 20):
        x = np.arange(n, dtype="float32")[None]
        [expected] = session.run(None, {"x": x})
        assert_allclose(named(x=x)["y"], expected, atol=1e-3, strict=True)
        assert models.load_onnx(proto(n)).outputs["y"].shape == expected.shape
