import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import NONEMPTY, agree, compute, differentiates, refused

CONSTANT = [
    lambda xp, x: xp.pad(x, 1),
    lambda xp, x: xp.pad(x, (0, 2), constant_values=3),
    lambda xp, x: xp.pad(x, [(x.shape[1], 0), (1, 2)]),
    lambda xp, x: xp.pad(x, np.array([[1], [2]]), constant_values=[(1, 2), (3, 0)]),
]
OWN_ELEMENTS = [
    lambda xp, x, mode=mode, widths=widths: xp.pad(x, widths, mode)
    for mode in ["edge", "reflect", "symmetric", "wrap"]
    for widths in [(0, 1), ((7, 2), (2, 4))]
]


@pytest.mark.parametrize("dtype", ["float32", "bool", "uint8"])
def test_constants(backend, dtype):
    agree(backend, CONSTANT, ("n", "m"), dtype=dtype)


def test_own_elements_even_past_the_far_end(backend):
    agree(backend, OWN_ELEMENTS, ("n", "m"), sizes=NONEMPTY)


def test_gradients(backend):
    by_tensor = lambda x: gx.pad(x, 1, constant_values=x.sum()), None
    differentiates(backend, [*CONSTANT, *OWN_ELEMENTS[1::2], by_tensor], ("n", 4))


def test_the_constant_keeps_its_sign(backend):
    found = compute(backend, lambda x: 1 / gx.pad(x, (1, 0), constant_values=-0.0), [2.0])
    assert found.tolist() == [-np.inf, 0.5]


def test_bad_arguments():
    x = gx.Graph().input("x", ("n", 3), "int32")
    with refused(ValueError, "pad: a width must be at least 0, not -1"):
        gx.pad(x, (-1, 0))
    with refused(ValueError, "pad: pad_width must be one value, a .* not \\(1, 1, 1, 1\\)"):
        gx.pad(x, (1, 1, 1, 1))
    with refused(ValueError, "pad: the mode must be one of .* not 'replicate'"):
        gx.pad(x, 1, "replicate")
    with refused(TypeError, "pad: an operand must be int32"):
        gx.pad(x, 1, constant_values=0.5)
    with refused(ValueError, "pad: the mode 'edge' takes no constant_values"):
        gx.pad(x, 1, "edge", 2)
    with refused(ValueError, "pad: cannot extend the empty axis 0 .* n = 0"):
        gx.pad(x, 1, "reflect").eval(x=np.ones((0, 3), "int32"))
