"""Joins this process to its MPI job, and exchanges data with the other ranks.

Every exchange of data starts with a rendezvous: one all-reduce of a few words, which tells each
rank whether all are in the same collective, and whether any has failed. So whether a rank next
fails, calls another program or ends, its next message matches what the others wait for.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from graphcore.errors import GraphError, JobError
from graphcore.ir.dtypes import INT64, Array
from graphcore.runtime.interrupts import shielded
from graphcore.runtime.ranks import launch, shared_memory, watchdog
from graphcore.runtime.ranks.collectives import LEAVING, Collective, Failure, disagreement
from graphcore.runtime.ranks.deferred import Deferred, digest_of
from graphcore.runtime.ranks.notices import NAP_SECONDS, Notices
from graphcore.runtime.resources import core_quota, own_cores, usable_cores

Value = TypeVar("Value")

SPIN_SECONDS = 0.02
"""Ranks of one step arrive within about this. One that waits longer sleeps, and frees its core."""

LONG_WAIT_SECONDS = 1.0
"""After so long at a rendezvous, rank 0 tells ranks that wait for a file that none is coming."""

MAX_MESSAGE_BYTES = 1 << 30
"""Before version 4, MPI counts elements in 32 bits."""

_REDUCERS = {"prod": np.multiply, "max": np.maximum, "min": np.minimum}

_yield_core = partial(time.sleep, 0) if sys.platform == "win32" else os.sched_yield

_joining = threading.Lock()
_job: Job | None = None


def join() -> Job:
    """Returns the job. The first call waits for every other rank to make its own."""
    global _job
    with _joining:
        if _job is None:
            with launch.watched():
                _job = Job(launch.load_mpi())
    return _job


def joined() -> Job | None:
    """Returns the job, if this process has joined one with others in it."""
    return _job if _job and _job.size > 1 and not _job.is_forked() else None


def core_share() -> int:
    """Returns how many cores this process may use, less those for other ranks on its host."""
    return _job.cores if _job and _job.size > 1 else usable_cores()


def shared_out(own: set[int], everyone: list[set[int]]) -> int:
    """Counts this rank's cores, with each divided equally among the ranks that may run on it."""
    users = Counter(core for cores in everyone for core in cores)
    return max(int(sum(Fraction(1, users[core]) for core in own)), 1)


class Job:
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._process = mpi, os.getpid()
        self._ranks = mpi.COMM_WORLD.Dup()  # So that no message of the user's matches one of ours.
        self.rank: int = self._ranks.Get_rank()
        self.size: int = self._ranks.Get_size()
        self.seed: int = self._ranks.bcast(int.from_bytes(os.urandom(16)))
        """A random number that all ranks have, for shuffles that are given no seed."""
        host = self._ranks.Split_type(mpi.COMM_TYPE_SHARED)
        quota = max(core_quota() // host.Get_size(), 1)  # Ranks on a host share a container.
        self.cores = min(shared_out(own_cores(), host.allgather(own_cores())), quota)
        host.Free()
        self._shared = shared_memory.SharedMemory.of(self._ranks)
        # All have mapped them by now, and MPICH would remove them only at an orderly end.
        watchdog.unlink(watchdog.segments(self._process))
        self._lock = threading.RLock()
        self._end_reason: str | None = None
        """Why there can be no more rendezvous."""
        self._notices = Notices(self._ranks)
        self.deferred = Deferred()
        if self.size > 1:
            self._report, sys.excepthook = sys.excepthook, self._abort
            atexit.register(self._leave)
            launch.fail_unless_finalized()

    def share(self, count: int) -> slice:
        """Returns this rank's part of `count` rows. The first ranks take what is left over."""
        each, more = divmod(count, self.size)
        return slice(*(at * each + min(at, more) for at in (self.rank, self.rank + 1)))

    def exclusively(self, function: Callable[[], Value]) -> Value:
        """Runs `function` so that no other thread or signal handler comes between its messages."""
        self.check_not_forked()
        with self._lock:
            return shielded(function)

    def is_forked(self) -> bool:
        return self._process != os.getpid()

    def check_not_forked(self) -> None:
        if self.is_forked():
            raise JobError("a forked process is no rank of its parent's job")

    def rendezvous(
        self,
        collective: Collective,
        needs_sync: bool = False,
        error: BaseException | None = None,
        cuts: int = 0,
    ) -> bool:
        """Waits for every rank, and returns whether any `needs_sync` or has other `cuts`.

        A rank that has failed brings its `error`, and is left to raise it. The others raise here,
        as all do if their collectives differ.
        """
        if self._end_reason:
            if error:
                return False
            raise JobError(self._end_reason)
        if self.size == 1:
            return needs_sync
        compared = collective.digest, -collective.digest, cuts, -cuts  # Their maxima and minima.
        words = np.array([*compared, bool(error), needs_sync, self._notices.count], INT64)
        self._wait(self._ranks.Iallreduce(self._mpi.IN_PLACE, words, self._mpi.MAX))
        digest, negated_digest, cuts, negated_cuts, failed, needs_sync, notices = words.tolist()
        self._notices.advance(notices)
        if failed or digest != -negated_digest:
            self._diagnose(collective, error)
        return bool(needs_sync or cuts != -negated_cuts)

    def compare_batches(self, collective: Collective, needs_sync: bool = False) -> bool:
        """Holds a rendezvous, and raises if the ranks have cut different batches."""
        records = self.deferred.pending()
        needs_sync = self.rendezvous(collective, needs_sync, cuts=digest_of(records))
        self.deferred.compare(self.gather(records) if needs_sync else [])
        return needs_sync

    def all_reduce(self, array: Array, combine: str) -> None:
        """Combines the ranks' arrays in place. It has to follow a rendezvous."""
        if combine == "sum" and self._shared and array.nbytes >= shared_memory.MIN_BYTES:
            self._shared.sum(array)
            return
        if combine == "sum":
            for piece in self._pieces(array):
                self._ranks.Allreduce(self._mpi.IN_PLACE, piece, self._mpi.SUM)
            return
        # MPI does not say what its own maximum makes of a NaN.
        each = np.empty((self.size, array.size), array.dtype)
        self._ranks.Allgather(array.view(np.uint8), each.view(np.uint8))
        with np.errstate(all="ignore"):
            if combine == "sum_before":
                array[...] = each[: self.rank].sum(0)
            else:
                array[...] = _REDUCERS[combine].reduce(each)

    def broadcast(self, array: Array) -> None:
        """Fills a C-ordered array with rank 0's. It has to follow a rendezvous."""
        for piece in self._pieces(array.reshape(-1).view(np.uint8)):
            self._ranks.Bcast(piece, root=0)

    def gather(self, value: Value) -> list[Value]:
        """Returns every rank's `value`. It has to follow a rendezvous."""
        return list(self._ranks.allgather(value))

    def write_once(self, name: str, write: Callable[[], None]) -> None:
        """Writes a file on rank 0. Any other rank that calls this waits until that is done.

        It is no rendezvous, so a script may just as well call it on rank 0 alone. If rank 0 goes on
        without writing that file, the rank that asked for it writes it.
        """
        with self._lock:
            if self.rank == 0:
                try:
                    write()
                except BaseException as error:
                    self._notify(name, Failure.of(error))
                    raise
                self._notify(name, None)
            elif self._end_reason or not (notice := self._notices.about(name)):
                write()
            elif notice.failure:
                raise notice.failure.on(0)

    def _pieces(self, array: Array) -> list[Array]:
        step = MAX_MESSAGE_BYTES // array.itemsize
        return [array[at : at + step] for at in range(0, array.size, step)]

    def _wait(self, request: Any) -> None:
        """Waits for `request`, and soon sleeps. MPI would spin, on a core that a rank may need."""
        began, told = time.monotonic(), self.rank != 0
        while not request.Test():
            waited = time.monotonic() - began
            if waited < SPIN_SECONDS:
                _yield_core()
            else:
                time.sleep(NAP_SECONDS)
            if waited > LONG_WAIT_SECONDS and not told:
                self._notices.send(None)
                told = True

    def _notify(self, name: str, failure: Failure | None) -> None:
        if not self._end_reason:
            self._notices.send(name, failure)

    def _diagnose(self, collective: Collective, error: BaseException | None) -> None:
        """Raises the cause of a failed rendezvous, or adds the others' failures to `error`."""
        collectives, failures = zip(
            *self.gather((collective, error and Failure.of(error))), strict=True
        )
        if LEAVING in collectives:
            self._end_reason = f"the job is over: rank {collectives.index(LEAVING)} has ended"
        failed = [(rank, failure) for rank, failure in enumerate(failures) if failure]
        if error:
            for rank, failure in failed:
                if failure != failures[self.rank]:
                    error.add_note(f"on rank {rank}: {failure.message}")
        elif failed:
            raise failed[0][1].on(failed[0][0])
        else:
            raise disagreement(collectives)

    def _abort(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        """Prints an uncaught exception, and aborts the job.

        Left to itself, mpi4py would wait at exit for ranks that are waiting for this one.
        """
        try:
            error.add_note(f"This ends the job, from rank {self.rank} of {self.size}.")
            self._report(kind, error, trace)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if not self.is_forked():
                launch.abort(self._mpi)

    def _leave(self) -> None:
        """Tells the others that this rank is ending. One that is still calling programs raises."""
        if not self.is_forked() and not self._mpi.Is_finalized():
            try:
                self.exclusively(partial(self.compare_batches, LEAVING))
            except GraphError as error:
                if not self._end_reason:  # All are ending, but their last batches differed.
                    self._abort(type(error), error, None)


def _end_if_failed_early(process: int) -> None:
    """Aborts the job if this rank has died of an exception before it could join."""
    if _job is None and process == os.getpid() and hasattr(sys, "last_value"):
        launch.abort_unjoined()


if launch.is_mpich_rank():
    atexit.register(_end_if_failed_early, os.getpid())
