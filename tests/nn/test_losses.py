import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.functions.oracle import agree, differentiates, refused, sample


def losses(logits, labels):
    picked = np.take_along_axis(logits, labels[:, None], 1)[:, 0]
    return np.log(np.exp(logits).sum(1)) - picked


def with_labels(logits, labels):
    return logits, sample(labels.shape, "uint8")


CASES = [
    (lambda x, y: nn.cross_entropy(x, y, "none"), losses),
    (lambda x, y: nn.cross_entropy(x, y, "sum"), lambda x, y: losses(x, y).sum()),
    (nn.cross_entropy, lambda x, y: losses(x, y).mean()),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_values(backend, dtype):
    agree(backend, CASES, ("n", 10, "m"), ("n", "m"), dtype=dtype, prepare=with_labels)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 10), ("n",), prepare=with_labels)


def test_bad_labels(backend):
    g = gx.Graph()
    logits = g.input("logits", ("n", 3))
    program = g.compile(nn.cross_entropy(logits, g.input("y", "n", "int64")), backend=backend)
    for label in 3, -1:
        with refused(IndexError, f"cross_entropy: in 'y', the label {label} is out of range"):
            program(logits=np.zeros((2, 3)), y=[0, label])
    with refused(TypeError, "cross_entropy: needs float logits and integer labels"):
        nn.cross_entropy(logits, logits)
    with refused(ValueError, "cross_entropy: .* do not fit"):
        nn.cross_entropy(logits, [[0]])
    with refused(ValueError, "cross_entropy: the reduction must be one of"):
        nn.cross_entropy(logits, [0], "average")
