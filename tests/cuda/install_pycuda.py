"""Builds PyCUDA, which has no wheels, with no toolkit or driver, and installs it.

The result is the ordinary PyCUDA: it uses whichever `libcuda.so.1` it finds when imported.
"""

import importlib.util
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.cuda.toolchain import CXX, build_folder, cuda_root

VERSION = "2026.1"


def pip(*arguments):
    quietly = ["--quiet", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *quietly], check=True)


def build_wheel(wheels):
    alone = ["--no-deps", "--no-build-isolation"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        pip("download", *alone, "--no-binary=pycuda", "--dest", scratch, f"pycuda=={VERSION}")
        with tarfile.open(scratch / f"pycuda-{VERSION}.tar.gz") as archive:
            archive.extractall(scratch, filter="data")
        # The linker needs only a library of the driver's name, but drops one that it never uses.
        link = [CXX, "-shared", "-xc", "-", "-Wl,-soname,libcuda.so.1", f"-o{name}/libcuda.so"]
        subprocess.run(link, input=b"void cuInit(void) {}", check=True)
        settings = {
            "CUDA_ROOT": str(cuda_root()),
            "CUDA_ENABLE_CURAND": False,
            "CUDADRV_LIB_DIR": [name],
            "CXXFLAGS": ["-O1", "-g0", "-w"],
        }
        source = scratch / f"pycuda-{VERSION}"
        lines = [f"{key} = {value!r}\n" for key, value in settings.items()]
        (source / "siteconf.py").write_text("".join(lines))
        pip("wheel", *alone, "--wheel-dir", wheels, source)


def wheel():
    """The wheel for this Python, which is built once."""
    wheels, name = build_folder() / sys.implementation.cache_tag, f"pycuda-{VERSION}-*.whl"
    if not any(wheels.glob(name)):
        print("Building PyCUDA, which takes a minute or two", file=sys.stderr)
        build_wheel(wheels)
    return next(wheels.glob(name))


if __name__ == "__main__" and not importlib.util.find_spec("pycuda"):
    pip("install", wheel())
