"""What NVRTC makes of the tiled kernels, on which their speed depends and no result does."""

import math
import re
import subprocess

import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.cuda import nvrtc
from graphcore.backends.cuda.call_plan import Generated, lowered
from graphcore.backends.cuda.codegen import header
from tests.cuda.architectures import ARCHITECTURES, TILED
from tests.cuda.toolchain import nvdisasm

pytestmark = [pytest.mark.one_order, pytest.mark.parametrize("architecture", ARCHITECTURES)]

HUNGRY = """TIGHT_KERNEL hungry(float* x, int n) {
    float sums[130] = {};
    _Pragma("unroll 1") for (int step = 0; step < n; ++step)
      _Pragma("unroll") for (int at = 0; at < 130; ++at) sums[at] += x[step] * at;
    _Pragma("unroll") for (int at = 0; at < 130; ++at) x[at] = sums[at];
}"""


def tiled_sources(function, *shapes, dtype="float32"):
    g = gx.Graph()
    result = function(*(g.input(f"x{at}", shape, dtype) for at, shape in enumerate(shapes)))
    sources = Generated(lowered(g.compile(result, backend="cuda").module).schedule).sources.values()
    tiled = [each for each in sources if header(TILED) in each]
    assert tiled
    return tiled


def innermost_loops(cubin, folder):
    """The instructions of each, without their operands and suffixes."""
    (folder / "kernel.cubin").write_bytes(cubin)
    command = [nvdisasm(), "--print-code", folder / "kernel.cubin"]
    text = subprocess.check_output(command, text=True)
    loops = re.findall(r"(?=^(\.L_x_\d+):(.*?BRA `\(\1\)))", text, re.DOTALL | re.MULTILINE)
    bodies = [body for _, body in loops]
    innermost = [x for x in bodies if not any(other in x for other in bodies if other != x)]
    return [re.findall(r"/\*\w+\*/\s+(?:@\S+ )?([A-Z0-9]+)", body) for body in innermost]


def test_a_function_that_spills_is_given_more_registers(architecture):
    source = header("prelude.cuh") + header(TILED) + HUNGRY
    assert nvrtc.compiled(source, architecture)[1]["hungry"] > 0
    assert nvrtc.fitted(source, architecture)[1] == {"hungry": 0}


@pytest.mark.parametrize(
    ("function", "shapes", "share"),
    [
        (gx.matmul, [(4096, 4096)] * 2, 0.8),
        (gx.matmul, [(4093, 4099), (4099, 4111)], 0.8),
        (gx.matmul, [(1024, 1024)] * 2, 0.8),
        (nn.attention, [(32, 4096, 64)] * 3, 0.7),
    ],
)
def test_plain_kernels_are_tight_and_load_ahead(function, shapes, share, architecture, tmp_path):
    """`share` is the least of a loop's instructions that are multiply-adds."""
    [source] = tiled_sources(function, *shapes)
    cubin, spills = nvrtc.compiled(source, architecture)
    assert set(spills.values()) == {0}
    loops = [loop for loop in innermost_loops(cubin, tmp_path) if loop.count("FFMA") >= 256]
    assert loops
    for loop in loops:
        assert loop.count("FFMA") >= share * len(loop)
        assert loop.count("BAR") == 1
        assert "LDG" in loop[: loop.index("FFMA")]
        assert "LDG" not in loop[loop.index("FFMA") :]


def test_costly_operands_do_not_spill(architecture):
    def product(a, b):
        return a @ gx.minimum(b.astype("bfloat16"), b)

    [source] = tiled_sources(product, ("m", 5), (5, "n"), dtype="float64")
    assert not any(nvrtc.fitted(source, architecture)[1].values())


def test_masked_attention_of_few_features_does_not_spill(architecture):
    def gradient(q, k, bias):
        y = nn.attention(q, k, k, gx.where(bias > -1, bias, -math.inf))
        return list(gx.grad((y * y).sum(), [q, k]).values())

    for source in tiled_sources(gradient, (37, 6), (70, 6), (37, 70)):
        assert not any(nvrtc.fitted(source, architecture)[1].values())


def test_nor_does_the_function_for_a_product_that_turns_out_thin(architecture):
    def padded(x, w):
        return nn.conv2d(gx.pad(x, ((0, 0), (0, 0), (0, 3), (0, 0))), w, padding=2)

    [source] = tiled_sources(padded, (2, 17, "n", 7), (24, 17, 3, 3))
    _, spills = nvrtc.fitted(source, architecture)
    assert spills["rows"] == 0
