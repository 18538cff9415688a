"""Watches over a rank while it waits in `MPI_Init`, which neither MPICH nor Open MPI gives up.

If another rank has ended without joining, that wait is for ever, so the watchdog ends the job. If
the rank is killed meanwhile, it removes the shared memory that MPI has made. `MPI_Init` holds the
GIL, so this runs as a process of its own. It imports only the standard library, to start quickly.
"""

from __future__ import annotations

import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

POLL_SECONDS = 0.02
"""A rank that is killed sooner than this after MPI has made a file may leave it behind."""

COUNT_SECONDS = 0.5
"""Between two counts of the ranks. A launcher that is still starting them starts one in less."""

_ENDED = (
    "graphcore: another rank has ended without joining the job, so this ends it. Every rank has to "
    "make the same calls; to let one leave early, call gx.distributed.rank() on all of them first\n"
)


class Process(NamedTuple):
    name: str
    parent: int


def process(pid: int) -> Process | None:
    """The process with this id, unless it has ended or the system has no /proc."""
    found = re.match(r"\d+ \((.*)\) [^ZX] (\d+) ", proc_text(pid, "stat"), re.DOTALL)
    return Process(found[1], int(found[2])) if found else None


def proc_text(pid: int, name: str) -> str:
    """One of a process's files in /proc. It is empty if it cannot be read."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def segments(pid: int) -> set[str]:
    """The shared memory files that MPICH has mapped into a process. Open MPI removes its own."""
    return set(re.findall(r" (/dev/shm/mpich_\S+)$", proc_text(pid, "maps"), re.MULTILINE))


def unlink(paths: Iterable[str]) -> None:
    """Removes the files' names. Their memory lasts for as long as a rank has it mapped."""
    for path in paths:
        with suppress(FileNotFoundError):  # Each rank of the host does this.
            Path(path).unlink()


@contextmanager
def watching(launcher: int, ranks: int) -> Iterator[None]:
    """Runs the watchdog during the block. The process `launcher` has started so many `ranks`."""
    command = [sys.executable, "-I", "-S", __file__, *map(str, (os.getpid(), launcher, ranks))]
    # Its own session keeps it alive when `mpiexec` kills the rank's process group.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _children(parent: int) -> int:
    everyone = (process(int(path.name)) for path in Path("/proc").glob("[0-9]*"))
    return sum(each.parent == parent for each in everyone if each)


def _watch(rank: int, launcher: int, ranks: int) -> None:
    """Returns when the rank has died, which closes the standard input."""
    mapped: set[str] = set()
    alive, counted = 0, 0.0
    while not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
        mapped |= segments(rank)
        if time.monotonic() > counted + COUNT_SECONDS:
            before, alive, counted = alive, _children(launcher), time.monotonic()
            if before == alive < ranks:
                sys.stderr.write(_ENDED)
                time.sleep(POLL_SECONDS)  # For `mpiexec` to pass that on.
                mapped |= segments(rank)
                unlink(mapped)
                os.kill(rank, signal.SIGKILL)
                return
    unlink(mapped)


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
