"""Compiles the kernels that a run has generated for other GPUs, and looks for spilt registers."""

from graphcore.backends.cuda import codegen, device, nvrtc
from graphcore.runtime import disk_cache

ARCHITECTURES = "sm_80", "sm_90"

TILED = "tiles.cuh"
"""The header of the matmul and attention kernels, whose speed depends on their registers."""


def check(source, compiled_for=None):
    """It is compiled as the backend would compile it there."""
    is_tiled = codegen.header(TILED) in source
    for architecture in ARCHITECTURES:
        if is_tiled or architecture != compiled_for:
            _, spills = nvrtc.fitted(source, architecture)
            assert spills, "ptxas did not report on registers"
            if is_tiled and (spilt := sum(spills.values())):
                own = source[source.rfind("\n};\n") :]  # What follows the headers.
                raise AssertionError(f"{spilt} bytes spill on {architecture}, in:\n{own}")


def check_new_kernels():
    """Checks those in the cache that no process has yet."""
    folder = disk_cache.directory()
    names = {path.name for path in folder.glob("*")}
    for key in (key for key in names if f"{key}.cu" in names and f"{key}.checked" not in names):
        try:
            (folder / f"{key}.checked").touch(exist_ok=False)
        except FileExistsError:
            continue
        check((folder / f"{key}.cu").read_text(), device.current().architecture)
