"""Pools the driver's allocations, which are slow to make and stall the GPU when freed.

A block can be dropped in any thread, with no context current, so that only queues it. PyCUDA's
own pool aborts the process there.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from graphcore.backends.arguments import rounded

WORD = 4
"""Sizes are whole words: the driver refuses 0, and atomics on bytes touch the word around them."""

MIN_SPARE = 64 << 20
"""Spare blocks may add up to this, or to the bytes in use: then each can have a double."""


def roomy(nbytes: int) -> int:
    """Rounds a size up by at most a quarter, so that what keeps growing seldom needs a new one."""
    return rounded(nbytes, bits=3)


class Block:
    """Memory that goes back to its pool when nothing refers to it."""

    __slots__ = ("_dropped", "handle", "nbytes")

    def __init__(self, handle: Any, nbytes: int, dropped: deque[tuple[int, Any]]) -> None:
        self.handle, self.nbytes, self._dropped = handle, nbytes, dropped

    def __del__(self) -> None:
        self._dropped.append((self.nbytes, self.handle))


class Pool:
    """Hands out blocks, and keeps dropped ones for reuse. Its methods need the context."""

    def __init__(self, allocate: Callable[[int], Any], free: Callable[[Any], None]) -> None:
        self._allocate, self._free = allocate, free
        self._lock = threading.Lock()
        self._dropped: deque[tuple[int, Any]] = deque()
        self._handles: dict[int, Any] = {}
        """All of them, so that PyCUDA never frees one by itself."""
        self._spare: dict[int, list[Any]] = {}
        """By size. The size that was dropped longest ago comes first."""
        self._used_bytes = self._spare_bytes = 0

    def take(self, nbytes: int) -> Block:
        nbytes = max(-(-nbytes // WORD), 1) * WORD
        with self._lock:
            self._collect()
            if nbytes in self._spare:
                handle = self._pop(nbytes)
            else:
                handle = self._allocate(nbytes)
                self._handles[id(handle)] = handle
            self._used_bytes += nbytes
            return Block(handle, nbytes, self._dropped)

    def trim(self) -> None:
        """Frees the spare blocks that are more than it may keep."""
        if self._dropped or self._spare_bytes > MIN_SPARE:
            with self._lock:
                self._collect()
                self._shrink_to(max(self._used_bytes, MIN_SPARE))

    def release(self) -> None:
        """Frees every spare block."""
        with self._lock:
            self._collect()
            self._shrink_to(0)

    def _collect(self) -> None:
        while self._dropped:
            nbytes, handle = self._dropped.popleft()
            self._spare[nbytes] = self._spare.pop(nbytes, [])
            self._spare[nbytes].append(handle)
            self._used_bytes -= nbytes
            self._spare_bytes += nbytes

    def _shrink_to(self, nbytes: int) -> None:
        while self._spare_bytes > nbytes:
            handle = self._pop(next(iter(self._spare)))
            self._free(handle)
            del self._handles[id(handle)]

    def _pop(self, nbytes: int) -> Any:
        handle = self._spare[nbytes].pop()
        if not self._spare[nbytes]:
            del self._spare[nbytes]
        self._spare_bytes -= nbytes
        return handle
