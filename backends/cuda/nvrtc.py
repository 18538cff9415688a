"""Compiles CUDA C to cubins with NVRTC, which needs no GPU or driver, through the disk cache."""

from __future__ import annotations

import hashlib
import importlib
import re
from functools import cache
from typing import Any

from graphcore.backends.cuda.codegen.generator import ROOMY
from graphcore.errors import BackendError
from graphcore.runtime import disk_cache

OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")
"""The second is for lambdas. With the third, a multiply and an add round twice, as on the CPU."""

INSTALL = "in graphcore's folder, run `pip install '.[cuda]'`"
INSTALL_12 = "run `pip uninstall nvidia-cuda-nvrtc`, and `pip install '.[cuda12]'`"

FIRST_WITH_A_CACHE = 12, 9
"""With a driver, NVRTC has a cache of its own. On a hit ptxas does not run, and so says nothing."""

_SPILLS = re.compile(r"Function properties for (\S+)\n.*?(\d+) bytes spill stores")


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def architectures() -> list[str]:
    """Lists the architectures that NVRTC compiles for, oldest first."""
    return [f"sm_{number}" for number in _library().nvrtcGetSupportedArchs()[1]]


def cubin(source: str, architecture: str) -> bytes:
    """Compiles `source`, or finds it in the cache. It is left beside the entry, as `KEY.cu`."""
    described = [source, architecture, *OPTIONS, str(version())]
    key = hashlib.sha256("\0".join(described).encode()).hexdigest()[:40]
    disk_cache.show(f"{key}.cu", source)
    if (binary := disk_cache.read(key)) is None:
        # The symbol leads a debugger from a loaded module to its source.
        binary, _ = fitted(f"{source}\n__device__ char graphcore_source_{key};\n", architecture)
        disk_cache.write(key, binary)
    return binary


def fitted(source: str, architecture: str) -> tuple[bytes, dict[str, int]]:
    """Compiles as `compiled` does, and again with all the registers if a tiled function spills.

    Only ptxas can tell how many it needs, which depends on all that is fused into it. Other kernels
    are bound by memory, and gain more from the blocks that a small spill makes room for.
    """
    binary, spills = compiled(source, architecture)
    if ROOMY not in source or not any(spills.values()):
        return binary, spills
    for name in filter(spills.__getitem__, spills):
        source = re.sub(rf"\w*KERNEL {name}\(", f"{ROOMY} {name}(", source)
    return compiled(source, architecture)


def compiled(source: str, architecture: str) -> tuple[bytes, dict[str, int]]:
    """Returns the cubin, and how many bytes of registers each function spills to memory."""
    options = [f"--gpu-architecture={architecture}", "--ptxas-options=-v"]
    if version() >= FIRST_WITH_A_CACHE:
        options.append("--no-cache")
    nvrtc = _library()
    flags = [flag.encode() for flag in (*options, *OPTIONS)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        printed = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        log = printed.rstrip(b"\0").decode(errors="replace")
        if status:
            raise BackendError(f"NVRTC cannot compile a kernel for {architecture}:\n{log}")
        spills = {name: int(count) for name, count in _SPILLS.findall(log)}
        return _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), spills
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetched(program: Any, get_size: Any, get: Any) -> bytes:
    content = bytearray(get_size(program)[1])
    get(program, content)
    return bytes(content)


@cache
def _library() -> Any:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()  # The first call loads the shared library.
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise BackendError(f"the cuda backend needs NVRTC ({reason}); {INSTALL}") from None
    return nvrtc
