from dataclasses import replace

import pytest

from graphcore.errors import InvalidModuleError
from graphcore.ir import Member, Module, TensorSpec, dtypes, ops
from graphcore.ir.verifier import verify

x = ops.input_(name="x", shape=(4,), dtype=dtypes.FLOAT32)
twin = ops.input_(name="x", shape=(4,), dtype=dtypes.FLOAT32)
w = ops.variable(name="w", shape=(4,), dtype=dtypes.FLOAT32)
y = x * w
mask = x < w
SOUND = Module.of([y, mask], {w: y})


def test_accepts_a_sound_module():
    verify(SOUND)
    assert SOUND.nodes == (x, w, y, mask)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes": (x, w, y, mask, y)}, "is listed twice"),
        ({"nodes": (x, y, w, mask)}, "reads <variable .* before it is defined"),
        ({"nodes": (x, w, y)}, "<less .* is used, but is not among the nodes"),
        ({"nodes": (*SOUND.nodes, twin)}, "there are two inputs named 'x'"),
        ({"nodes": (*SOUND.nodes, replace(y, spec=TensorSpec([5])))}, r"its op gives f32\[4\]"),
        ({"nodes": (*SOUND.nodes, replace(y, operands=(x, mask)))}, "mul: the operands .* differ"),
        ({"inputs": ()}, "the inputs are not the module's input nodes"),
        ({"checks": (-x,)}, "<neg .* is used, but is not among the nodes"),
        ({"updates": {x: y}}, "is updated, but is no variable"),
        ({"updates": {w: mask}}, r"cannot be updated to bool\[4\]"),
        ({"groups": ((Member(y, (0,)),),) * 2}, "a node is in two kernels"),
    ],
)
def test_refuses(changes, message):
    with pytest.raises(InvalidModuleError, match=message):
        verify(replace(SOUND, **changes))
