"""Exports for other CPUs, under qemu: on a CPU that has the instructions, and on one without."""

import platform
import subprocess

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.full.export.library import run
from tests.full.export.programs import PROGRAMS, cnn, in_c, in_python, normal
from tests.processes import installed

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="its tools are x86-64's")

ARM_COMPILER = "aarch64-linux-gnu-gcc"
HASWELL = "Nehalem,+xsave,+avx,+avx2,+fma,+f16c,+bmi1,+bmi2,+abm"
"""qemu's own has features that it warns it cannot emulate."""


def emulator(target, cpu):
    if target.startswith("arm"):
        return installed("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu
    return installed("qemu-x86_64"), "-cpu", cpu


def quantized(g):
    y = nn.Linear(g, 128, 200)(g.input("x", ("n", 128)))
    program = g.compile(gx.quantize_weights(y, bits=4, activations="int8"))
    return program, [{"n": n, "x": normal(n, 128)} for n in (1, 9)]


def merged(g):
    """A product of frozen weights is worked out here, from panels that are packed for there."""
    a, b, c = (g.parameter(name, normal(160, 160) / 9) for name in "abc")
    return g.compile(g.input("x", (7, 160)) @ gx.tanh(a @ b + c)), [{"x": normal(7, 160)}]


@pytest.mark.parametrize(
    ("make", "target", "cpu"),
    [
        *((make, "arm", "cortex-a72") for make in (*PROGRAMS, merged)),
        (quantized, "arm-dot", "neoverse-n1"),
        (cnn, "avx2", HASWELL),
    ],
)
def test_an_export_runs_on_its_target(make, target, cpu, tmp_path):
    program, calls = make(gx.Graph(seed=0))
    gx.export(program, tmp_path, name="m", target=target)
    compiler = ARM_COMPILER if target.startswith("arm") else "cc"
    found = in_c(program, tmp_path, calls, compiler=compiler, emulator=emulator(target, cpu))
    for expected in in_python(program, tmp_path, calls):
        ours, found = found[: expected.nbytes], found[expected.nbytes :]
        ours = np.frombuffer(ours, expected.dtype).reshape(expected.shape)
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)
    assert not found


@pytest.mark.parametrize(
    ("target", "cpu", "lacks"),
    [
        ("avx2", "qemu64", "popcnt"),
        ("avx2", "Nehalem", "fma"),
        ("avx512", HASWELL, "avx512f"),
        ("arm-dot", "cortex-a72", "dotprod"),
    ],
)
def test_a_cpu_that_lacks_the_instructions_gets_a_status(target, cpu, lacks, tmp_path):
    g = gx.Graph()
    gx.export(g.compile(gx.exp(g.arange(100) / 9)), tmp_path, target=target)
    compiler = installed(ARM_COMPILER if target.startswith("arm") else "cc")
    run(installed("make"), "-s", f"CC={compiler}", cwd=tmp_path)
    command = *emulator(target, cpu), "./main", "y"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: this CPU lacks {lacks},")
