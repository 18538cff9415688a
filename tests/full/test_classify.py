"""The published resnet18, against transformers' ResNet. timm cannot load without torchvision."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib import cbook
from PIL import Image
from safetensors.torch import load_file
from transformers import ResNetConfig, ResNetForImageClassification

from examples import classify, hub

PORTRAIT = Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
RENAMES = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers",
    r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
    r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"^fc": "classifier.1",
}


@pytest.fixture(scope="module")
def folder():
    return hub.fetch("timm/resnet18.a1_in1k", "config.json", *hub.WEIGHTS)


def reference(folder):
    weights = load_file(folder / "model.safetensors")
    for old, new in RENAMES.items():
        weights = {re.sub(old, new, name): value for name, value in weights.items()}
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = ResNetForImageClassification(ResNetConfig(layer_type="basic", **sizes))
    model.load_state_dict(weights)
    return model.eval()


def test_logits_are_those_of_transformers(folder):
    config = hub.read_json(folder / "config.json")
    settings = config["pretrained_cfg"]
    pixels = classify.read_image(PORTRAIT, settings)
    with Image.open(PORTRAIT) as image:  # timm scales its 512x600 to 235 across, and then crops.
        cropped = image.resize((235, 275), Image.Resampling.BICUBIC).crop((6, 26, 230, 250))
    np.testing.assert_allclose(np.int32(pixels), np.int32(cropped), atol=1)

    x = np.float32((pixels / 255 - settings["mean"]) / settings["std"])
    with torch.inference_mode():
        expected = reference(folder)(torch.tensor(x).permute(2, 0, 1)[None]).logits[0]
    found = classify.compile_model(folder, config, "numba")(pixels)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def test_it_names_what_a_photo_shows(folder, capsys):
    classify.main([PORTRAIT], str(folder), top=3)
    assert "military uniform" in capsys.readouterr().out
