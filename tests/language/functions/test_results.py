import numpy as np
import pytest

import graphcore as gx
from graphcore import nn

IDLE = {
    "slice": lambda x: x[:],
    "ellipsis": lambda x: x[...],
    "reshape": lambda x: x.reshape(x.shape),
    "flatten": lambda x: x.flatten(1),
    "transpose": lambda x: x.transpose(0, 1),
    "squeeze": lambda x: x.squeeze(),
    "broadcast_to": lambda x: gx.broadcast_to(x, x.shape),
    "astype": lambda x: x.astype(x.dtype),
    "plus": lambda x: +x,
    "clip": lambda x: x.clip(),
    "concatenate": lambda x: gx.concatenate([x]),
    "split": lambda x: gx.split(x, 1)[0],
    "pad": lambda x: gx.pad(x, 0),
    "tile": lambda x: gx.tile(x, 1),
    "roll": lambda x: gx.roll(x, 0, 0),
    "flip": lambda x: gx.flip(x, ()),
    "diff": lambda x: gx.diff(x, 0),
    "einsum": lambda x: gx.einsum("ij->ij", x),
    "set": lambda x: gx.zeros_like(x).at[:].set(x),
    "dropout": lambda x: nn.dropout(x, training=False),
    "Identity": nn.Identity(),
    "Sequential": nn.Sequential(),
    "Flatten": nn.Flatten(),
}


@pytest.mark.parametrize("name", IDLE)
def test_a_result_that_equals_its_operand_is_another_tensor(name):
    x = gx.Graph().parameter("x", np.ones((2, 3), "float32"))
    h = IDLE[name](x)
    total = (2 * h + 5 * x).sum()
    grads = gx.grad(total, [h, x])
    assert (grads[h].eval() == 2).all()
    assert (grads[x].eval() == 7).all()
    assert gx.substitute(total, {h: np.zeros((2, 3), "float32")}).eval() == 30


def test_passes_see_through_such_a_result():
    g = gx.Graph()
    x = g.input("x", (2, 3))
    weights = gx.exp(x[:] - x.max(-1, keepdims=True))[:]
    seen = []
    look = gx.Pass(lambda module: seen.extend(n.op.name for n in module.live_nodes()) or module)
    g.compile(weights / weights.sum(-1, keepdims=True), passes=["recover", look], backend="numpy")
    assert seen == ["input", "softmax"]
