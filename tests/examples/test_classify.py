import json

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import graphcore as gx
from examples import classify, hub

SETTINGS = {
    "input_size": [3, 32, 32],
    "interpolation": "bicubic",
    "crop_pct": 0.8,
    "mean": [0.4, 0.5, 0.6],
    "std": [0.2, 0.3, 0.4],
}
CONFIG = {
    "architecture": "resnet18",
    "num_classes": 3,
    "num_features": 16,
    "label_names": ["ash", "elm", "oak"],
    "pretrained_cfg": SETTINGS,
}
NOISE = np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype=np.uint8)


@pytest.fixture
def model(tmp_path):
    """A tiny ResNet, which is also in `tmp_path` as a checkpoint, beside an image."""
    g, rng = gx.Graph(), np.random.default_rng(0)
    model = classify.resnet(g, classify.DEPTHS["resnet18"], classes=3, width=2)
    variables = gx.state_dict(model)
    for variable in variables.values():
        if variable.ndim == 1:
            variable.set(rng.uniform(0.5, 1, variable.shape))
    save_file({name: v.get() for name, v in variables.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    Image.fromarray(NOISE).save(tmp_path / "noise.png")
    return model


def run(folder, image="noise.png"):
    classify.main([folder / image], str(folder), top=2, backend="numpy")


def test_it_prints_the_classes_that_the_unfolded_model_gives(model, tmp_path, capsys):
    x = (NOISE[4:36, 14:46] / 255 - SETTINGS["mean"]) / SETTINGS["std"]
    x = model.fc.weight.graph.constant(np.float32(x.transpose(2, 0, 1)[None]))
    scores = model(x, training=False)[0].eval()
    program = classify.compile_model(tmp_path, CONFIG, "numpy")
    np.testing.assert_allclose(program(NOISE[4:36, 14:46]), scores, atol=1e-5)

    run(tmp_path)
    ranked = sorted(zip(np.exp(scores) / np.exp(scores).sum(), CONFIG["label_names"], strict=True))
    expected = [f"{chance:7.1%}  {name}" for chance, name in ranked[:0:-1]]
    assert capsys.readouterr().out.splitlines() == [str(tmp_path / "noise.png"), *expected]


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (Image.new("L", (1, 1), 7), [7, 7, 7]),
        (Image.new("I;16", (50, 50), 0x8000), [128, 128, 128]),
        (Image.new("RGBA", (50, 50), (9, 9, 9, 0)), [255, 255, 255]),
        (Image.new("CMYK", (50, 50), (255, 0, 0, 0)), [0, 255, 255]),
        (Image.new("RGB", (1_000_000, 1), (1, 2, 3)), [1, 2, 3]),
    ],
)
def test_any_mode_and_size_becomes_rgb(image, colour, tmp_path):
    image.save(tmp_path / "image.tiff")
    pixels = classify.read_image(tmp_path / "image.tiff", SETTINGS)
    np.testing.assert_array_equal(pixels, np.full((32, 32, 3), colour, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("name", "grey"),
    [("a.pgm", np.uint16(13107)), ("a.png", np.uint16(13107)), ("a.tiff", np.float32(0.2))],
)
def test_deep_greys_are_scaled(name, grey, tmp_path):
    Image.fromarray(np.full((40, 40), grey)).save(tmp_path / name)
    np.testing.assert_array_equal(classify.read_image(tmp_path / name, SETTINGS), 51)


def test_greys_of_an_unknown_range_are_refused(tmp_path):
    Image.fromarray(np.full((40, 40), 7, "float32")).save(tmp_path / "a.tiff")
    with pytest.raises(hub.ModelError, match="outside 0 to 1"):
        classify.read_image(tmp_path / "a.tiff", SETTINGS)


def test_each_crop_mode_and_an_oblong_size_are_obeyed(tmp_path):
    def read(**settings):
        return classify.read_image(tmp_path / "a.png", SETTINGS | settings)

    def scaled(width, height):
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))

    image = Image.fromarray(NOISE)
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(crop_mode="squash"), scaled(40, 40)[4:36, 4:36])
    bordered = np.full((32, 32, 3), [102, 128, 153])
    bordered[2:29] = scaled(40, 27)[:, 4:36]
    np.testing.assert_array_equal(read(crop_mode="border"), bordered)
    np.testing.assert_array_equal(read(input_size=[3, 8, 24]), scaled(30, 20)[6:14, 3:27])


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The orientation: turn it clockwise.
    Image.fromarray(np.rot90(NOISE)).save(tmp_path / "photo.png", exif=exif)
    pixels = classify.read_image(tmp_path / "photo.png", SETTINGS)
    np.testing.assert_array_equal(pixels, NOISE[4:36, 14:46])


def test_classes_are_numbered_if_their_names_cannot_be_had(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(classify, "IMAGENET_NAMES", str(tmp_path))
    assert classify.class_names({"num_classes": 1000})[999] == "class 999"
    assert "warning: the classes have no names" in capsys.readouterr().err


def test_an_unreadable_image_is_named(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:1000])
    (tmp_path / "text.png").write_text("words")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 300), "uint8")).save(
        tmp_path / "chunk.png"
    )
    start, _, rest = (tmp_path / "chunk.png").read_bytes().rpartition(b"IDAT")
    (tmp_path / "chunk.png").write_bytes(start + bytes(4) + rest)
    for name in "cut.png", "chunk.png", "text.png", "absent.png":
        with pytest.raises(hub.ModelError, match=f"cannot read .*{name} as an image"):
            classify.read_image(tmp_path / name, SETTINGS)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"architecture": "vit_base"}, "'vit_base' is not timm's resnet18 or resnet34"),
        ({"pretrained_cfg": {}}, "config.json lacks the setting 'input_size'"),
        ({"num_classes": 4}, "fc.weight"),
        ({"label_names": ["ash"]}, "3 classes, but 1 names"),
        ({"pretrained_cfg": SETTINGS | {"interpolation": "random"}}, "interpolation, 'random'"),
        ({"pretrained_cfg": SETTINGS | {"crop_pct": 1.15}}, "crop_pct, 1.15"),
        ({"pretrained_cfg": SETTINGS | {"crop_mode": "rrc"}}, "crop_mode is 'rrc'"),
        ({"global_pool": "max"}, 'sets global_pool to "max"'),
        ({"model_args": {"drop_rate": 0.1, "act_layer": "silu"}}, 'sets act_layer to "silu"'),
    ],
)
def test_a_config_that_does_not_fit_is_refused(model, tmp_path, change, complaint):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(gx.GraphError, match=complaint):
        run(tmp_path)


def test_a_missing_weight_is_named(model, tmp_path):
    weights = load_file(tmp_path / "model.safetensors")
    del weights["layer2.0.downsample.1.running_var"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(gx.GraphError, match=r"layer2\.0\.downsample\.1\.running_var"):
        run(tmp_path)


def test_damaged_weights_are_refused(model, tmp_path):
    weights = load_file(tmp_path / "model.safetensors") | {"fc.bias": np.float32([0, np.nan, 0])}
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(hub.ModelError, match="not finite"):
        run(tmp_path)
