"""Python's way into the driver: a shim that takes a call's arrays as a tuple, and finds their data.

This is all the native code that knows of CPython. To ask each array in Python would take longer
than a small call does.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import TypeAlias

import numpy as np

from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.linker import Loaded
from graphcore.backends.numba.llvm.listing import ENTRY, LlvmModule, written
from graphcore.backends.numba.llvm.pointers import pointer_at
from graphcore.backends.numba.llvm.target import host
from graphcore.backends.numba.llvm.values import Integer, Value
from graphcore.backends.numba.runtime.abi import LINE, UNLIMITED, Pool, Table
from graphcore.backends.numba.runtime.driver import Driver, emit_borrowed_worker
from graphcore.errors import BackendError
from graphcore.ir.dtypes import INT64, Array

TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA = object.__basicsize__
"""Where CPython keeps a tuple's items, and NumPy an array's address. Both are checked at start."""

_word_at = ctypes.c_int64.from_address

_OUTCOME, _RUNNING = 3, LINE
"""The words that the threads of a team share, after the shim's three arguments."""

Drive: TypeAlias = Callable[[int, tuple[Array, ...], int], int]
"""`drive(table, arrays, pool)`. `arrays` has the array of each base, and then `settings`."""


@cache
def native_driver() -> Drive:
    """Loads the driver, which runs with the GIL released."""
    return _driver(_emit_shim)


@cache
def team_driver() -> Drive:
    """As `native_driver`, for a pool that borrows its workers from OpenMP."""
    return _driver(_emit_team_shim)


def _driver(emit: Callable[[LlvmModule], object]) -> Drive:
    arrays = (probe := np.empty(1),)
    if _word_at(id(arrays) + TUPLE_ITEMS).value != id(probe) or address(probe) != probe.ctypes.data:
        raise BackendError("the numba backend cannot read arrays on this build of Python and NumPy")
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return signature(load_permanently(emit).address)


@cache
def load_permanently(emit: Callable[[LlvmModule], object]) -> Loaded:
    """Loads code that is never unloaded, since workers run until the process ends."""
    [loaded] = jit.load_all([written(emit, host())])
    return loaded


def settings(functions: Iterable[int]) -> Array:
    """Returns the start, the budget and the functions. Arguments would slow a small call."""
    return np.array([0, UNLIMITED, *functions], INT64)


def resumable(
    drive: Drive, table: int, arrays: tuple[Array, ...], pool: int
) -> Callable[[int, int], int]:
    """Returns what runs a call from a start, within a budget."""
    arrays = *arrays[:-1], (own := arrays[-1].copy())

    def run(start: int, budget: int) -> int:
        own[0], own[1] = start, budget
        return drive(table, arrays, pool)

    return run


def address(array: Array) -> int:
    """Reads an array's address as the shim does, which is faster than any of NumPy's ways."""
    return _word_at(id(array) + ARRAY_DATA).value


def _emit_team_shim(module: LlvmModule) -> None:
    """Runs the shim on the first thread of a parallel region, whose others are its workers."""
    shim, worker = _emit_shim(module, "shim"), emit_borrowed_worker(module)
    member = f = Function(module, pointers=1, name="member")
    [call] = f.pointers
    table, arrays, pool = (pointer_at(call[at], INT64) for at in range(3))
    thread = f.call(pool[Pool.THREAD_NUMBER]) & 0xFFFFFFFF
    for leads in f.either(thread.equals(0)):
        if leads:
            call[_OUTCOME] = f.call(shim, table, arrays, pool)
            (call + _RUNNING).store_release(f.constant(0))
        else:
            f.call(worker, pool, call + _RUNNING, thread)
    f.finish()

    f = Function(module, pointers=3)
    call, pool = f.array(INT64, 2 * LINE), f.pointers[-1]
    for at, argument in enumerate(f.pointers):
        call[at] = argument.address
    for shared in f.either(pool.address.differs(0)):
        if shared:
            call[_RUNNING] = 1
            f.call(pool[Pool.PARALLEL], f.address_of(member), call, pool[Pool.THREADS], 0)
        else:
            call[_OUTCOME] = f.call(shim, *f.pointers)
    f.finish(call[_OUTCOME])


def _emit_shim(module: LlvmModule, name: str = ENTRY) -> Function:
    f = Function(module, pointers=3, name=name)
    table, arrays, pool = f.pointers

    def data(at: Integer) -> Value:
        item = (arrays + TUPLE_ITEMS // INT64.itemsize)[at]
        return pointer_at(item + ARRAY_DATA, INT64)[0]

    bases = pointer_at(data(0), INT64) + table[Table.STATUS_WORDS]
    bases[0] = 0
    with f.loop(0, count := table[Table.BASES]) as at:
        bases[at + ARENA] = data(at)
    given = pointer_at(data(count), INT64)
    f.finish(f.call(Driver(), table, given + 2, bases, pool, given[0], given[1]))
    return f
