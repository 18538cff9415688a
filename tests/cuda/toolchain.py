"""Where the CUDA tests find NVIDIA's headers, and where they keep what they build."""

import importlib.util
import os
import shutil
from pathlib import Path

CXX = os.environ.get("CXX", "g++")


def build_folder():
    """It outlives a run: PyCUDA takes a minute to build, and the tests' kernels longer."""
    chosen = os.environ.get("GRAPHCORE_CUDA_BUILD") or Path(__file__).parents[2] / "build" / "cuda"
    Path(chosen).mkdir(parents=True, exist_ok=True)
    return Path(chosen).resolve()


def nvdisasm():
    """That of an installed toolkit, or else NVIDIA's PyPI package's."""
    return shutil.which("nvdisasm") or cuda_root() / "bin" / "nvdisasm"


def cuda_root():
    """The folder that NVIDIA's PyPI packages share, which is laid out like a toolkit."""
    packages = importlib.util.find_spec("nvidia")
    for folder in packages.submodule_search_locations if packages else ():
        if (Path(folder) / "cu13" / "include" / "cuda.h").exists():
            return Path(folder) / "cu13"
    raise SystemExit("NVIDIA's headers are not installed: run `make test-cuda`")
