import pytest

import graphcore as gx
from graphcore import nn
from graphcore.compilers.kernels import signs


def peak(x):
    return x.max(-1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x, y: nn.softmax(x), 1),
        (lambda x, y: nn.softmax(x * 2 + y), 1),
        (lambda x, y: gx.exp(x - peak(y)), 0),
        (lambda x, y: gx.exp(x / -0.0 - peak(x / 0.0)), 0),
        (lambda x, y: gx.exp(x - x.min(-1, keepdims=True)), 0),
        (lambda x, y: gx.exp(x * 3 - peak(x * 2)), 0),
        (lambda x, y: gx.exp(x - peak(x[:, :20])), 0),
        (lambda x, y: gx.exp(x[:, 20:] - peak(x[:, :20])), 0),
        (lambda x, y: gx.exp(x - peak(x[::-1])), 0),
    ],
)
def test_a_difference_is_below_its_peak_only_if_both_are_of_the_same_elements(function, count):
    g = gx.Graph()
    program = g.compile(function(g.input("x", (3, 40)), g.input("y", (3, 40))))
    kernels = program._executable.main.schedule.kernels
    assert sum(len(list(signs.minus_maxima(kernel))) for kernel in kernels) == count
