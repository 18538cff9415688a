"""The extra `cuda12`, at its oldest NVRTC: drivers for CUDA 12, and GPUs from sm_70."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.cuda import driver
from tests.cuda.test_runtime_errors import lines_of
from tests.cuda.toolchain import build_folder

pytestmark = [
    pytest.mark.one_order,
    pytest.mark.skipif(driver.has_gpu(), reason="the stand-in plays the GPU and its driver"),
    pytest.mark.skipif(bool(os.environ.get("PIP_NO_INDEX")), reason="it downloads NVRTC 12"),
]

SCRIPT = """
import site
site.getsitepackages = lambda: [os.environ["CUDA_12"]]  # As if NVRTC 13 were not installed.
import pycuda.driver as cuda
from graphcore import nn
from graphcore.backends.cuda import device, nvrtc

cuda.get_driver_version = lambda: 12000
cuda.Device.compute_capability = lambda _: (7, 0)
x, at = g.input("x", ("n", 40)), g.input("at", ("n",), "int64")
halves = x.astype("float16") * 2, x.astype("bfloat16").astype("float64").cumsum(1)
kinds = x @ x.T, nn.attention(x[None], x[None], x[None]), gx.sort(x), x.at[at].add(x), *halves
outputs = [each.astype("float32") for each in kinds]
feeds = {"x": np.random.default_rng(0).normal(size=(9, 40)), "at": [0, 1, 1] * 3}
ours, theirs = (g.compile(outputs, backend=name)(feeds) for name in ("cuda", "numpy"))
print(nvrtc.version(), device.current().architecture)
print([np.allclose(a, b, atol=1e-4) for a, b in zip(ours, theirs, strict=True)])
"""


@pytest.fixture(scope="module")
def cuda_12():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    bindings, nvrtc, _ = project["optional-dependencies"]["cuda12"]
    oldest = bindings, f"{nvrtc.replace('>=', '==')}.*"
    folder = build_folder() / sys.implementation.cache_tag / "cuda12"
    if not (record := folder / "installed.txt").exists() or record.read_text() != str(oldest):
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"
        subprocess.run([*pip, "--target", folder, *oldest], check=True)
        record.write_text(str(oldest))
    return folder


def test_every_kind_of_kernel_runs_on_an_old_driver_and_an_old_gpu(cuda_12):
    paths = os.pathsep.join(filter(None, [str(cuda_12), os.environ.get("PYTHONPATH")]))
    assert lines_of(SCRIPT, PYTHONPATH=paths, CUDA_12=str(cuda_12)) == [
        "(12, 4) sm_70",
        str([True] * 6),
    ]
