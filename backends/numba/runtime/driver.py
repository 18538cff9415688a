"""The native runtime: a driver that runs a table of kernels, and workers that claim their chunks.

To share a kernel out, the caller deals each thread a range of chunks. A thread takes chunks from
the front of its own range, so it keeps to the same rows from kernel to kernel, and then from the
back of the others'. There is no barrier: if no worker turns up, the caller does it all.

A range is one word, changed by compare-and-swap. A worker reads which kernel is current only after
it has claimed a chunk, and the kernel cannot change until that chunk is done.

A thread that has to wait prefetches its part of the next weights, so that memory is never idle.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir as llvm_ir

from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.llvm import jit, values
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.linker import Loaded
from graphcore.backends.numba.llvm.values import Integer, Pointer, Value, lesser, pointer_at, select
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.errors import BackendError
from graphcore.ir.dtypes import INT32, INT64, Array

LINE = 16
"""Words that different threads write are this far apart: two cache lines, which load as a pair."""

IDLE_SPINS = 1 << 14
"""A worker sleeps after a few hundred microseconds: longer than Python takes between two steps."""

SLEEP_MICROSECONDS = 20
"""How long a caller sleeps at a time, once it has waited as long for a worker that is held up."""

MAX_PREFETCHED_BYTES = 256 << 10
"""What a waiting thread prefetches must stay in its second-level cache until it is used."""

PREFETCHED_LINES = 4
"""It looks for work again after so many."""


class Table(IntEnum):
    """The words at the head of a table. Its entries follow."""

    KERNELS, ARRAYS, BASES_OFFSET, ENTRIES = range(4)


class Entry(IntEnum):
    """The words of one kernel's entry. The function's own words follow."""

    LENGTH, FUNCTION, UNITS, GRAIN, WORKSPACE, WORKSPACE_PITCH = range(6)
    WEIGHTS_BASE, WEIGHTS_OFFSET, WEIGHTS_BYTES, WORDS = range(6, 10)


class Pool(IntEnum):
    """The words of a pool. The worker slots, one for each thread, follow."""

    THREADS, SLEEP_LOCK, ENTRY, BASES = range(4)
    TAKEN, DONE, SLOTS = LINE, 2 * LINE, 3 * LINE


class WorkerSlot(IntEnum):
    RANGE, ASLEEP, LOCK, POOL, THREAD = 0, LINE, LINE + 1, LINE + 2, LINE + 3
    PREFETCHED, PREFETCH_END, LENGTH = 2 * LINE, 2 * LINE + 1, 3 * LINE


TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA = object.__basicsize__
"""Where CPython keeps a tuple's items, and NumPy an array's address. Both are checked at start."""


Drive: TypeAlias = Callable[[int, tuple[Array, ...], int], int]
"""The function that `emit_driver` defines."""


@cache
def native_driver() -> Drive:
    """Loads the driver, which runs with the GIL released."""
    probe, word = (np.empty(1),), ctypes.c_int64.from_address
    item = word(id(probe) + TUPLE_ITEMS).value
    if item != id(*probe) or word(item + ARRAY_DATA).value != address(*probe):
        raise BackendError("the numba backend cannot read arrays on this build of Python and NumPy")
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return signature(load_permanently("driver", emit_driver).address)


@cache
def load_permanently(description: str, emit: jit.Emit) -> Loaded:
    """Loads code that is never unloaded, since workers run until the process ends."""
    return jit.load(description, emit)


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def emit_driver(module: Any, name: str) -> None:
    """Defines `name(table, arrays, pool)`, which gives 0, or 1 more than the kernel that failed.

    `arrays` is a Python tuple, with the arena first. The status is at the start of the arena.
    """
    share = _emit_share(module, name)
    f = Function(module, name, pointers=3)
    table, arrays, pool = f.pointers
    items = arrays + TUPLE_ITEMS // 8
    arena = pointer_at(pointer_at(items[0] + ARRAY_DATA, INT64)[0], INT64)
    bases = arena + table[Table.BASES_OFFSET]
    arena[0] = bases[0] = 0
    with f.loop(0, table[Table.ARRAYS]) as at:
        bases[at + ARENA] = pointer_at(items[at] + ARRAY_DATA, INT64)[0]

    threaded = f.variable(pool.address.differs(0))
    with f.when(threaded.value):  # While another call has the pool, this one runs alone.
        threaded.value = (pool + Pool.TAKEN).compare_and_swap(f.constant(0), f.constant(1))
    offset, done = f.variable(Table.ENTRIES), f.variable(0)
    with f.while_(lambda: (done.value < table[Table.KERNELS]) & arena[0].equals(0)):
        entry = table + offset.value
        for shared in f.either(threaded.value & (entry[Entry.GRAIN] < entry[Entry.UNITS])):
            if shared:
                f.call(share, pool, entry, bases)
            else:
                with f.when(entry[Entry.UNITS] > 0):
                    _run(f, entry, bases, 0, 0, entry[Entry.UNITS])
        offset.value += entry[Entry.LENGTH]
        done.value += 1
    with f.when(threaded.value):
        (pool + Pool.TAKEN).store_release(f.constant(0))
    f.finish(select(arena[0].equals(0), 0, done.value))


def emit_worker(module: Any, name: str) -> None:
    """Defines `name(slot)`, which never returns."""
    claim = _emit_claim(module, name)
    f = Function(module, name, pointers=1)
    [slot], spins = f.pointers, f.variable(0)
    pool, thread = pointer_at(slot[WorkerSlot.POOL], INT64), slot[WorkerSlot.THREAD]
    with f.while_(lambda: f.constant(1) > 0):
        first, end = _halves((slot + WorkerSlot.RANGE).load_acquire())
        for busy in f.either(first < end):
            spins.value = 0 if busy else spins.value + 1
            if busy:
                f.call(claim, pool, thread)
            else:
                _wait(f, slot)
        with f.when(spins.value > IDLE_SPINS):
            (slot + WorkerSlot.ASLEEP).store_release(f.constant(1))
            _python(f, "PyThread_acquire_lock", slot[WorkerSlot.LOCK], f.constant(1, INT32))
            spins.value = 0
    f.finish()


def _emit_share(module: Any, prefix: str) -> Function:
    claim = _emit_claim(module, prefix)
    f = Function(module, f"{prefix}_share", pointers=3)
    pool, entry, bases = f.pointers
    threads, grain = pool[Pool.THREADS], entry[Entry.GRAIN]
    chunks = (entry[Entry.UNITS] + grain - 1) // grain
    pool[Pool.ENTRY], pool[Pool.BASES], pool[Pool.DONE] = entry.address, bases.address, 0
    with f.loop(0, threads) as thread:
        first, end = ((chunks * (thread + at) + threads - 1) // threads for at in (0, 1))
        slot = _slot_of(pool, thread)
        (slot + WorkerSlot.RANGE).store_release(first | end << 32)
        with f.when((first < end) & (slot + WorkerSlot.ASLEEP).load_acquire().equals(1)):
            (slot + WorkerSlot.ASLEEP).store_release(f.constant(0))
            _python(f, "PyThread_release_lock", slot[WorkerSlot.LOCK])
    f.call(claim, pool, 0)
    spins = f.variable(0)
    with f.while_(lambda: (pool + Pool.DONE).load_acquire() < chunks):
        spins.value += 1
        _wait(f, _slot_of(pool, f.constant(0)))
        with f.when(spins.value > IDLE_SPINS):
            timeout = pool[Pool.SLEEP_LOCK], f.constant(SLEEP_MICROSECONDS), f.constant(0, INT32)
            _python(f, "PyThread_acquire_lock_timed", *timeout)
    f.finish()
    return f


def _emit_claim(module: Any, prefix: str) -> Function:
    """Runs chunks until none is left to claim."""
    f = Function(module, f"{prefix}_claim", pointers=1, integers=1)
    [pool], [thread] = f.pointers, f.integers
    threads, finished = pool[Pool.THREADS], f.variable(0)
    with f.loop(0, threads) as distance:
        word = _slot_of(pool, (thread + distance) % threads) + WorkerSlot.RANGE
        seen = f.variable(word.load_acquire())
        with f.while_(lambda: Value.__lt__(*_halves(seen.value))):
            first, end = _halves(seen.value)
            own = distance.equals(0)
            with f.when(word.compare_and_swap(seen.value, seen.value + select(own, 1, -1 << 32))):
                entry, bases = (pointer_at(pool[at], INT64) for at in (Pool.ENTRY, Pool.BASES))
                begin = select(own, first, end - 1) * entry[Entry.GRAIN]
                stop = lesser(begin + entry[Entry.GRAIN], entry[Entry.UNITS])
                _run(f, entry, bases, thread, begin, stop)
                finished.value += 1
            seen.value = word.load_acquire()
    with f.when(finished.value > 0):
        _set_prefetch(f, pool, thread)
        f.builder.atomic_rmw("add", (pool + Pool.DONE).raw, finished.value.raw, "acq_rel")
    f.finish()
    return f


def _set_prefetch(f: Function, pool: Pointer, thread: Value) -> None:
    """Notes where a thread's part of the next weights starts, unless it is at them already."""
    entry, bases = (pointer_at(pool[at], INT64) for at in (Pool.ENTRY, Pool.BASES))
    slot, part = _slot_of(pool, thread), entry[Entry.WEIGHTS_BYTES] // pool[Pool.THREADS]
    start = bases[entry[Entry.WEIGHTS_BASE]] + entry[Entry.WEIGHTS_OFFSET] + part * thread
    end = start + lesser(part, MAX_PREFETCHED_BYTES)
    with f.when(end.differs(slot[WorkerSlot.PREFETCH_END])):
        slot[WorkerSlot.PREFETCHED], slot[WorkerSlot.PREFETCH_END] = start, end


def _wait(f: Function, slot: Pointer) -> None:
    """Prefetches weights, or pauses. They may have been freed, but a prefetch cannot fault."""
    start = slot[WorkerSlot.PREFETCHED]
    for prefetches in f.either(start < slot[WorkerSlot.PREFETCH_END]):
        if prefetches:
            for line in range(PREFETCHED_LINES):
                pointer_at(start + line * ALIGNMENT).prefetch()
            slot[WorkerSlot.PREFETCHED] = start + PREFETCHED_LINES * ALIGNMENT
        else:
            _pause(f)


def _run(
    f: Function, entry: Pointer, bases: Pointer, thread: Integer, begin: Integer, end: Integer
) -> None:
    workspace = bases[ARENA] + entry[Entry.WORKSPACE] + entry[Entry.WORKSPACE_PITCH] * thread
    f.call(entry[Entry.FUNCTION], bases, entry + Entry.WORDS, pointer_at(workspace), begin, end)


def _slot_of(pool: Pointer, thread: Value) -> Pointer:
    return pool + (thread * WorkerSlot.LENGTH + Pool.SLOTS)


def _halves(word: Value) -> tuple[Value, Value]:
    return word & 0xFFFFFFFF, word >> 32


def _pause(f: Function) -> None:
    if f.raw.module.triple.startswith("x86_64"):
        values.call(f.builder, "llvm.x86.sse2.pause", llvm_ir.VoidType())
    elif f.raw.module.triple.startswith(("aarch64", "arm64")):
        values.call(f.builder, "llvm.aarch64.isb", llvm_ir.VoidType(), f.constant(15, INT32).raw)


def _python(f: Function, name: str, *arguments: Value) -> None:
    """Calls one of CPython's lock functions, which are portable, and need no GIL."""
    values.call(f.builder, name, llvm_ir.VoidType(), *(argument.raw for argument in arguments))
