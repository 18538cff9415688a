"""The native runtime: a driver that runs a table of kernels, and workers that claim their chunks.

To share a kernel out, the caller deals each thread a range of chunks. A thread takes chunks from
the front of its own range, so it keeps to the same rows from kernel to kernel, and then from the
back of the others'. There is no barrier: if no worker turns up, the caller does it all.

A range is one word, changed by compare-and-swap. A worker reads which kernel is current only after
it has claimed a chunk, and the kernel cannot change until that chunk is done.

A thread that has to wait prefetches its part of the next weights, so that memory is never idle.

Plain accesses are ordered by three pairs of a release and an acquire, and so hold on Arm too:

- Dealing a `RANGE` publishes the pool's words and all earlier results, to whoever claims from it.
- Adding to `DONE` publishes a worker's results and the status, and ends its reads of the pool.
- Clearing `TAKEN` publishes the pool to the next caller.

Nothing needs a store to be seen before a later load. A caller may miss that a worker is `ASLEEP`,
but then runs its chunks itself, and wakes it for the next kernel.
"""

from __future__ import annotations

from dataclasses import dataclass

from graphcore.backends.arguments import ARENA
from graphcore.backends.numba.llvm.function import Function, Variable
from graphcore.backends.numba.llvm.listing import LlvmModule, Register
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer, Value, lesser, select
from graphcore.backends.numba.runtime.abi import (
    JUMP,
    WINDOW_WORDS,
    Entry,
    Jump,
    Pool,
    Table,
    WorkerSlot,
)
from graphcore.ir.dtypes import INT64

IDLE_SPINS = 1 << 14
"""A worker sleeps after a few hundred microseconds: longer than Python takes between two steps."""

SLEEP_MICROSECONDS = 20
"""How long a caller sleeps at a time, once it has waited as long for a worker that is held up."""

PREFETCHED_LINES = 4
"""It looks for work again after so many."""


@dataclass(frozen=True)
class Driver:
    """The routine `drive` of `abi.py`."""

    name = "drive"

    def emit(self, module: LlvmModule, /) -> None:
        _emit_driver(module)


def _emit_driver(module: LlvmModule) -> None:
    share = _emit_share(module)
    f = Function(module, pointers=4, integers=2)
    (table, functions, bases, pool), (start, budget) = f.pointers, f.integers
    status, saved = pointer_at(bases[ARENA], INT64), bases + table[Table.BASES] + 1
    status[0] = 0
    threaded = f.variable(pool.address.differs(0))
    with f.when(threaded.value):  # While another call has the pool, this one runs alone.
        threaded.value = (pool + Pool.TAKEN).compare_and_swap(f.constant(0), f.constant(1))
    offset, done = f.variable(select(start > 0, start, Table.ENTRIES)), f.variable(0)
    with f.when(start > 0):
        done.value = saved[0]
    outcome, spent, end = f.variable(0), f.variable(0), table[Table.END]
    with f.while_(lambda: (offset.value < end) & outcome.value.equals(0)):
        entry = table + (here := offset.value)
        for is_jump in f.either(entry[Entry.FUNCTION].equals(JUMP)):
            if is_jump:
                offset.value = _jump(f, entry, bases)
                continue
            function, begin, units = (
                functions[entry[Entry.FUNCTION]],
                done.value,
                entry[Entry.UNITS],
            )
            stop = lesser(units - begin, entry[Entry.SLICE]) + begin
            for shared in f.either(threaded.value & (entry[Entry.GRAIN] < stop - begin)):
                if shared:
                    f.call(share, pool, entry, bases, function, begin, stop)
                else:
                    with f.when(begin < stop):
                        _run(f, function, entry, bases, 0, begin, stop)
            done.value = select(stop < units, stop, 0)
            with f.when(stop >= units, likely=True):
                offset.value = here + entry[Entry.LENGTH]
            with f.when(status[0].differs(0), likely=False):
                outcome.value = here
        spent.value += entry[Entry.COST]
        goes_on = outcome.value.equals(0) & (offset.value < end)
        with f.when((spent.value >= budget) & goes_on, likely=False):
            # A status of 0 would say that the whole call has succeeded.
            outcome.value, saved[0], status[0] = -offset.value, done.value, -1
    with f.when(threaded.value):
        (pool + Pool.TAKEN).store_release(f.constant(0))
    f.finish(outcome.value)


def _jump(f: Function, entry: Pointer, bases: Pointer) -> Value:
    """Counts a step, moves the rows on, and returns the offset of the next entry."""
    counter, limit = bases + entry[Jump.COUNTER], entry[Jump.LIMIT]
    counter[0] = count = select(entry[Jump.OPENS] > 0, 0, counter[0] + 1)
    goes, following = f.variable(count < limit), f.variable(entry[Jump.EXIT])
    with f.when(entry[Jump.FLAG_BASE] > 0):
        flag = pointer_at(bases[entry[Jump.FLAG_BASE]] + entry[Jump.FLAG_OFFSET])[0]
        goes.value &= flag.differs(0).astype(INT64).equals(entry[Jump.RUNS_IF])
    with f.when(goes.value):
        following.value = entry[Jump.BODY]
        row = select(entry[Jump.REVERSE] > 0, limit - 1 - count, count)
        with f.loop(Jump.WINDOWS, entry[Jump.LENGTH], WINDOW_WORDS) as at:
            base, whole, offset, pitch = (entry[at + word] for word in range(WINDOW_WORDS))
            bases[base] = bases[whole] + offset + row * pitch
    return following.value


def emit_worker(module: LlvmModule) -> None:
    """Defines the function `work` of `abi.py`."""
    claim = _emit_claim(module)
    f = Function(module, pointers=1)
    [slot], spins = f.pointers, f.variable(0)
    pool, thread = pointer_at(slot[WorkerSlot.POOL], INT64), slot[WorkerSlot.THREAD]
    stopped = f.variable(0)
    with f.while_(lambda: stopped.value.equals(0)):
        _look_for_work(f, claim, pool, thread, spins)
        with f.when(spins.value > IDLE_SPINS):
            (slot + WorkerSlot.ASLEEP).store_release(f.constant(1))
            f.call(pool[Pool.ACQUIRE], slot[WorkerSlot.LOCK], -1, 0)
            spins.value, stopped.value = 0, (slot + WorkerSlot.STOPPED).load_acquire()
    f.finish()


def emit_borrowed_worker(module: LlvmModule) -> Function:
    """Defines `(pool, running, thread)`: a worker that returns once the word `running` is 0."""
    claim = _emit_claim(module)
    f = Function(module, pointers=2, integers=1, name="borrowed_worker")
    (pool, running), [thread], spins = f.pointers, f.integers, f.variable(0)
    with f.while_(lambda: running.load_acquire().differs(0)):
        _look_for_work(f, claim, pool, thread, spins)
        with f.when(spins.value > IDLE_SPINS):
            _nap(f, pool)
    f.finish()
    return f


def _look_for_work(
    f: Function, claim: Function, pool: Pointer, thread: Value, spins: Variable
) -> None:
    """Runs the chunks that a worker has been dealt; or if there are none, counts a spin."""
    slot = _slot_of(pool, thread)
    first, end = _halves((slot + WorkerSlot.RANGE).load_acquire())
    for busy in f.either(first < end):
        spins.value = 0 if busy else spins.value + 1
        if busy:
            f.call(claim, pool, thread)
        else:
            _wait(f, slot)


def _emit_share(module: LlvmModule) -> Function:
    claim = _emit_claim(module)
    f = Function(module, pointers=3, integers=3, name="share")
    (pool, entry, bases), (function, begin, stop) = f.pointers, f.integers
    pool[Pool.FUNCTION], pool[Pool.BEGIN], pool[Pool.END] = function, begin, stop
    threads, grain = pool[Pool.THREADS], entry[Entry.GRAIN]
    chunks = (stop - begin + grain - 1) // grain
    pool[Pool.ENTRY], pool[Pool.BASES], pool[Pool.DONE] = entry.address, bases.address, 0
    with f.loop(0, threads) as thread:
        first, end = ((chunks * (thread + at) + threads - 1) // threads for at in (0, 1))
        slot = _slot_of(pool, thread)
        (slot + WorkerSlot.RANGE).store_release(first | end << 32)
        with f.when((first < end) & (slot + WorkerSlot.ASLEEP).load_acquire().equals(1)):
            (slot + WorkerSlot.ASLEEP).store_release(f.constant(0))
            f.call(pool[Pool.RELEASE], slot[WorkerSlot.LOCK])
    f.call(claim, pool, 0)
    spins = f.variable(0)
    with f.while_(lambda: (pool + Pool.DONE).load_acquire() < chunks):
        spins.value += 1
        _wait(f, _slot_of(pool, f.constant(0)))
        with f.when(spins.value > IDLE_SPINS):
            _nap(f, pool)
    f.finish()
    return f


def _emit_claim(module: LlvmModule) -> Function:
    """Runs chunks until none is left to claim."""
    f = Function(module, pointers=1, integers=1, name="claim")
    [pool], [thread] = f.pointers, f.integers
    threads, finished = pool[Pool.THREADS], f.variable(0)
    with f.loop(0, threads) as distance:
        word = _slot_of(pool, (thread + distance) % threads) + WorkerSlot.RANGE
        seen = f.variable(word.load_acquire())
        with f.while_(lambda: Value.__lt__(*_halves(seen.value))):
            first, end = _halves(seen.value)
            own = f.integer(distance).equals(0)
            with f.when(word.compare_and_swap(seen.value, seen.value + select(own, 1, -1 << 32))):
                if f.target.is_arm:  # An acquire does not order the fetching of new code.
                    _flush_pipeline(f)
                entry, bases = (pointer_at(pool[at], INT64) for at in (Pool.ENTRY, Pool.BASES))
                begin = pool[Pool.BEGIN] + select(own, first, end - 1) * entry[Entry.GRAIN]
                stop = lesser(begin + entry[Entry.GRAIN], pool[Pool.END])
                _run(f, pool[Pool.FUNCTION], entry, bases, thread, begin, stop)
                finished.value += 1
            seen.value = word.load_acquire()
    with f.when(finished.value > 0):
        _set_prefetch(f, pool, thread)
        (pool + Pool.DONE).add_atomically(finished.value)
    f.finish()
    return f


def _set_prefetch(f: Function, pool: Pointer, thread: Value) -> None:
    """Notes where a thread's part of the next weights starts, unless it is at them already."""
    entry, bases = (pointer_at(pool[at], INT64) for at in (Pool.ENTRY, Pool.BASES))
    slot, part = _slot_of(pool, thread), entry[Entry.WEIGHTS_BYTES] // pool[Pool.THREADS]
    start = bases[entry[Entry.WEIGHTS_BASE]] + entry[Entry.WEIGHTS_OFFSET] + part * thread
    end = start + lesser(part, f.target.caches.second // 2)  # It must stay cached until it is used.
    with f.when(end.differs(slot[WorkerSlot.PREFETCH_END])):
        slot[WorkerSlot.PREFETCHED], slot[WorkerSlot.PREFETCH_END] = start, end


def _wait(f: Function, slot: Pointer) -> None:
    """Prefetches weights, or pauses. They may have been freed, but a prefetch cannot fault."""
    start, line = slot[WorkerSlot.PREFETCHED], f.target.caches.line
    for prefetches in f.either(start < slot[WorkerSlot.PREFETCH_END]):
        if prefetches:
            for at in range(PREFETCHED_LINES):
                pointer_at(start + at * line).prefetch()
            slot[WorkerSlot.PREFETCHED] = start + PREFETCHED_LINES * line
        else:
            _pause(f)


def _run(
    f: Function,
    function: Value,
    entry: Pointer,
    bases: Pointer,
    thread: Integer,
    begin: Integer,
    end: Integer,
) -> None:
    workspace = bases[ARENA] + entry[Entry.WORKSPACE] + entry[Entry.WORKSPACE_PITCH] * thread
    f.call(function, bases, entry + Entry.WORDS, pointer_at(workspace), begin, end)


def _slot_of(pool: Pointer, thread: Integer) -> Pointer:
    return pool + (thread * WorkerSlot.LENGTH + Pool.SLOTS)


def _halves(word: Value) -> tuple[Value, Value]:
    return word & 0xFFFFFFFF, word >> 32


def _nap(f: Function, pool: Pointer) -> None:
    """Lets other threads have the core. A sleep on Windows can last a whole tick, of 16 ms."""
    if f.builder.module.target.is_windows:
        f.call(pool[Pool.YIELD])
    else:
        f.call(pool[Pool.ACQUIRE], pool[Pool.SLEEP_LOCK], SLEEP_MICROSECONDS, 0)


def _pause(f: Function) -> None:
    if f.target.is_x86:
        f.builder.write(f.builder.call_of("llvm.x86.sse2.pause", "void", []))
    elif f.target.is_arm:  # Its `yield` does not wait at all.
        _flush_pipeline(f)


def _flush_pipeline(f: Function) -> None:
    f.builder.write(f.builder.call_of("llvm.aarch64.isb", "void", [Register("i32", "15")]))
