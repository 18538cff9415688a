"""A process that watches a rank, and ends the job where MPI would hang or report success.

If another rank has ended without joining, the wait in `MPI_Init` is for ever, and it holds the GIL.
If the rank is killed meanwhile, MPI's shared memory stays behind. And a rank that has joined runs
no code of ours at `os._exit`. This imports only the standard library, to start quickly.
"""

from __future__ import annotations

import os
import re
import select
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

POLL_SECONDS = 0.02
"""A rank that is killed sooner than this after MPI has made a file may leave it behind."""

EXIT_POLL_SECONDS = 0.2
"""Between two looks at a rank that has joined, for as long as the job runs."""

COUNT_SECONDS = 0.5
"""Between two counts of the ranks. A launcher that is still starting them starts one in less."""

_ENDED = (
    "graphcore: another rank has ended without joining the job, so this ends it. Every rank has to "
    "make the same calls; to let one leave early, call gx.distributed.rank() on all of them first\n"
)
_UNFINALIZED = (
    "graphcore: a rank has ended without finalizing MPI, as at os._exit, so this ends the job. "
    "To end in order, call sys.exit\n"
)


class Process(NamedTuple):
    name: str
    parent: int


def process(pid: int) -> Process | None:
    """Returns the process with this id, unless it has ended or the system has no /proc."""
    found = re.match(r"\d+ \((.*)\) [^ZX] (\d+) ", proc_text(pid, "stat"), re.DOTALL)
    return Process(found[1], int(found[2])) if found else None


def proc_text(pid: int, name: str) -> str:
    """Reads one of a process's files in /proc, as empty if it cannot be read."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def segments(pid: int) -> set[str]:
    """Lists MPICH's shared memory files in a process. Open MPI removes its own."""
    return set(re.findall(r" (/dev/shm/mpich_\S+)$", proc_text(pid, "maps"), re.MULTILINE))


def unlink(paths: Iterable[str]) -> None:
    """Removes the files' names. Their memory lasts for as long as a rank has it mapped."""
    for path in paths:
        with suppress(FileNotFoundError):  # Each rank of the host does this.
            Path(path).unlink()


def _children(parent: int) -> int:
    everyone = (process(int(path.name)) for path in Path("/proc").glob("[0-9]*"))
    return sum(each.parent == parent for each in everyone if each)


def _watch_join(rank: int, launcher: int, ranks: int) -> None:
    """Kills the rank if another has ended without joining, and removes its shared memory.

    The rank's death closes the standard input.
    """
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


def _watch_exit(rank: int, launcher: int) -> None:
    """Aborts the job if the rank exits with its socket to `mpiexec` still open.

    The standard input is that socket. While it is held here, `mpiexec` leaves the others running.
    """
    if os.fork():  # The rank waits for the parent, and is then left with no child of ours.
        return
    finalized = select.poll()
    finalized.register(sys.stdin, select.POLLHUP)
    while process(rank):
        if finalized.poll(1000 * EXIT_POLL_SECONDS):
            return
    stat = proc_text(rank, "stat")  # It is empty once the rank has been reaped.
    status = int(stat.split()[-1]) if stat else 0
    if finalized.poll(1000 * EXIT_POLL_SECONDS):
        return
    # `mpiexec` reports a signal itself, and kills the other ranks as it reaps this one.
    if not os.WIFSIGNALED(status) and (stat or _children(launcher)):
        sys.stderr.write(_UNFINALIZED)
        time.sleep(EXIT_POLL_SECONDS)  # For `mpiexec` to pass that on.
        with suppress(BrokenPipeError):  # Another rank's watchdog may be first.
            os.write(sys.stdin.fileno(), b"cmd=abort exitcode=%d\n" % (os.WEXITSTATUS(status) or 1))


if __name__ == "__main__":
    watch = _watch_join if sys.argv[1] == "join" else _watch_exit
    watch(*map(int, sys.argv[2:]))
