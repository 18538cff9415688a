"""Compiles listings in other processes, since llvmlite does one thing at a time in each.

A worker is a script that imports llvmlite alone. It never runs the user's main module, and is no
fork, so it is as safe in a notebook or on an MPI rank as anywhere. Whatever a worker does not
finish is left in the queue for the caller.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Generic, Self, TypeVar

import llvmlite

from graphcore.backends.numba.llvm import compiler
from graphcore.backends.numba.llvm.compiler import TargetOptions
from graphcore.backends.numba.llvm.listing import Listing
from graphcore.runtime.interrupts import shielded, signals_blocked

Key = TypeVar("Key")

CHARACTERS_PER_WORKER = 40_000
"""A worker starts for each so much IR that is waiting, which takes about as long as its start."""

MAX_AT_ONCE = 8
"""Listings go in batches, as each exchange waits for the GIL while the caller writes the next."""

MAX_WORKERS = 8
"""The caller writes the listings, and cannot keep more of them busy."""

PATIENCE_SECONDS = 5
"""A worker that the caller has to wait longer for is taken to be stuck."""


class Workers(Generic[Key]):
    """A queue of listings, and the processes that take from it. Leaving the block ends them."""

    def __init__(self, options: TargetOptions, limit: int) -> None:
        self.waiting: deque[tuple[Key, Listing]] = deque()
        self.finished: deque[tuple[Key, bytes]] = deque()
        self._options = options
        # In an application that embeds Python, `sys.executable` may be the application itself.
        is_python = Path(sys.executable or "").name.startswith("python")
        self._unstarted = min(limit, MAX_WORKERS) if is_python else 0
        self._processes: list[subprocess.Popen[bytes]] = []
        self._threads: list[threading.Thread] = []
        self._queued = threading.Semaphore(0)
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._end()

    def submit(self, key: Key, listing: Listing) -> None:
        """Queues a listing, and starts another worker if enough is waiting."""
        self.waiting.append((key, listing))
        self._queued.release()
        if self._unstarted:
            backlog = sum(len(each.text) for _, each in self.waiting.copy())
            if backlog >= CHARACTERS_PER_WORKER * (len(self._processes) + 1):
                self._unstarted -= 1
                with suppress(OSError, RuntimeError):  # There is no room for a process or a thread.
                    shielded(self._start)

    def results(self) -> Iterator[tuple[Key, bytes | None]]:
        """Yields each key with a worker's code, or with None where the caller is to compile it."""
        for is_last in False, True:  # The second round has what dead workers have left.
            while (job := None if self.finished else self.take()) or self.finished:
                yield (job[0], None) if job else self.finished.popleft()
            if not is_last:
                self.join(PATIENCE_SECONDS)
                self._end()

    def take(self) -> tuple[Key, Listing] | None:
        """Removes the listing that has waited longest, if there is one."""
        try:
            return self.waiting.popleft()
        except IndexError:
            return None

    def join(self, seconds: float | None = None) -> None:
        """Waits for the workers to finish what they have. Call it once nothing is waiting."""
        self._is_closed = True
        self._queued.release(len(self._threads) + 1)
        for thread in self._threads:
            thread.join(seconds)

    def _start(self) -> None:
        libraries = Path(llvmlite.__file__).parents[1]
        command = [sys.executable, "-I", "-S", compiler.__file__, str(libraries)]
        with signals_blocked():
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            self._processes.append(process)
            thread = threading.Thread(target=partial(self._feed, process), daemon=True)
            thread.start()
            self._threads.append(thread)

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        """Hands a worker a few listings at a time, until none is left or it dies."""
        assert process.stdin
        assert process.stdout
        while self._queued.acquire() and (self.waiting or not self._is_closed):
            count = min(len(self.waiting) // (4 * len(self._processes)) + 1, MAX_AT_ONCE)
            jobs = [job for _ in range(count) if (job := self.take())]
            if not jobs:
                continue
            texts = [(listing.text, listing.thorough) for _, listing in jobs]
            try:
                pickle.dump((texts, tuple(self._options)), process.stdin)
                process.stdin.flush()
                images = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.waiting.extend(jobs)
                self._queued.release(len(jobs) + 1)
                return
            self.finished.extend(zip((key for key, _ in jobs), images, strict=True))

    def _end(self) -> None:
        if any(process.returncode is None for process in self._processes):
            shielded(self._kill)

    def _kill(self) -> None:
        for process in self._processes:
            process.kill()
        self.join()
        for process in self._processes:
            with suppress(OSError), process:  # Closes its pipes, and waits for it.
                pass
