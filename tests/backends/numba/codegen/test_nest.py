import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.backends.numba.reference import matches

RAGGED = [0, 1, 7, 16, 33, 70, 131]

pytestmark = pytest.mark.usefixtures("eager_threads")


@pytest.mark.usefixtures("any_target")
def test_every_access_pattern_at_every_remainder():
    def outputs(x, row):
        return [
            x * row + 1,
            x.T + 1,
            x[:, ::-1] * 2,
            x[:, ::2] - 1,
            x[::-1, ::-3] + 2,
            x[:, ::5] * 3,
            gx.pad(x, (2, 1), constant_values=5),
        ]

    matches(outputs, ("n", "m"), ("m",), n=[0, 1, 19], m=RAGGED)


@pytest.mark.usefixtures("any_target")
def test_lanes_along_a_loop_and_across_rows():
    def outputs(x):
        return [x.sum(1), (x - 9).max(0), nn.softmax(x, 1), nn.softmax(x, 0), gx.cumsum(x, 0)]

    program = matches(outputs, ("n", "m"), n=[1, 5, 300], m=RAGGED[1:])
    assert len(program.kernels) == 5


@pytest.mark.parametrize("width", [2, 6, 10, 37])
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_fixed_remainders(width, dtype):
    def outputs(x):
        return [gx.pad(x, (0, 2), constant_values=3), x - x.max(1, keepdims=True), x.min(0)]

    matches(outputs, ("n", width), dtype=dtype, n=[1, 3])


def test_a_softmax_written_by_hand_is_one_kernel():
    def softmax(x):
        weights = gx.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    assert len(matches(softmax, ("b", 3, "n"), b=[0, 2], n=[1, 45]).kernels) == 1


@pytest.mark.parametrize("shape", [(32,), (1, "m"), ("n", 9)])
def test_a_result_is_not_read_back_before_it_is_stored(shape):
    def outputs(x):
        y = x + x.sum(-1, keepdims=True)
        return [y, y[..., 3] * 2, y - y[..., -1, None]]

    matches(outputs, shape, n=[1, 19], m=[21])


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_long_sum_does_not_drift(axis):
    g = gx.Graph()
    x = g.input("x", ("n", "m"))
    data = np.full((300_000, 3) if axis == 0 else (3, 300_000), 0.1, np.float32)
    np.testing.assert_allclose(g.compile(x.sum(axis))(data), data.sum(axis, np.float64), rtol=2e-6)


def test_sorting_and_scattering():
    def outputs(x):
        order = gx.argsort(x, 1)
        return [order, gx.sort(x, 0), x.at[order[:, 0] % 2].add(x), x[order[:, 0] % 2]]

    matches(outputs, ("n", "m"), n=[2, 21], m=[1, 2, 37])


def test_a_softmax_fetches_the_next_row_only_if_it_is_large():
    def fetches(*shape):
        return "prefetch" in matches(nn.softmax, shape, n=[1, 3]).kernels[0].code

    assert [fetches(8, 40), fetches("n", 40), fetches(400, 400)] == [False, True, True]


@pytest.mark.parametrize("at", [0, 17, 99, 130])
def test_an_extreme_keeps_a_nan_wherever_it_lies(at):
    g, data = gx.Graph(), np.arange(131, dtype=np.float32)
    x, data[at] = g.input("x", ("n",)), np.nan
    assert np.isnan(g.compile([x.max(), x.min(), gx.cummax(x)[-1]])(data)).all()
