"""Loads MPI, which waits for every rank that `mpiexec` has started, and aborts through it."""

from __future__ import annotations

import importlib
import os
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from graphcore.errors import JobError
from graphcore.runtime.ranks import watchdog
from graphcore.runtime.ranks.placement import placement

LAST_WORDS_SECONDS = 0.2
"""For `mpiexec` to pass on a traceback, before the abort takes its pipes away."""

LATE_START_SECONDS = 2
"""Enough for MPI to make itself known to `mpiexec`, which then ends the job if this rank dies."""

_INSTALL = "in a clone of graphcore, pip install '.[mpi]', which brings mpi4py and MPICH"
_WATCHDOG = sys.executable, "-I", "-S", watchdog.__file__
_LAUNCHED_RANKS = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"
"""Where the `mpiexec` of MPICH, and that of Open MPI, say how many ranks they have started."""


def load_mpi() -> Any:
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:  # The second is for no MPI library to load.
        reason = str(error).partition("\n")[0]
        raise JobError(f"sharding needs MPI ({reason}); {_INSTALL}") from None
    started = [os.environ[name] for name in _LAUNCHED_RANKS if os.environ.get(name, "1") != "1"]
    if started and mpi.COMM_WORLD.Get_size() == 1:
        raise JobError(
            f"mpiexec started {started[0]} ranks, but each is a job of its own; use the mpiexec of "
            f"the MPI that mpi4py loads, which is {mpi.get_vendor()[0]}"
        )
    return mpi


@contextmanager
def watched() -> Iterator[None]:
    """Runs a watchdog during a block that loads MPI, if that is going to wait for other ranks."""
    if "mpi4py.MPI" in sys.modules or not (place := placement()) or not place.launcher:
        yield
        return
    command = [*_WATCHDOG, "join", *map(str, (os.getpid(), place.launcher, place.ranks))]
    # Its own session keeps it alive when `mpiexec` kills the rank's process group.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield
        finally:
            process.kill()


def fail_unless_finalized() -> None:
    """Has the job fail if this rank ends without finalizing MPI, as `os._exit(0)` does.

    Open MPI does so itself. MPICH would kill the other ranks, and report success.
    """
    if is_mpich_rank() and (place := placement()) and place.launcher:
        command = [*_WATCHDOG, "exit", str(os.getpid()), str(place.launcher)]
        subprocess.run(command, stdin=int(os.environ["PMI_FD"]), start_new_session=True, check=True)


def abort(mpi: Any) -> None:
    """Ends every rank."""
    if not mpi.Is_finalized():
        time.sleep(LAST_WORDS_SECONDS)
        watchdog.unlink(watchdog.segments(os.getpid()))  # If the job has yet to do so.
        mpi.COMM_WORLD.Abort(1)


def is_mpich_rank() -> bool:
    """Whether MPICH has started this process as one of several ranks.

    A rank's subprocess has its environment variables, but not its socket.
    """
    try:
        channel = os.fstat(int(os.environ["PMI_FD"]))
        return stat.S_ISSOCK(channel.st_mode) and int(os.environ["PMI_SIZE"]) > 1
    except (KeyError, ValueError, OSError):
        return False


def abort_unjoined() -> None:
    """Ends every rank, which MPICH's `mpiexec` would not do for a failure before MPI is loaded.

    Loading waits for the others, who may be late or never come, so an alarm cuts it short.
    """
    with suppress(OSError, ValueError):
        print(f"This ends the job, from rank {os.environ.get('PMI_RANK')}.", file=sys.stderr)
        sys.stdout.flush()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(LATE_START_SECONDS)
    with suppress(JobError), watched():
        abort(load_mpi())
    signal.alarm(0)
