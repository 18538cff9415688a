"""Builds the stand-in `libcuda.so.1`, puts it in the real driver's place, and controls it.

`python -m tests.cuda.driver COMMAND...` runs a command on it.
"""

import ctypes
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.cuda.toolchain import CXX, build_folder, cuda_root

SOURCES = Path(__file__).with_name("stand_in")
LIBRARY = "libcuda.so.1"


class Controls(ctypes.Structure):
    """The stand-in's three switches, then its counters, as in stand_in/device.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("reverse", "memory_limit", "launches_until_failure"),
            *("allocations", "frees", "bytes_in_use", "host_allocations"),
            *("copies_in", "bytes_in", "copies_out", "bytes_out", "copies_within"),
            *("launches", "modules"),
        )
    )


@cache
def has_gpu():
    """Another process asks, since the stand-in cannot replace a driver once that is loaded."""
    probe = (
        f"import ctypes; driver = ctypes.CDLL({LIBRARY!r});"
        "assert not driver.cuInit(0) and not hasattr(driver, 'stand_in_controls')"
    )
    return not subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode


@cache
def load():
    """From now on, this process and its children use the stand-in."""
    folder = build()
    paths = [str(folder), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))
    library = ctypes.CDLL(str(folder / LIBRARY))
    library.stand_in_recover.restype = ctypes.c_bool
    return library


def controls():
    return Controls.in_dll(load(), "stand_in_controls")


def recover():
    """Forgets a fault, after which every call would fail. Says whether there was one."""
    return load().stand_in_recover()


def build():
    """The folder of the library. It is named for the sources, so nothing in it is ever stale."""
    digest = hashlib.sha256(subprocess.check_output([CXX, "--version"]))
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    folder = build_folder() / f"stand-in-{digest.hexdigest()[:12]}"
    with (build_folder() / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / LIBRARY).exists():
            _build_in(folder)
    return folder


def _build_in(folder):
    shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
    (folder / "kernels").mkdir(exist_ok=True)
    (folder / "unsupported.cpp").write_text(_unsupported())
    subprocess.run(["sh", folder / "compile.sh"], check=True)
    # As one unit it builds sooner, and the checks are inlined.
    whole = "".join(f'#include "{each.name}"\n' for each in sorted(SOURCES.glob("*.cpp")))
    flags = ["-O2", "-fPIC", "-shared", "-fno-semantic-interposition", "-fcf-protection=none"]
    flags += [f"-I{cuda_root() / 'include'}", f"-Wl,-soname,{LIBRARY}", "-o", "partial"]
    command = [
        CXX,
        *flags,
        "-xc++",
        "-std=c++20",
        "-g",
        "-Wall",
        "-Wno-unused-result",
        "-",
        "unsupported.cpp",
    ]
    subprocess.run(command, input=whole, text=True, cwd=folder, check=True)
    (folder / "partial").replace(folder / LIBRARY)


def _unsupported():
    """A weak definition of every entry point, since PyCUDA links to far more than it calls."""
    header = cuda_root() / "include" / "cudaProfiler.h"
    declared = subprocess.check_output([CXX, "-E", "-xc", f"-I{header.parent}", header], text=True)
    names = sorted(set(re.findall(r"CUresult\s+(cu\w+)\s*\(", declared)))
    not_supported = re.search(r"CUDA_ERROR_NOT_SUPPORTED\s*=\s*(\d+)", declared)[1]
    return "".join(
        f'extern "C" [[gnu::weak]] int {name}() {{ return {not_supported}; }}\n' for name in names
    )


if __name__ == "__main__":
    load()
    with tempfile.TemporaryDirectory() as private:
        os.environ.setdefault("GRAPHCORE_CACHE_DIR", private)
        sys.exit(subprocess.run(sys.argv[1:]).returncode)
