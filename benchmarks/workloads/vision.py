"""Training steps of a MobileNet and of a U-Net. PyTorch runs with its channels last."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks import training
from benchmarks.training import weights
from benchmarks.workload import Data, Workload

CLASSES = 10
BLOCKS = (16, 24, 2), (24, 24, 1), (24, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)
"""Each inverted residual's channels in and out, and its stride. Inside it is six times as wide."""
WIDTHS = 16, 32, 64
"""Those of the U-Net's levels."""
NORMED_TOLERANCE = 1e-3
"""RMSprop's first steps take each gradient's sign, which before a batch norm may be that of noise.
By the third loss, ours and PyTorch's are each 2e-4 of it from PyTorch's in float64."""


def _functions(library: Any) -> Any:
    return getattr(library.nn, "functional", library.nn)


def _normed_layer(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> Data:
    scale = {f"{name}.scale": np.ones(shape[0], np.float32)}
    return training.layer(name, shape, rng) | scale


def _mobilenet_data(rng: np.random.Generator) -> Data:
    data = training.batch(rng.standard_normal((16, 3, 96, 96), np.float32), 16, CLASSES, rng)
    data |= _normed_layer("stem", (BLOCKS[0][0], 3, 3, 3), rng)
    for at, (first, last, _) in enumerate(BLOCKS):
        data |= _normed_layer(f"expand{at}", (6 * first, first, 1, 1), rng)
        data |= _normed_layer(f"depthwise{at}", (6 * first, 1, 3, 3), rng)
        data |= _normed_layer(f"project{at}", (last, 6 * first, 1, 1), rng)
    return data | training.layer("head", (CLASSES, BLOCKS[-1][1]), rng)


def _mobilenet(library: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    nn = _functions(library)

    def normed(name: str, x: Any, **options: int) -> Any:
        weight, shift = weights(parameters, name)
        y = nn.conv2d(x, weight, **options)
        return nn.batch_norm(y, None, None, parameters[f"{name}.scale"], shift, training=True)

    x = nn.relu6(normed("stem", x, stride=2, padding=1))
    for at, (first, last, stride) in enumerate(BLOCKS):
        y = nn.relu6(normed(f"expand{at}", x))
        y = nn.relu6(normed(f"depthwise{at}", y, stride=stride, padding=1, groups=6 * first))
        y = normed(f"project{at}", y)
        x = x + y if first == last else y
    return nn.linear(x.mean((2, 3)), *weights(parameters, "head"))


def _unet_data(rng: np.random.Generator) -> Data:
    x = rng.standard_normal((8, 3, 64, 64), np.float32)
    data = training.batch(x, x[:, 0].size, CLASSES, rng)
    for at, (above, width) in enumerate(zip((3, *WIDTHS), WIDTHS, strict=False)):
        data |= training.layer(f"down{at}.0", (width, above, 3, 3), rng)
        data |= training.layer(f"down{at}.1", (width, width, 3, 3), rng)
    for at, width in enumerate(WIDTHS[:-1]):
        data |= training.layer(f"widen{at}", (2 * width, width, 2, 2), rng)
        data[f"widen{at}.bias"] = np.zeros(width, np.float32)
        data |= training.layer(f"up{at}.0", (width, 2 * width, 3, 3), rng)
        data |= training.layer(f"up{at}.1", (width, width, 3, 3), rng)
    return data | training.layer("head", (CLASSES, WIDTHS[0], 1, 1), rng)


def _unet(library: Any, parameters: Mapping[str, Any], x: Any) -> Any:
    nn = _functions(library)
    skips: list[Any] = []

    def convolved_twice(name: str, x: Any) -> Any:
        for at in range(2):
            x = nn.relu(nn.conv2d(x, *weights(parameters, f"{name}.{at}"), padding=1))
        return x

    for at in range(len(WIDTHS)):
        skips.append(x := convolved_twice(f"down{at}", nn.max_pool2d(x, 2) if at else x))
    for at in reversed(range(len(WIDTHS) - 1)):
        x = nn.conv_transpose2d(x, *weights(parameters, f"widen{at}"), stride=2)
        x = convolved_twice(f"up{at}", library.concatenate([skips[at], x], 1))
    scores = nn.conv2d(x, *weights(parameters, "head"))
    return library.moveaxis(scores, 1, -1).reshape(-1, CLASSES)


def _workload(
    name: str,
    what: str,
    make_data: Callable[[np.random.Generator], Data],
    model: training.Model,
    tolerance: float | None = None,
) -> Workload:
    contenders = {
        "graphcore": training.graphcore(model),
        "torch": training.torch(model, layout=training.channels_last),
        "torch.compile": training.torch(model, compiled=True, layout=training.channels_last),
    }
    return Workload(
        name, what, make_data, contenders, checked_calls=training.LABELLINGS, tolerance=tolerance
    )


WORKLOADS = [
    _workload(
        "mobilenet-train",
        "training step, 16x3x96x96: six of MobileNetV2's blocks, with batch norm; RMSprop",
        _mobilenet_data,
        _mobilenet,
        NORMED_TOLERANCE,
    ),
    _workload(
        "unet-train",
        "training step, 8x3x64x64: a U-Net of 16, 32 and 64 channels, which classes each pixel; "
        "RMSprop",
        _unet_data,
        _unet,
    ),
]
