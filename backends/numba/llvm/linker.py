"""Loads object code into the process, and unloads it once nothing refers to it."""

from __future__ import annotations

import itertools
import os
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from graphcore.backends.numba.llvm import windows_maths
from graphcore.backends.numba.llvm.listing import ENTRY
from graphcore.runtime.interrupts import shielded
from graphcore.runtime.locks import held_across_forks

LIBRARIES_PER_SESSION = 32
"""An ORC session keeps 10 KB of each library that it has unloaded, so it is retired after so many.
It goes with the last of them. A session for each would add 130 KB and 0.6 ms to every kernel."""

LOCK: Any = llvm.ffi.lib._lock._lock
"""llvmlite's own, which each call to LLVM takes. No child of a fork may start with it held."""
held_across_forks.append(LOCK)

_numbers = itertools.count()
_session: Any = None
_dropped: deque[Any] = deque()
"""The libraries that are yet to be unloaded."""


class ObjectCode(NamedTuple):
    image: bytes
    imports: Mapping[str, int]
    """The addresses of the symbols that it needs, besides those that the process exports."""


class Loaded:
    """A function in memory. Whatever may call its `address` has to hold this object."""

    def __init__(self, library: Any, callees: Sequence[Loaded]) -> None:
        self.address: int = library[ENTRY]
        self._callees = callees
        # The collector clears weak references before it runs finalizers, which may yet call a
        # program. It does not track arrays, so this one goes only when the garbage really does.
        self._token = np.empty(0)
        # At exit, a daemon thread or a worker may still be running the code.
        weakref.finalize(self._token, _drop, library).atexit = False


def link(code: ObjectCode, routines: Mapping[str, Loaded]) -> Loaded:
    """Loads a listing's code, which calls `routines` by their symbols. The caller holds `LOCK`."""
    _unload_dropped()
    builder = llvm.JITLibraryBuilder().add_object_img(code.image).add_current_process()
    addresses = {symbol: routine.address for symbol, routine in routines.items()}
    for symbol, address in {**windows_maths.ADDRESSES, **code.imports, **addresses}.items():
        builder.import_symbol(symbol, address)
    return Loaded(builder.export_symbol(ENTRY).link(*_place()), list(routines.values()))


def _place() -> tuple[Any, str]:
    """Returns a session, and a name for a library that it has not had yet."""
    global _session
    if (number := next(_numbers)) % LIBRARIES_PER_SESSION == 0 or _session is None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        _session = llvm.create_lljit_compiler(use_jit_link=os.name == "posix")
    return _session, f"library{number}"


def _drop(library: Any) -> None:
    _dropped.append(library)
    shielded(_unload_dropped)


def _unload_dropped() -> None:
    """Unloads them now, or if another thread is compiling, leaves them for the next time.

    The garbage collector calls this from anywhere, with any lock held, so it must never wait.
    """
    if LOCK.acquire(blocking=False):
        try:
            while _dropped:
                _dropped.pop().close()
        finally:
            LOCK.release()
