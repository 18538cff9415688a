"""Where a variable's data lives, and the lock that orders the calls which use it."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

from graphcore.ir.dtypes import Array, DType

Result = TypeVar("Result")

ALIGNMENT = 64
"""A cache line, and the widest vector: an aligned access never straddles two lines."""

_READER_POLL_SECONDS = 50e-6


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised C-ordered array that starts on a cache line."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % ALIGNMENT)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


class Slot:
    """A variable's storage. A program reads `array` at each call, and may write or replace it."""

    def __init__(self, initial: Callable[[], Array], trainable: bool) -> None:
        self._initial = initial
        self.trainable = trainable

    @cached_property
    def array(self) -> Array:
        """C-ordered and writeable. It is made at first use, so loading weights skips the fill."""
        return self._initial()

    def assign(self, array: Array) -> None:
        """Replaces the value by a copy of `array`."""
        self.array = aligned_copy(array)

    def copy(self) -> Slot:
        array = aligned_copy(self.array)
        return Slot(lambda: array, self.trainable)


def replace_all(slots: Sequence[Slot], arrays: Sequence[Array]) -> None:
    """Gives each slot its array. No Python code runs in between, so Ctrl-C cannot part them."""
    list(map(setattr, slots, repeat("array"), arrays))


class AccessLock:
    """Lets calls that read a graph's variables overlap, and runs one that writes them alone."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._gate = threading.Lock()
        self._readers: set[int] = set()

    def reading(self, function: Callable[..., Result], *arguments: Any) -> Result:
        reader = threading.get_ident()
        try:
            with self._gate:
                self._readers.add(reader)
            return function(*arguments)
        finally:
            self._readers.discard(reader)

    def writing(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with self._gate:
            # Polling keeps a condition variable, and its cost, off the readers' path.
            while self._readers:
                time.sleep(_READER_POLL_SECONDS)
            return function(*arguments)


_locks: WeakSet[AccessLock] = WeakSet()


def _reset_locks() -> None:
    """A forked child has none of the threads that held them."""
    for lock in _locks:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)
