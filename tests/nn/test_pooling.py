import itertools
import math

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import agree, compute, differentiates, refused

SIZES = [{"n": 2, "m": 19}, {"n": 1, "m": 3}, {"n": 0, "m": 4}, {"n": 3, "m": 8}]


def pooled(x, windows, reduce):
    """`windows` lists, for each spatial axis, the positions in each window; padding included."""
    lengths = x.shape[-len(windows) :]
    y = np.zeros((*x.shape[: -len(windows)], *map(len, windows)), x.dtype)
    for place in np.ndindex(*map(len, windows)):
        every = list(itertools.product(*(own[at] for own, at in zip(windows, place, strict=True))))
        real = [at for at in every if all(0 <= i < n for i, n in zip(at, lengths, strict=True))]
        y[..., *place] = reduce(np.stack([x[..., *at] for at in real]), len(every))
    return y


def sliding(kind, rank, size, stride, padding, **options):
    span = (size - 1) * options.get("dilation", 1) + 1

    def windows(length):
        rounded = math.ceil if options.get("ceil_mode") else math.floor
        starts = [
            i * stride - padding for i in range(rounded((length + 2 * padding - span) / stride) + 1)
        ]
        gap = options.get("dilation", 1)
        return [range(at, min(at + span, length + padding), gap) for at in starts if at < length]

    def reduce(values, padded_count):
        count = padded_count if options.get("count_include_pad", True) else len(values)
        return (
            values.max(0)
            if kind == "max"
            else values.sum(0) / options.get("divisor_override", count)
        )

    return (
        lambda x: getattr(nn, f"{kind}_pool{rank}d")(x, size, stride, padding, **options),
        lambda x: pooled(x, [windows(n) for n in x.shape[-rank:]], reduce),
    )


def adaptive(kind, *counts):
    def reference(x):
        pairs = [(n, count or n) for n, count in zip(x.shape[-len(counts) :], counts, strict=True)]
        windows = [
            [range(i * n // k, math.ceil((i + 1) * n / k)) for i in range(k)] for n, k in pairs
        ]
        return pooled(
            x, windows, lambda values, _: values.max(0) if kind == "max" else values.mean(0)
        )

    return lambda x: getattr(nn, f"adaptive_{kind}_pool{len(counts)}d")(x, counts), reference


MAX = [
    sliding("max", 2, 2, 2, 0),
    sliding("max", 2, 3, 2, 1, ceil_mode=True),
    sliding("max", 3, 2, 1, 1, dilation=2),
    adaptive("max", 4, 2),
    adaptive("max", 1, None, 7),
]
AVERAGE = [
    sliding("avg", 2, 2, 2, 0, divisor_override=3),
    sliding("avg", 2, 3, 2, 1, ceil_mode=True),
    sliding("avg", 3, 2, 3, 1, ceil_mode=True, count_include_pad=False),
    adaptive("avg", 1, 1),
    adaptive("avg", 2, 4, 3),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_values(backend, dtype):
    agree(backend, MAX + AVERAGE, ("n", 2, "m", 5), sizes=SIZES, dtype=dtype)


def test_the_padding_of_integers_never_wins(backend):
    agree(backend, MAX[1:2], ("n", 2, "m", 5), sizes=SIZES, dtype="int8")


def test_every_small_window():
    cases = [adaptive(kind, count) for kind in ("max", "avg") for count in range(1, 10)]
    for kind, size, stride, ceil in itertools.product(
        ["max", "avg"], [1, 2, 3, 4], [1, 2, 3], [False, True]
    ):
        cases += [sliding(kind, 1, size, stride, p, ceil_mode=ceil) for p in range(size // 2 + 1)]
    agree("numpy", cases, (2, "n"), sizes=[{"n": n} for n in range(4, 9)])


def test_gradients(backend):
    differentiates(backend, MAX + AVERAGE, ("n", 2, "m", 3), size={"n": 1, "m": 4})


def test_the_first_of_tied_elements_gets_the_gradient(backend):
    def gradients(x):
        pools = (
            nn.max_pool2d(x, 2),
            nn.adaptive_max_pool2d(x, 1),
            nn.max_pool2d(x - np.inf, 3, 3, 1),
        )
        return [gx.grad(y.sum(), x)[x] for y in pools]

    found = [x.ravel().tolist() for x in compute(backend, gradients, [[[0.0, 5], [5, 5]]])]
    assert found == [[0, 1, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]


def test_bad_arguments():
    x = gx.Graph().input("x", (1, 2, "h", 4))
    with refused(ValueError, r"max_pool1d: needs \[batch, channels, length\]"):
        nn.max_pool1d(x, 2)
    with refused(ValueError, "avg_pool2d: the padding, 2, is over half the kernel, 3"):
        nn.avg_pool2d(x, 3, padding=2)
    with refused(ValueError, r"max_pool2d: a window that spans \[5, 5\] does not fit"):
        nn.max_pool2d(x, 5)
    with refused(TypeError, "max_pool2d: the kernel size must be an integer, not 2.0"):
        nn.max_pool2d(x, 2.0)
    with refused(ValueError, "adaptive_avg_pool2d: the output size must be at least 1"):
        nn.adaptive_avg_pool2d(x, 0)
    with refused(ValueError, "adaptive_max_pool2d: a spatial axis .* is empty.* h = 0"):
        nn.adaptive_max_pool2d(x, 2).eval(x=np.ones((1, 2, 0, 4)))


@pytest.mark.parametrize("padding", [0, 1])
def test_a_window_larger_than_the_image_costs_only_the_image(backend, padding):
    g, image = gx.Graph(), np.arange(35, dtype="float32").reshape(1, 1, 5, 7)
    x = g.input("x", image.shape)
    pools = [
        pool(x, 999, padding=padding, ceil_mode=True) for pool in (nn.avg_pool2d, nn.max_pool2d)
    ]
    program = g.compile(pools, backend=backend)
    mean = image.sum() / (5 + 2 * padding) / (7 + 2 * padding)
    np.testing.assert_allclose(program(image), np.reshape([mean, 34], (2, 1, 1, 1, 1)), 1e-6)
    assert sum(row.flops or 0 for row in program.profile(image)) < 999
