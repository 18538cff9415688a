import functools

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.backends.numba.reference import matches

pytestmark = pytest.mark.usefixtures("eager_threads")


def uses(program):
    return sum(
        type(code.generator).__name__ == "Winograd" for code in program._executable.main.codes
    )


@pytest.mark.usefixtures("any_target")
def test_odd_images_and_ragged_channels_from_one_compile():
    def outputs(x, first, second):
        y = nn.relu(nn.conv2d(nn.conv2d(x, first), second, padding=1))
        return [y.sum(1), *gx.grad(y.sum(), x).values()]

    shapes = ("n", 1, "h", "w"), (27, 1, 1, 1), (70, 27, 3, 3)
    assert uses(matches(outputs, *shapes, n=[0, 3], h=[1, 8], w=[1, 2, 13])) == 2


def frozen(x, weight):
    g = gx.Graph()
    mixed = nn.conv2d(g.input("x", x.shape), np.ones((weight.shape[1], 1, 1, 1), "float32"))
    y = nn.conv2d(mixed, g.parameter("w", weight), padding=1)
    y = nn.max_pool2d(y, 1) + 0
    program = g.compile(y.transpose(0, 2, 3, 1) * 2)
    assert uses(program) == 1
    return program(x), (y.transpose(0, 2, 3, 1) * 2).eval(x=x)


def test_infinities_and_nans_reach_the_results_that_they_would_plainly():
    rng = np.random.default_rng(0)
    x, weight = (
        rng.normal(size=(1, 1, 11, 12)),
        abs(rng.normal(size=(32, 32, 3, 3))).astype("float32"),
    )
    x[0, 0, 2, 3], x[0, 0, 8, 8], x[0, 0, 2, 9] = np.inf, np.nan, -np.inf
    found, expected = frozen(x, weight)
    assert np.isinf(expected).sum() == 2 * 9 * 32
    np.testing.assert_allclose(found, expected, atol=1e-3)


def causal_mask(centre):
    """PixelCNN's: the taps before the centre, and the centre where `centre` says."""
    mask = np.tile(np.arange(9) < 4, (40, 32, 1))
    mask[..., 4] = centre
    return mask.reshape(40, 32, 3, 3)


def one_tap_of_one_filter():
    mask = np.ones((40, 32, 3, 3), bool)
    mask[37, 5, 2, 1] = False
    return mask


COLOURS = np.arange(40)[:, None] % 3 >= np.arange(32) % 3
MASKS = {
    "A": causal_mask(False),
    "B": causal_mask(True),
    "B, backwards": causal_mask(True)[..., ::-1, ::-1],
    "A, by columns": causal_mask(False).mT,
    "colours": causal_mask(COLOURS),
    "only channels": np.broadcast_to(COLOURS[..., None, None], (40, 32, 3, 3)),
    "some channels": causal_mask(True) | (np.arange(32) > 20)[:, None, None],
    "one tap": one_tap_of_one_filter(),
}


@functools.cache
def masked(changing, backend="numba"):
    """A convolution and its input's gradient, on images whose channels are last."""
    g = gx.Graph()
    w, mask = (g.parameter(name, np.zeros((40, 32, 3, 3), "f")) for name in ("w", "mask"))
    x, dy = (
        nn.conv2d(g.input(name, (4, n, 11, 13)), np.eye(n, dtype="f")[..., None, None])
        for name, n in (("x", 32), ("dy", 40))
    )
    y = nn.conv2d(x, w * mask, padding=1)
    outputs = [each.transpose(0, 2, 3, 1) for each in (y, gx.vjp(y, [x], dy)[x])]
    program = g.compile(outputs, updates={w: w * 1} if changing else {}, backend=backend)
    assert backend == "numpy" or uses(program) == 2

    def run(weights, factors, x, dy):
        w.set(weights.astype("f"))
        mask.set(factors.astype("f"))
        return program(x=x, dy=dy)

    return run


def images(rng, outlier=0.0, at=(5, 6)):
    x, dy = rng.normal(size=(4, 32, 11, 13)), rng.normal(size=(4, 40, 11, 13))
    x[:, 5, *at] += outlier
    dy[:, 37, *at] += outlier
    return x.astype("f"), dy.astype("f")


@pytest.mark.parametrize("changing", [False, True])
@pytest.mark.parametrize("name", MASKS)
def test_a_masked_input_moves_no_bit_of_a_result(name, changing):
    ours, reference = masked(changing), masked(False, "numpy")
    weights = np.random.default_rng(0).normal(size=(40, 32, 3, 3)), MASKS[name]
    calm = images(np.random.default_rng(1))
    before, exact_before = ours(*weights, *calm), reference(*weights, *calm)
    for found, expected in zip(before, exact_before, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    for at in (4, 6), (5, 7):
        wild = images(np.random.default_rng(1), 1e6, at)
        results = before, ours(*weights, *wild), exact_before, reference(*weights, *wild)
        for old, new, exact_old, exact_new in zip(*results, strict=True):
            np.testing.assert_array_equal(old == new, exact_old == exact_new)


@pytest.mark.parametrize(
    "factors", [np.where(MASKS["A"], 1, 1e-3), np.where(MASKS["one tap"], 1, 1e-7)]
)
def test_an_outlier_does_not_swamp_a_small_tap(factors):
    rng = np.random.default_rng(0)
    operands = rng.uniform(0.5, 1, (40, 32, 3, 3)), factors, *map(abs, images(rng, 1e8))
    results = masked(False)(*operands), masked(False, "numpy")(*operands)
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_dense_and_dead_filters_are_all_transformed():
    g, rng = gx.Graph(), np.random.default_rng(0)
    weight = rng.normal(size=(32, 32, 3, 3)).astype("f")
    weight[3], weight[:, 7], weight[9, 9] = 0, 0, 0
    w = g.parameter("w", weight)
    y = nn.conv2d(nn.conv2d(g.input("x", (1, 1, 8, 8)), np.ones((32, 1, 1, 1), "f")), w)
    program = g.compile(y.transpose(0, 2, 3, 1))

    def direct_channels():
        program(np.ones((1, 1, 8, 8)))
        plan = program._executable.main.schedule
        return plan.constants[plan.kernels[-1].prepared[1]].nonzero()[1].tolist()

    assert direct_channels() == []
    weight[20, 11, 0, 0] = 0
    w.set(weight)
    assert direct_channels() == [11]


def test_the_error_is_that_of_a_plain_sum():
    rng = np.random.default_rng(0)
    weight = rng.normal(size=(64, 256, 3, 3)).astype("float32")
    found, expected = frozen(rng.normal(size=(1, 1, 14, 14)), weight)
    assert abs(found - expected).max() < 1e-6 * abs(expected).max()
