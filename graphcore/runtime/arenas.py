"""Keeps the arenas of large calls for the next ones, and frees those that go unused."""

from __future__ import annotations

import _thread
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from graphcore.runtime.interrupts import signals_blocked

SMALL_BYTES = 2 << 20
"""A call that needs no more is too short to repay a pool's bookkeeping, and holds little."""

MIN_PATIENCE, MAX_PATIENCE = 1.0, 64.0
"""The seconds for which an unused arena is kept: at first, and once it has often been missed."""

CALL_SECONDS = 1e-3
"""Each call ages the arenas by this much too, so that a run of small calls soon frees them."""

CALLS_PER_SWEEP = 100
"""So that few small calls have to read the clock."""

SWEEP_SECONDS = 0.5
"""How often a thread sweeps, for as long as the pool has an arena. No call may come to do it."""

_POLL_SECONDS = 1e-3


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Memory = TypeVar("Memory", bound=Sized)
Result = TypeVar("Result")


@dataclass(eq=False)
class _Arena(Generic[Memory]):
    memory: Memory
    last_needed: float
    """When a call last needed half of it. A smaller one may use it, but does not keep it alive."""


class ArenaPool(Generic[Memory]):
    """The arenas of all programs, in one kind of memory. Each serves one call at a time.

    Whenever an arena is freed and soon missed, the pool's patience doubles. So a loop that makes
    a large call now and then stops allocating, and a burst leaves nothing behind.
    """

    def __init__(
        self,
        allocate: Callable[[int, int], Memory],
        *,
        free_bytes: Callable[[], int] | None = None,
        on_free: Callable[[], None] = lambda: None,
    ) -> None:
        """Makes a pool. `allocate` takes the bytes needed, and those of any outgrown arena.

        With `free_bytes`, calls that do not fit together take turns.
        """
        self._allocate, self._free_bytes, self._on_free = allocate, free_bytes, on_free
        self.spare: dict[_Arena[Memory], bool] = {}
        """In the order returned. Whoever pops an arena has it, so a sweep needs no lock."""
        self._calls, self._patience = 0, MIN_PATIENCE
        self._last_calls: dict[int, float] = {}
        """When the last call of each size ended, by the size's power of two."""
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """Empties the pool: a forked child lacks the threads, and would copy each page written."""
        self.spare.clear()
        self._lent: dict[int, int] = {}
        """The bytes that each thread's call needs."""
        self._line, self._sweeping = threading.RLock(), threading.Lock()

    def lend(self, nbytes: int, call: Callable[[Memory], Result]) -> Result:
        """Runs `call` on an arena of `nbytes` or more. If it raises, the arena is not reused."""
        if (thread := threading.get_ident()) in self._lent:
            return call(self._allocate(nbytes, 0))  # A signal handler must not wait for its caller.
        try:
            with self._line:
                arena = self._take(nbytes)
                self._lent[thread] = nbytes
            result = call(arena.memory)
            self._give_back(arena, nbytes)
        finally:
            self._lent.pop(thread, None)
        del arena  # It may be one of those to free.
        self.sweep()
        return result

    def count_small_call(self) -> None:
        """Notes a call that did without the pool. It matters only while an arena is `spare`."""
        self._calls += 1
        if not self._calls % CALLS_PER_SWEEP:
            self.sweep()

    def sweep(self) -> None:
        """Frees the spare arenas that no call has needed for too long."""
        limit = self._now() - self._patience
        if sum(self.spare.pop(a, False) for a in list(self.spare) if a.last_needed < limit):
            self._on_free()

    def _now(self) -> float:
        return time.monotonic() + self._calls * CALL_SECONDS

    def _take(self, nbytes: int) -> _Arena[Memory]:
        while not (arena := self._best_fit(nbytes)):
            # What running calls have yet to touch is not resident, so it is counted here.
            running = sum(self._lent.copy().values())
            if self._free_bytes and running + nbytes > self._free_bytes():
                if running:
                    time.sleep(_POLL_SECONDS)
                    continue
                self.spare.clear()
            self._note_miss(nbytes)
            return _Arena(self._allocate(nbytes, self._drop_outgrown(nbytes)), self._now())
        return arena

    def _best_fit(self, nbytes: int) -> _Arena[Memory] | None:
        """Takes the smallest that fits, and of equals the last returned, so that the others age."""
        latest_first = list(self.spare)[::-1]
        for arena in sorted(latest_first, key=lambda arena: arena.memory.nbytes):
            if arena.memory.nbytes >= nbytes and self.spare.pop(arena, False):
                return arena
        return None

    def _drop_outgrown(self, nbytes: int) -> int:
        """Frees the largest spare arena that is too small, and gives its size, or else 0."""
        sizes = {a: a.memory.nbytes for a in list(self.spare) if a.memory.nbytes < nbytes}
        if not sizes:
            return 0
        self.spare.pop(largest := max(sizes, key=sizes.__getitem__), None)
        return sizes[largest]

    def _note_miss(self, nbytes: int) -> None:
        now = self._now()
        gap = now - self._last_calls.get(nbytes.bit_length(), now)
        if gap > MAX_PATIENCE:
            self._patience = MIN_PATIENCE
        elif gap > self._patience:
            self._patience *= 2

    def _give_back(self, arena: _Arena[Memory], nbytes: int) -> None:
        self._calls += 1
        now = self._last_calls[nbytes.bit_length()] = self._now()
        if 2 * nbytes >= arena.memory.nbytes:
            arena.last_needed = now
        self.spare[arena] = True
        if not self._sweeping.locked():
            # Not one of `threading`'s, which a host may join. If none can start, calls still sweep.
            with signals_blocked(), suppress(RuntimeError):
                _thread.start_new_thread(self._sweep_until_empty, ())

    def _sweep_until_empty(self) -> None:
        # It looks again after releasing the lock, as a call may just have found that held.
        while self.spare and self._sweeping.acquire(blocking=False):
            try:
                while self.spare or self._lent:
                    time.sleep(SWEEP_SECONDS)
                    self.sweep()
            finally:
                self._sweeping.release()
