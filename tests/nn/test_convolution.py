import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import agree, differentiates, refused, sample

SIZES = [{"n": 2, "m": 19}, {"n": 1, "m": 5}, {"n": 0, "m": 6}]


def reference(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """One result at a time, straight from the definition."""
    rank, kernel = weight.ndim - 2, np.array(weight.shape[2:])
    reach = (kernel - 1) * dilation
    padding = 0 if padding == "valid" else padding
    widths = [reach // 2, reach - reach // 2] if padding == "same" else [np.full(rank, padding)] * 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(*widths, strict=True)])
    y = np.zeros((len(x), len(weight), *((x.shape[2:] - reach - 1) // stride + 1)))
    for out, *place in np.ndindex(y.shape[1:]):
        channels = out // (len(weight) // groups) * weight.shape[1] + np.arange(weight.shape[1])
        for tap in np.ndindex(*kernel):
            source = np.multiply(place, stride) + np.multiply(tap, dilation)
            y[:, out, *place] += x[:, :, *source][:, channels] @ weight[out, :, *tap]
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def convolution(rank, **options):
    conv, keep = getattr(nn, f"conv{rank}d"), 4 // options.get("groups", 1)
    return (
        lambda x, w, b: conv(x, w[:, :keep], b, **options),
        lambda x, w, b: reference(x, w[:, :keep], b, **options),
    )


ONE = [convolution(1), convolution(1, stride=3, padding=4, dilation=2, groups=4)]
TWO = [
    convolution(2, padding="valid"),
    convolution(2, padding="same", dilation=(1, 3), groups=2),
    convolution(2, stride=(2, 1), padding=(0, 2)),
    (lambda x, w, b: nn.conv2d(x.sum(0), w), lambda x, w, b: reference(x.sum(0)[None], w)[0]),
]


def test_values(backend):
    agree(backend, ONE, ("n", 4, "m"), (8, 4, 3), (8,), sizes=SIZES)
    agree(backend, TWO, ("n", 4, "m", 3), (6, 4, 3, 2), (6,), sizes=SIZES)
    three = [convolution(3, stride=2, padding=1, groups=2)]
    agree(backend, three, ("n", 4, 2, "m", 3), (2, 4, 1, 3, 2), (2,), sizes=SIZES)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_floats(backend, dtype):
    agree(backend, TWO[2:3], ("n", 4, "m", 3), (6, 4, 3, 2), (6,), sizes=SIZES, dtype=dtype)


def test_gradients(backend):
    size = {"n": 1, "m": 3}
    differentiates(backend, TWO[1:3], ("n", 4, "m", 2), (2, 4, 3, 2), (2,), size=size)
    transposed = lambda x, w, b: nn.conv_transpose1d(x, w, b, 2, 1, 1, groups=2), None
    differentiates(backend, [transposed], ("n", 2, "m"), (2, 2, 3), (4,), size=size)


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (1, {"stride": 3, "padding": 1}),
        (2, {"stride": 2, "padding": 1, "groups": 2}),
        (3, {"stride": 2, "padding": 2, "dilation": 2}),
    ],
)
def test_the_transpose_is_the_adjoint(backend, rank, options):
    g, weight = gx.Graph(), sample((4, 2, *[3] * rank), "float64")
    y, stride = g.input("y", ("n", 4, *["m"] * rank), "float64"), options["stride"]
    transpose = getattr(nn, f"conv_transpose{rank}d")
    program = g.compile(transpose(y, weight, output_padding=stride - 1, **options), backend=backend)
    for batch, length in (2, 3), (1, 1), (0, 2):
        y = sample((batch, 4, *[length] * rank), "float64")
        found = program(y)
        x = sample(found.shape, "float64")
        assert found.shape[2:] == (length * stride,) * rank
        assert np.vdot(found, x) == pytest.approx(np.vdot(y, reference(x, weight, **options)))


def test_bad_arguments():
    g = gx.Graph()
    x, w = g.input("x", ("n", 4, "h", 5)), g.ones((6, 4, 3, 3))
    with refused(
        ValueError, r"conv2d: the weight f32\[6, 4, 3, 3\], with groups=2, takes 8 channels"
    ):
        nn.conv2d(x, w, groups=2)
    with refused(ValueError, "conv2d: .* groups=4, has a first axis that does not divide"):
        nn.conv2d(x, w[:, :1], groups=4)
    with refused(ValueError, "conv1d: the weight must have 3 axes"):
        nn.conv1d(x, w)
    with refused(ValueError, r"conv2d: needs \[batch, channels, height, width\]"):
        nn.conv2d(x[None], w)
    with refused(ValueError, r"conv2d: the bias must have the shape \[6\]"):
        nn.conv2d(x, w, g.ones(4))
    with refused(ValueError, "conv2d: the stride must be at least 1"):
        nn.conv2d(x, w, stride=(1, 0))
    with refused(ValueError, "conv2d: the padding must be one value, or 2 of them"):
        nn.conv2d(x, w, padding=(1, 1, 1))
    with refused(ValueError, 'conv2d: padding="same" needs a stride of 1'):
        nn.conv2d(x, w, stride=2, padding="same")
    with refused(ValueError, r"conv2d: a window that spans \[7, 7\] does not fit"):
        nn.conv2d(x, w, dilation=3)
    with refused(ValueError, r"conv2d: a window that spans \[3, 3\] does not fit .* h = 2"):
        nn.conv2d(x, w).eval(x=np.ones((1, 4, 2, 5)))
    with refused(ValueError, "conv_transpose2d: output_padding"):
        nn.conv_transpose2d(x, w[:4], output_padding=1)
    with refused(ValueError, "conv_transpose2d: a padding of 4 leaves nothing"):
        nn.conv_transpose2d(x, w[:4], padding=4)
