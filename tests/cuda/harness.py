"""Sets a process up to test the cuda backend: on the GPU if there is one, else on the stand-in."""

import contextlib
import os
from functools import cache

from graphcore.backends.cuda import device
from graphcore.backends.cuda.codegen.splits import WHOLE
from tests.cuda import confinement, driver


@cache
def start():
    """Call it before anything loads a driver, which PyCUDA, NVRTC and PyTorch all do."""
    if not driver.has_gpu():
        if os.environ.get("GRAPHCORE_NEEDS_GPU"):
            raise SystemExit("CUDA finds no GPU, and the stand-in was not asked for")
        driver.load()
        confinement.install()


@contextlib.contextmanager
def thread_order(reverse):
    """A GPU chooses its own."""
    if driver.has_gpu():
        yield
        return
    controls = driver.controls()
    before, controls.reverse = controls.reverse, reverse
    try:
        yield
    finally:
        controls.reverse = before


def refresh():
    """Keeps a fault from failing all that follows it, and old values from passing for new ones."""
    if gpu := device._device:
        if not driver.has_gpu() and driver.recover():
            gpu._fault = None
        gpu.run(gpu.release)


def launches(program, **sizes):
    """The functions that a call launches, each with the most blocks that it has."""
    found = {}
    for code in program._executable.generated.codes.values():
        for name, blocks, settings in code.work(sizes).launches:
            kind = "rows in stages" if name == "rows" and settings[1] != WHOLE else name
            found[kind] = max(found.get(kind, 0), blocks)
    return found
