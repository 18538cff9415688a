"""A compiled schedule: for each set of sizes, a table of kernels that one native call runs."""

from __future__ import annotations

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from graphcore.backend import Host, Runner, Timer
from graphcore.backends.numba.codegen import scalar_calls
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.linker import Loaded
from graphcore.backends.numba.llvm.listing import Listing
from graphcore.backends.numba.llvm.pointers import BYTE
from graphcore.backends.numba.llvm.target import host
from graphcore.backends.numba.runtime import arenas, pausing, python_entry, thread_pool
from graphcore.backends.numba.runtime.call_plan import CallPlan, Planner
from graphcore.backends.numba.runtime.codes import Choice, Code, choose_codes
from graphcore.backends.numba.runtime.python_entry import address
from graphcore.backends.steps import describe, with_steps
from graphcore.compilers.kernels.failures import error_at
from graphcore.compilers.kernels.kir import Kernel
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.errors import GraphError
from graphcore.ir import dims, ops
from graphcore.ir.dtypes import INT64, Array, DType
from graphcore.ir.spec import resolve_shape
from graphcore.runtime import openmp, progress
from graphcore.runtime.arenas import SMALL_BYTES
from graphcore.runtime.resources import MIN_CHECKED_BYTES, check_memory, own_cores
from graphcore.runtime.variables import Slot, aligned_empty, paged_empty, replace_all

MIN_ALIGNED_OUTPUT, MIN_ALIGNED_SHARED_OUTPUT = 1 << 17, 1 << 14
"""From this many bytes, aligned stores repay the time that aligning an output takes. They do so
sooner where threads share it, as the lines at the edges of their parts would pass to and fro."""


class Segment:
    def __init__(
        self,
        schedule: Schedule,
        codes: Mapping[Kernel, Code],
        loaded: Mapping[Code, Loaded],
        threads: int,
    ) -> None:
        self.schedule, self.threads = schedule, threads
        self.codes = [codes[kernel] for kernel in schedule.kernels]
        self._loaded = [loaded[code] for code in dict.fromkeys(self.codes)]
        functions = python_entry.settings(each.address for each in self._loaded)
        self._fixed = *schedule.constants.values(), functions
        """What ends the arrays of every call."""
        self.kernels = list(describe(schedule.steps, lambda kernel: codes[kernel].source))
        lent = openmp.lent.get()
        self._drive = python_entry.team_driver() if lent else python_entry.native_driver()
        self._pool = partial(thread_pool.borrowed_pool, lent) if lent else thread_pool.pool
        self.planner = Planner(
            schedule, dict(zip(schedule.kernels, self.codes, strict=True)), threads
        )

    def with_choices(self, choices: Mapping[str, Choice]) -> Segment:
        codes = choose_codes(self.schedule.kernels, host(), choices)
        return Segment(self.schedule, codes, load_codes(codes.values(), self.threads), self.threads)

    def runner(self, sizes: Mapping[str, int], ranks: Host | None = None) -> Runner:
        plan, makers = self._plan(sizes)
        start, nbytes = address(plan.table), plan.arena_bytes
        threads = plan.threads if plan.threads > 1 else 0
        drive, fixed, resized = self._drive, self._fixed, self.schedule.resized
        small, large = arenas.small_arenas, arenas.large_arenas
        spare, pool_of = large.spare, self._pool
        if pausing.may_pause(self.planner, plan):
            drive = pausing.to_the_end(drive, self.planner, plan, sizes, ranks)

        def run(
            inputs: Sequence[Array],
            slots: Sequence[Slot],
            lent: Array | None = None,
            table: Array = plan.table,
        ) -> list[Array]:
            """Runs a call. It keeps alive `table`, which `start` points into, and the code."""
            # Plain loops, since before Python 3.12 each comprehension is a call of a function.
            outputs, variables = [], []
            for make in makers:
                outputs.append(make())
            for slot in slots:
                variables.append(slot.array)
            try:
                arena = small.pop() if lent is None else lent
            except IndexError:
                arena = arenas.small_arena()
            arrays = arena, *inputs, *variables, *outputs, *fixed
            pool = threads and pool_of(threads)
            if resized:
                replaced = list(map(slots.__getitem__, resized))
                call = partial(drive, start, arrays, pool)
                failed = _drive_and_replace(call, arena, replaced, outputs[-len(resized) :])
                del outputs[-len(resized) :]
            else:
                failed = drive(start, arrays, pool)
            if failed:
                raise self._failure(failed, arena, sizes)
            if lent is None:
                small.append(arena)
                if spare:
                    large.count_small_call()
            return outputs

        if nbytes <= SMALL_BYTES:
            return run
        return lambda inputs, slots: large.lend(nbytes, partial(run, inputs, slots))

    def timer(self, sizes: Mapping[str, int]) -> Timer:
        """Returns what times each step by pausing after it, less an empty call for each run."""
        plan, makers = self._plan(sizes)
        starts = self.planner.starts
        calls = pausing.host_calls(self.planner, plan, sizes, None)
        timed = [starts[at] for at in self.schedule.working]
        arena = paged_empty((plan.arena_bytes,), BYTE)
        outputs = [make() for make in makers]

        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[float]:
            arrays = arena, *inputs, *[slot.array for slot in slots], *outputs, *self._fixed
            pool = self._pool(plan.threads) if plan.threads > 1 else 0
            drive = python_entry.resumable(self._drive, address(plan.table), arrays, pool)
            empty = statistics.median(_timed(drive, starts[-1])[1] for _ in range(5))
            seconds, start = defaultdict[int, float](float), 0
            while True:
                outcome, taken = _timed(drive, start)
                seconds[start or starts[0]] += taken - empty
                if outcome > 0:
                    raise self._failure(outcome, arena, sizes)
                if not outcome:
                    return [max(seconds[start], 0) for start in timed]
                if (start := -outcome) in calls:
                    began, start = time.perf_counter(), calls[start](arrays)
                    seconds[-outcome] += time.perf_counter() - began

        return run

    def _failure(self, offset: int, arena: Array, sizes: Mapping[str, int]) -> GraphError:
        kernel = self.schedule.steps[at := self.planner.starts.index(offset)]
        assert isinstance(kernel, Kernel)
        return with_steps(_error_of(kernel, arena, sizes), self.planner.counts(at, arena), sizes)

    def _plan(self, sizes: Mapping[str, int]) -> tuple[CallPlan, list[Callable[[], Array]]]:
        """Returns the plan of a call that fits in memory, and what allocates each output."""
        plan = self.planner.plan(sizes)
        outputs = (dims.evaluate(spec.nbytes, sizes) for spec in self.schedule.outputs.values())
        check_memory(plan.arena_bytes + sum(outputs), "a call at these sizes")
        return plan, [
            _allocator(resolve_shape(spec.shape, sizes), spec.dtype, plan.threads)
            for spec in self.schedule.outputs.values()
        ]


def _allocator(shape: tuple[int, ...], dtype: DType, threads: int) -> Callable[[], Array]:
    """Returns what allocates an output: on a cache line, if that repays."""
    nbytes = math.prod(shape) * dtype.itemsize
    # Only if rows are whole lines does aligning the first align them all.
    is_shared = threads > 1 and shape and shape[-1] * dtype.itemsize % ALIGNMENT == 0
    if nbytes < (MIN_ALIGNED_SHARED_OUTPUT if is_shared else MIN_ALIGNED_OUTPUT):
        return partial(np.empty, shape, dtype)
    if nbytes >= MIN_CHECKED_BYTES:
        return partial(aligned_empty, shape, dtype)
    empty, view, padded = np.empty, np.ndarray, nbytes + ALIGNMENT

    def aligned() -> Array:
        """Does what `aligned_empty` does for so small an array, in half the time."""
        memory = empty(padded, BYTE)
        return view(shape, dtype, memory, -address(memory) % ALIGNMENT)

    return aligned


def load_codes(codes: Iterable[Code], threads: int) -> dict[Code, Loaded]:
    """Loads each one's machine code, and compiles what no cache has."""
    distinct = list(dict.fromkeys(codes))

    def listings() -> Iterator[Listing]:
        for done, code in enumerate(distinct):
            progress.report("kernels", done / len(distinct))
            yield code.emitted.listing

    loaded = jit.load_all(listings(), min(threads, len(own_cores())))
    return dict(zip(distinct, loaded, strict=True))


def _drive_and_replace(
    drive: Callable[[], int], arena: Array, slots: list[Slot], values: list[Array]
) -> int:
    """Runs the kernels, and if they succeed puts `values` in `slots`, despite Ctrl-C.

    Else the variables that the kernels wrote in place would be a step ahead of these.
    """
    status = arena[: INT64.itemsize].view(INT64)
    status[0] = -1
    try:
        if not (failed := drive()):
            replace_all(slots, values)
    except BaseException:
        if status[0] == 0:
            replace_all(slots, values)
        raise
    return failed


def _timed(drive: Callable[[int, int], int], start: int) -> tuple[int, float]:
    """Runs one entry, or one slice of it."""
    began = time.perf_counter()
    return drive(start, 0), time.perf_counter() - began


def _error_of(kernel: Kernel, arena: Array, sizes: Mapping[str, int]) -> GraphError:
    status = arena[: scalar_calls.status_words(kernel.failures) * INT64.itemsize].view(INT64)
    if isinstance((node := kernel.failures[status[0] - 1]).op, ops.UserOp):
        return scalar_calls.error_of(node, status[1 + len(kernel.failures) :])
    return error_at(node, int(status[status[0]]), sizes)
