"""Python's side of the runtime: the driver, the arenas, and the pools of worker threads."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache

import numpy as np

from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.linker import Loaded
from graphcore.backends.numba.llvm.values import BYTE
from graphcore.backends.numba.runtime import driver
from graphcore.backends.numba.runtime.driver import Seat, Shared
from graphcore.errors import BackendError, OutOfMemoryError
from graphcore.ir.dtypes import Array
from graphcore.runtime.arenas import SMALL_BYTES, ArenaPool
from graphcore.runtime.interrupts import signals_blocked
from graphcore.runtime.resources import free_bytes, memory_bytes, own_cores
from graphcore.runtime.variables import aligned_empty, paged_empty

_WORD = ctypes.c_int64
_PAGE = 4096

_pools: dict[int, int] = {}
"""The address of the pool for each number of threads."""


def small_arena() -> Array:
    """One that serves any small call. The pages that no call touches take no memory."""
    return aligned_empty((SMALL_BYTES,), BYTE)


def _large_arena(nbytes: int, outgrown: int) -> Array:
    """Arenas grow by doubling, so that a size which keeps growing seldom needs a new one."""
    return paged_empty((max(nbytes, min(2 * outgrown, memory_bytes())),), BYTE)


small_arenas: list[Array] = []
"""The spare ones. There are as many in all as small calls have ever run at once."""

large_arenas = ArenaPool(_large_arena, free_bytes=free_bytes)


@cache
def native_driver() -> Callable[[int, tuple[Array, ...], int], int]:
    """The driver, which runs with the GIL released."""
    probe = (np.empty(1),)
    item = _WORD.from_address(id(probe) + driver.TUPLE_ITEMS).value
    if item != id(probe[0]) or _WORD.from_address(item + driver.ARRAY_DATA).value != address(
        *probe
    ):
        raise BackendError("the numba backend cannot read arrays on this build of Python and NumPy")
    signature = ctypes.CFUNCTYPE(_WORD, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return signature(_permanent("driver", driver.emit_driver).address)


@cache
def _permanent(description: str, emit: jit.Emit) -> Loaded:
    """Code that is never unloaded, since workers run until the process ends."""
    return jit.load(description, emit)


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def pool(threads: int) -> int:
    """The address of the pool with so many seats, the caller's among them.

    Some may be empty: the threads that there are claim the chunks of those that are not.
    """
    return _pools.get(threads) or _started(threads)


def _started(threads: int) -> int:
    """A pool's memory is never freed, as its workers run until the process ends.

    They are not Python's threads, which a host may join, or have gevent turn into coroutines.
    There is at most one for each core, since a spinning worker would hold up one that has work.
    """
    work = _permanent("worker", driver.emit_worker).address
    length = Shared.SEATS + threads * Seat.LENGTH
    start = _python_call("PyMem_RawCalloc", 1, length * ctypes.sizeof(_WORD) + _PAGE)
    if not start:
        raise OutOfMemoryError(f"there is not enough memory for {threads:,} threads")
    start += -start % _PAGE
    words = (_WORD * length).from_address(start)
    words[Shared.THREADS], words[Shared.NAP_LOCK] = threads, _held_lock()
    if _pools.setdefault(threads, start) == start:
        with signals_blocked():
            for thread in range(1, min(threads, len(own_cores()))):
                seat = Shared.SEATS + thread * Seat.LENGTH
                words[seat + Seat.LOCK] = _held_lock()
                words[seat + Seat.POOL], words[seat + Seat.THREAD] = start, thread
                if not _start_thread(work, start + seat * ctypes.sizeof(_WORD)):
                    break
    return _pools[threads]


def _start_thread(function: int, argument: int) -> bool:
    return _python_call("PyThread_start_new_thread", function, argument) != -1


def _held_lock() -> int:
    lock = _python_call("PyThread_allocate_lock")
    _python_call("PyThread_acquire_lock", lock, 1)
    return lock


def _python_call(name: str, *arguments: int) -> int:
    signature = ctypes.PYFUNCTYPE(_WORD, *[_WORD] * len(arguments))
    return int(signature((name, ctypes.pythonapi))(*arguments))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)  # A child has none of the threads.
