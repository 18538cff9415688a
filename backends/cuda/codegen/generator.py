"""What a kernel's code generator gives the runtime: CUDA C, and the launches that run it.

Every function of a kernel is `extern "C" __global__`, and takes these arguments in order:

- `i64* status`, two words that are 0 at the start of a call. The first check to fail sets them to
  its number and to the value at fault. After that, kernels that cannot fail do nothing, and so no
  variable is written.
- `char* workspace`, of `Work.workspace` bytes, aligned to 16.
- A pointer to the first element of each of `kernel.arguments`, plus the offset that it lists.
- `i64 failure`, the number of the first of `kernel.failures`: 1 or more. The others follow it.
- An `i64` for each of `kernel.symbols`, and one for each of `Launch.settings`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from graphcore.backends.cuda.codegen.writer import Writer

THREADS = 256
"""In every block. The generated code relies on it."""

MAX_BLOCKS = (1 << 31) - 1
"""In a launch. Either its blocks loop over whatever work is left, or more launches follow."""

MAX_WORKSPACE_BYTES = 256 << 20
"""A kernel whose rows need more takes them in batches, if that leaves the GPU enough to do."""

TIGHT, ROOMY = "TIGHT_KERNEL", "ROOMY_KERNEL"
"""How `tiles.cuh` declares a function. One that spills registers is compiled again, as `ROOMY`."""


class Launch(NamedTuple):
    function: str
    blocks: int
    """From 1 to `MAX_BLOCKS`, along x, each of `THREADS` threads. Shared memory is static."""
    settings: tuple[int, ...] = ()


class Work(NamedTuple):
    """A kernel's work at some sizes."""

    launches: Sequence[Launch]
    """In order. There are none if there is nothing to do."""
    workspace: int = 0


class Generator(Protocol):
    headers: tuple[str, ...]
    """Those that its functions need, beyond the prelude."""

    def emit(self, out: Writer, /) -> None:
        """Writes the kernel's functions."""

    def work(self, sizes: Mapping[str, int], /) -> Work: ...


def looping(function: str, blocks: int, *settings: int) -> list[Launch]:
    """Lists the launch of a function whose blocks loop until all the work is done."""
    return [Launch(function, min(blocks, MAX_BLOCKS), settings)] if blocks else []


def one_each(function: str, tasks: int, *settings: int) -> list[Launch]:
    """Lists the launches of a function that has a block for each task. `Scope.task` says which."""
    firsts = range(0, tasks, MAX_BLOCKS)
    return [Launch(function, min(tasks - at, MAX_BLOCKS), (*settings, at)) for at in firsts]
