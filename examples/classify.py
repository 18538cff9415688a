"""Says what an image shows, with a published ResNet whose batch norms are folded away.

Run it with `python examples/classify.py IMAGE...`.
"""

import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import graphcore as gx
from graphcore import nn

if not __package__:
    sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import hub
from examples.settings import Settings

DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
"""How many blocks each stage has, by timm's name for the architecture."""
CROP_MODES = {mode: mode for mode in ("center", "squash", "border")}
IDLE_ARGUMENTS = "drop_rate", "drop_path_rate", "drop_block_rate", "num_classes", "zero_init_last"
"""Those of timm's `model_args` that leave a trained model as it is. Any other is refused."""
IMAGENET_NAMES = "microsoft/resnet-50"
"""timm's checkpoints leave out the names of ImageNet's classes, and this one's config has them."""


class Block(nn.Module):
    def __init__(self, g: gx.Graph, before: int, width: int, stride: int) -> None:
        self.conv1 = nn.Conv2d(g, before, width, 3, stride, padding=1, bias=False)
        self.conv2 = nn.Conv2d(g, width, width, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(g, width), nn.BatchNorm2d(g, width)
        self.downsample = nn.Sequential()
        if stride > 1:
            projection = nn.Conv2d(g, before, width, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(g, width))

    def forward(self, x: gx.Tensor) -> gx.Tensor:
        y = nn.relu(self.bn1(self.conv1(x)))
        return nn.relu(self.bn2(self.conv2(y)) + self.downsample(x))


def resnet(g: gx.Graph, depths: tuple[int, ...], classes: int, width: int) -> nn.Sequential:
    """Scores `(batch, 3, height, width)`. The layers have timm's names."""
    layers: dict[str, Any] = {
        "conv1": nn.Conv2d(g, 3, width, 7, stride=2, padding=3, bias=False),
        "bn1": nn.BatchNorm2d(g, width),
        "act1": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, stride=2, padding=1),
    }
    for stage, depth in enumerate(depths, 1):
        stride = 1 if stage == 1 else 2
        first, width = Block(g, width, width * stride, stride), width * stride
        rest = (Block(g, width, width, 1) for _ in range(depth - 1))
        layers[f"layer{stage}"] = nn.Sequential(first, *rest)
    layers |= {"global_pool": lambda x: x.mean((2, 3)), "fc": nn.Linear(g, width, classes)}
    return nn.Sequential(layers)


def depths_of(config: dict[str, Any]) -> tuple[int, ...]:
    if (name := config.get("architecture")) not in DEPTHS:
        found = name or config.get("model_type")
        raise hub.ModelError(f"the architecture {found!r} is not timm's {' or '.join(DEPTHS)}")
    settings = Settings("config.json", config)
    settings.require({"global_pool": "avg"})
    arguments = Settings("model_args", settings.get("model_args", {}))
    usual = {"global_pool": "avg", "in_chans": 3, "output_stride": 32}
    arguments.require({key: usual.get(key) for key in arguments if key not in IDLE_ARGUMENTS})
    return DEPTHS[name]


def compile_model(folder: Path, config: dict[str, Any], backend: str) -> gx.Program:
    """A program from one image, as `read_image` gives it, to the score of each class."""
    g, settings = gx.Graph(), config["pretrained_cfg"]
    model = resnet(g, depths_of(config), config["num_classes"], config["num_features"] // 8)
    gx.load_weights(model, folder, cast=True)

    pixels = g.input("pixels", (*settings["input_size"][1:], 3), "uint8")
    x = (pixels / 255 - settings["mean"]) / settings["std"]
    scores = model(x.transpose(2, 0, 1)[None], training=False)[0]
    return g.compile(scores, passes=["fold_batch_norm", "default"], backend=backend)


def read_image(path: Path, settings: dict[str, Any]) -> Any:
    """The image, upright, and scaled and cropped as in the model's evaluation: RGB bytes."""
    from PIL import Image, ImageOps

    (channels, height, width), share = settings["input_size"], settings["crop_pct"]
    size, method = np.array([width, height]), settings["interpolation"]
    mode = Settings("pretrained_cfg", settings).choice("crop_mode", CROP_MODES, "center")
    if channels != 3:
        raise hub.ModelError(
            f"the model's input_size has {channels} channels, but this runs only 3"
        )
    resampling = Image.Resampling.__members__.get(str(method).upper())
    if resampling is None or not 0 < share <= 1:
        raise hub.ModelError(
            f"cannot scale with the model's interpolation, {method!r}, and crop_pct, {share}"
        )
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    # Pillow reports some damage, such as a PNG's broken chunk, as a SyntaxError.
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise hub.ModelError(f"cannot read {path} as an image: {error}") from None
    if image.mode[0] in "IF":  # Converting would clip these deep greys, and not scale them.
        grey = np.nan_to_num(np.asarray(image))
        white = 1 if image.mode == "F" else 2**16 - 1
        if grey.min() < 0 or grey.max() > white:
            raise hub.ModelError(
                f"{path} has pixels outside 0 to {white}; scale them to that range"
            )
        image = Image.fromarray(np.rint(grey / white * 255).astype(np.uint8))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))

    scaled = scaled_size(image.size, size, share, mode)
    # Each axis is cropped, or else padded. Only the middle is scaled, since all of a long, thin
    # image could fill the memory.
    starts = np.maximum(np.rint((scaled - size) / 2), 0)
    kept, zoom = np.minimum(scaled, size), image.size / scaled
    middle = np.minimum([starts * zoom, (starts + kept) * zoom], image.size).ravel().tolist()
    result = Image.new("RGB", size.tolist(), tuple(round(255 * x) for x in settings["mean"]))
    part = image.convert("RGB").resize(kept.tolist(), resampling, middle)
    result.paste(part, ((size - kept) // 2).tolist())
    return np.asarray(result)


def scaled_size(image: tuple[int, int], size: Any, share: float, mode: str) -> Any:
    """The width and height to which timm scales an image, before it crops or pads it to `size`."""
    sides, target = np.array(image), (size / share).astype(int)
    if mode == "squash":
        return target
    if mode == "center" and target[0] == target[1]:
        return target * sides // sides.min()
    ratio = (min if mode == "center" else max)(sides / target)
    return np.maximum(np.rint(sides / ratio), 1).astype(int)


def class_names(config: dict[str, Any]) -> list[str]:
    numbers = range(config["num_classes"])
    if names := config.get("label_names"):
        if len(names) != len(numbers):
            raise hub.ModelError(f"the model has {len(numbers)} classes, but {len(names)} names")
        return [(config.get("label_descriptions") or {}).get(name, name) for name in names]
    if len(numbers) == 1000:
        try:
            listed = hub.read_json(hub.fetch(IMAGENET_NAMES, "config.json") / "config.json")
            return [listed["id2label"][str(number)] for number in numbers]
        except hub.ModelError as error:
            print(f"warning: the classes have no names: {error.message}", file=sys.stderr)
    return [f"class {number}" for number in numbers]


def main(
    images: Annotated[list[Path], typer.Argument(help="Files of any format that Pillow reads.")],
    model: Annotated[str, typer.Option(help="A name or a folder.")] = "timm/resnet18.a1_in1k",
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    backend: str = "numba",
) -> None:
    """Print the likeliest classes of each image."""
    # Another kind of model, or a bad image, is refused before the weights are downloaded.
    config = hub.read_json(hub.fetch(model, "config.json") / "config.json")
    depths_of(config)
    read_image(images[0], config["pretrained_cfg"])
    folder = hub.fetch(model, "config.json", *hub.WEIGHTS)
    with hub.stage("Compiling"):
        classify = compile_model(folder, config, backend)
    names = class_names(config)
    for path in images:
        scores = classify(read_image(path, config["pretrained_cfg"]))
        hub.check_finite(scores)
        chances = np.exp(scores - np.logaddexp.reduce(scores))
        print(path)
        for best in np.argsort(-chances)[:top]:
            print(f"{chances[best]:7.1%}  {names[best]}")


if __name__ == "__main__":
    hub.run(main)
