"""Products do no arithmetic on what they have not written: a subnormal there would slow them.

The arena is filled with signalling NaNs, which raise the CPU's flag when they are computed with.
"""

import ctypes
import ctypes.util
import sys

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.numba.runtime import arenas
from tests.backends.numba.codegen.test_winograd import uses

SIGNALLING_NAN = np.uint32(0x7FA00000).view(np.float32)
INVALID = 0x10 if sys.platform == "win32" else 1

libm = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else ctypes.util.find_library("m"))


def meets_a_signalling_nan(program, **inputs):
    program(**inputs)
    for arena in *arenas.small_arenas, *(each.memory for each in arenas.large_arenas.spare):
        arena[: len(arena) // 4 * 4].view(np.float32).fill(SIGNALLING_NAN)
    libm.feclearexcept(INVALID)
    program(**inputs)
    return bool(libm.fetestexcept(INVALID))


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("shapes", [[(31, 61), (61, 67)], [("m", "k"), ("k", "n")]])
def test_the_corner_of_a_ragged_matmul(shapes):
    g = gx.Graph()
    product = g.compile(g.input("a", shapes[0]) @ g.input("b", shapes[1]), threads=1)
    assert not meets_a_signalling_nan(product, a=ones(31, 61), b=ones(61, 67))
    assert meets_a_signalling_nan(product, a=ones(31, 61), b=np.full((61, 67), SIGNALLING_NAN))


def test_the_last_row_panel_of_a_winograd_convolution():
    g = gx.Graph()
    mixed = nn.conv2d(g.input("x", (1, 1, 14, 14)), ones(64, 1, 1, 1))
    y = nn.conv2d(mixed, g.parameter("w", ones(64, 64, 3, 3)), padding=1).transpose(0, 2, 3, 1)
    program = g.compile(y, threads=1)
    assert uses(program) == 1
    assert not meets_a_signalling_nan(program, x=ones(1, 1, 14, 14))
