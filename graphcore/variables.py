"""Where a variable's data lives, and the lock that orders the calls which use it."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import repeat
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

from graphcore.ir.dtypes import Array, DType
from graphcore.ir.errors import UsageError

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
    """The storage of a variable or of a kept tensor.

    A program reads `array` at each call, and may write or replace it. Everything else moves data
    through the methods, and holds the graph's lock meanwhile.
    """

    def __init__(self, initial: Callable[[], Array] | str, trainable: bool) -> None:
        """`initial` makes the first value, or is the message that says why there is none."""
        self._initial = initial
        self._last_shape: tuple[int, ...] | None = None
        self.trainable = trainable
        self.dims: tuple[tuple[str, int], ...] = ()
        """The dims of the call that kept the value, which a shape like `n // 2` does not give."""

    @cached_property
    def array(self) -> Array:
        """C-ordered and writeable. It is made at first use, so loading weights skips the fill."""
        if isinstance(self._initial, str):
            raise UsageError(self._initial)
        return self._initial()

    def check(self) -> None:
        """Raises if the slot is empty, as every read does."""
        if self.is_empty:
            raise UsageError(str(self._initial))

    @property
    def is_empty(self) -> bool:
        return isinstance(self._initial, str) and "array" not in vars(self)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def sizes(self) -> Hashable:
        """All that a call's dims can depend on."""
        try:
            return self.array.shape, self.dims
        except UsageError:
            return None

    def read(self) -> Array:
        """A copy of the value."""
        return self.array.copy()

    def assign(self, array: Array) -> None:
        """Replaces the value by a copy of `array`."""
        self.array = aligned_copy(array)

    def copy(self) -> Slot:
        array = aligned_copy(self.array)
        return Slot(lambda: array, self.trainable)

    def blank(self, shape: tuple[int, ...] | None, dtype: DType) -> None:
        """Gives an empty slot memory for a call to overwrite; by default, as much as it had."""
        shape = self._last_shape if shape is None else shape
        if shape is not None:
            self.array = aligned_empty(shape, dtype)

    def clear(self, reason: str | None = None) -> None:
        """Frees the value. A read then raises with `reason`, or with the one from before."""
        self._initial = reason or self._initial
        vars(self).pop("array", None)

    @staticmethod
    def move(sources: Mapping[Slot, Slot], vacated: Mapping[Slot, str]) -> None:
        """Gives each slot its source's value, all at once, and empties `vacated` for its reasons.

        A value is copied only if its source stays as it is, or has gone to another slot already.
        """
        free = {*sources, *vacated}
        states = {}
        for slot, source in sources.items():
            array = source.array if source in free else aligned_copy(source.array)
            free.discard(source)
            states[slot] = vars(slot) | {"array": array, "dims": ()}
        for slot, reason in vacated.items():
            states[slot] = vars(Slot(reason, slot.trainable)) | {"_last_shape": slot.shape}
        # In one step, as in `replace_all`: Ctrl-C could else leave two slots sharing an array.
        list(map(setattr, states, repeat("__dict__"), states.values()))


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


def writing_all(locks: Iterable[AccessLock], function: Callable[[], Result]) -> Result:
    """Runs `function` alone on several graphs. All take the locks in one order, so none hangs."""
    for lock in sorted(set(locks), key=id):
        function = partial(lock.writing, function)
    return function()


_locks: WeakSet[AccessLock] = WeakSet()


def _reset_locks() -> None:
    """A forked child has none of the threads that held them."""
    for lock in _locks:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)
