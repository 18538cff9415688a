"""Starts the pools of native worker threads, one for each number of threads that is asked for."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

from graphcore.backends.numba.runtime import driver
from graphcore.backends.numba.runtime.abi import Pool, WorkerSlot
from graphcore.backends.numba.runtime.python_entry import address, load_permanently
from graphcore.errors import OutOfMemoryError
from graphcore.ir.dtypes import INT64
from graphcore.runtime.interrupts import signals_blocked
from graphcore.runtime.openmp import OpenMp
from graphcore.runtime.resources import own_cores
from graphcore.runtime.variables import aligned_empty

_WORD = ctypes.c_int64
_PAGE = 4096

_pools: dict[int, int] = {}
"""The address of the pool for each number of threads."""

_callers = threading.local()


def pool(threads: int) -> int:
    """Returns the address of the pool with so many worker slots, the caller's among them.

    Some may be empty: the threads that there are claim the chunks of those that are not.
    """
    return _pools.get(threads) or _started(threads)


def borrowed_pool(openmp: OpenMp, threads: int) -> int:
    """Returns the address of a pool with no workers of its own. Each caller has one, and a team."""
    pools = vars(_callers).setdefault("pools", {})
    if (found := pools.get((openmp, threads))) is None:
        words = aligned_empty((Pool.SLOTS + threads * WorkerSlot.LENGTH,), INT64)
        words[:] = 0
        words[Pool.PARALLEL], words[Pool.THREAD_NUMBER] = openmp
        _fill(words, threads)
        found = pools[openmp, threads] = address(words), words
    return int(found[0])


def _fill(words: Any, threads: int) -> None:
    words[Pool.THREADS], words[Pool.SLEEP_LOCK] = threads, _sleep_lock()
    # CPython's lock functions are portable, and need no GIL.
    words[Pool.ACQUIRE] = _python_address("PyThread_acquire_lock_timed")
    words[Pool.RELEASE] = _python_address("PyThread_release_lock")
    if sys.platform == "win32":
        switch = ctypes.windll.kernel32.SwitchToThread
        words[Pool.YIELD] = ctypes.cast(switch, ctypes.c_void_p).value


@cache
def _sleep_lock() -> int:
    return _held_lock()


def _started(threads: int) -> int:
    """Starts a pool. Its memory is never freed, as its workers run until the process ends.

    They are not Python's threads, which a host may join, or have gevent turn into coroutines.
    There is at most one for each core, since a spinning worker would hold up one that has work.
    """
    work = load_permanently(driver.emit_worker).address
    length = Pool.SLOTS + threads * WorkerSlot.LENGTH
    start = _python_call("PyMem_RawCalloc", 1, length * ctypes.sizeof(_WORD) + _PAGE)
    if not start:
        raise OutOfMemoryError(f"there is not enough memory for {threads:,} threads")
    start += -start % _PAGE
    words = (_WORD * length).from_address(start)
    _fill(words, threads)
    if _pools.setdefault(threads, start) == start:
        with signals_blocked():
            for thread in range(1, min(threads, len(own_cores()))):
                slot = Pool.SLOTS + thread * WorkerSlot.LENGTH
                words[slot + WorkerSlot.LOCK] = _held_lock()
                words[slot + WorkerSlot.POOL], words[slot + WorkerSlot.THREAD] = start, thread
                if not _start_thread(work, start + slot * ctypes.sizeof(_WORD)):
                    break
    return _pools[threads]


def _start_thread(function: int, argument: int) -> bool:
    identifier = _python_call("PyThread_start_new_thread", function, argument)
    return ctypes.c_long(identifier).value != -1  # A `long` has 32 bits on Windows.


def _held_lock() -> int:
    lock = _python_call("PyThread_allocate_lock")
    _python_call("PyThread_acquire_lock", lock, 1)
    return lock


def _python_address(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def _python_call(name: str, *arguments: int) -> int:
    signature = ctypes.PYFUNCTYPE(_WORD, *[_WORD] * len(arguments))
    return int(signature((name, ctypes.pythonapi))(*arguments))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)  # A child has none of the threads.
    os.register_at_fork(after_in_child=_sleep_lock.cache_clear)
