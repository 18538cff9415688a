import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import refused


@pytest.mark.parametrize(
    ("mode", "ends"),
    [("zeros", [3, 6]), ("reflect", [5, 8]), ("replicate", [4, 10]), ("circular", [7, 7])],
)
def test_padding_modes(mode, ends):
    g = gx.Graph()
    layer = nn.Conv1d(g, 1, 1, 3, padding="same", bias=False, padding_mode=mode)
    layer.weight.set(np.ones((1, 1, 3)))
    assert layer(g.constant([[1.0, 2, 4]])).eval().tolist() == [[ends[0], 7, ends[1]]]


def test_layouts():
    g = gx.Graph()
    down = nn.Conv2d(g, 4, 6, (3, 5), stride=2, padding=(1, 2), groups=2)
    up = nn.ConvTranspose2d(g, 6, 4, 3, stride=2, padding=1, output_padding=1, groups=2)
    assert (down.weight.shape, up.weight.shape, up.bias.shape) == ((6, 2, 3, 5), (6, 2, 3, 3), (4,))
    x = g.input("x", ("n", 4, 8, 10))
    assert up(down(x)).shape == x.shape


def test_bad_arguments():
    g = gx.Graph()
    with refused(ValueError, "Conv2d: groups, 2, must divide both in_channels, 3, and"):
        nn.Conv2d(g, 3, 4, 3, groups=2)
    with refused(ValueError, 'Conv2d: padding="same" needs a stride of 1'):
        nn.Conv2d(g, 3, 4, 3, 2, "same")
