"""A compiled schedule: for each set of sizes, a table of kernels that one native call runs."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from graphcore.backend import Host, Runner, Timer
from graphcore.backends.numba.codegen import scalar_calls
from graphcore.backends.numba.codegen.generator import Generator, emit_kernel
from graphcore.backends.numba.codegen.selection import generator_for
from graphcore.backends.numba.llvm import jit, target
from graphcore.backends.numba.llvm.values import BYTE
from graphcore.backends.numba.runtime import arenas, driver, host_calls, thread_pool
from graphcore.backends.numba.runtime.call_plan import CallPlan, Choice, Code, Planner
from graphcore.backends.steps import describe
from graphcore.compilers.kernels.failures import error_at
from graphcore.compilers.kernels.kir import Kernel
from graphcore.compilers.kernels.machine import ALIGNMENT
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.errors import GraphError
from graphcore.ir import dims, ops
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.spec import resolve_shape
from graphcore.runtime.arenas import SMALL_BYTES
from graphcore.runtime.resources import check_memory, own_cores
from graphcore.runtime.variables import Slot, aligned_empty, paged_empty, replace_all

MIN_ALIGNED_OUTPUT, MIN_ALIGNED_SHARED_OUTPUT = 1 << 17, 1 << 14
"""From this many bytes, aligned stores repay the time that aligning an output takes. They do so
sooner where threads share it, as the lines at the edges of their parts would pass to and fro."""


class Segment:
    def __init__(
        self, schedule: Schedule, threads: int, choices: Mapping[str, Choice] | None = None
    ) -> None:
        """Compiles the kernels. `choices` has what tuning found, by the text of the kernel."""
        self.schedule, self.threads = schedule, threads
        codes = _compile(schedule.kernels, choices or {}, threads)
        self.codes = list(codes.values())
        self.kernels = list(describe(schedule.steps, lambda kernel: _source(codes[kernel])))
        self._drive = driver.native_driver()
        self.planner = Planner(schedule, codes, threads)

    def with_choices(self, choices: Mapping[str, Choice]) -> Segment:
        return Segment(self.schedule, self.threads, choices)

    def runner(self, sizes: Mapping[str, int], host: Host | None = None) -> Runner:
        plan, makers = self._plan(sizes)
        start, nbytes = driver.address(plan.table), plan.arena_bytes
        threads = plan.threads if plan.threads > 1 else 0
        drive, resized = self._drive, self.schedule.resized
        small, large = arenas.small_arenas, arenas.large_arenas
        spare = large.spare
        if host:
            drive = host_calls.hosted(drive, self.planner, plan, sizes, host)

        def run(
            inputs: Sequence[Array],
            slots: Sequence[Slot],
            lent: Array | None = None,
            table: Array = plan.table,
        ) -> list[Array]:
            """Runs a call. It keeps alive `table`, which `start` points into, and the code."""
            outputs = [make() for make in makers]
            try:
                arena = small.pop() if lent is None else lent
            except IndexError:
                arena = arenas.small_arena()
            arrays = arena, *inputs, *[slot.array for slot in slots], *outputs
            pool = threads and thread_pool.pool(threads)
            if resized:
                replaced = [slots[at] for at in resized]
                failed = _drive_and_replace(partial(drive, start, arrays, pool), arrays, replaced)
                del outputs[-len(resized) :]
            else:
                failed = drive(start, arrays, pool)
            if failed:
                raise _failure(self.schedule.kernels[failed - 1], arena, sizes)
            if lent is None:
                small.append(arena)
                if spare:
                    large.count_small_call()
            return outputs

        if nbytes <= SMALL_BYTES:
            return run
        return lambda inputs, slots: large.lend(nbytes, partial(run, inputs, slots))

    def timer(self, sizes: Mapping[str, int]) -> Timer:
        """Returns what times each kernel by a native call of its own, less an empty call."""
        plan, makers = self._plan(sizes)
        tables = [plan.table_of([]), *(plan.table_of([entry]) for entry in plan.entries())]
        arena = paged_empty((plan.arena_bytes,), BYTE)
        outputs = [make() for make in makers]

        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[float]:
            arrays = arena, *inputs, *[slot.array for slot in slots], *outputs
            pool = thread_pool.pool(plan.threads) if plan.threads > 1 else 0
            starts, seconds = list(map(driver.address, tables)), list[float]()
            self._drive(starts[0], arrays, pool)  # So that the empty call is timed warm.
            for at, start in enumerate(starts, -1):
                began = time.perf_counter()
                failed = self._drive(start, arrays, pool)
                seconds.append(time.perf_counter() - began)
                if failed:
                    raise _failure(self.schedule.kernels[at], arena, sizes)
            return [max(each - seconds[0], 0) for each in seconds[1:]]

        return run

    def _plan(self, sizes: Mapping[str, int]) -> tuple[CallPlan, list[Callable[[], Array]]]:
        """Returns the plan of a call that fits in memory, and what allocates each output."""
        plan = self.planner.plan(sizes)
        outputs = (dims.evaluate(spec.nbytes, sizes) for spec in self.schedule.outputs.values())
        check_memory(plan.arena_bytes + sum(outputs), "a call at these sizes")
        makers: list[Callable[[], Array]] = []
        for spec in self.schedule.outputs.values():
            shape = resolve_shape(spec.shape, sizes)
            least = MIN_ALIGNED_OUTPUT
            # Only if rows are whole lines does aligning the first align them all.
            if plan.threads > 1 and shape and shape[-1] * spec.dtype.itemsize % ALIGNMENT == 0:
                least = MIN_ALIGNED_SHARED_OUTPUT
            large = dims.evaluate(spec.nbytes, sizes) >= least
            makers.append(partial(aligned_empty if large else np.empty, shape, spec.dtype))
        return plan, makers


def _compile(
    kernels: Sequence[Kernel], choices: Mapping[str, Choice], threads: int
) -> dict[Kernel, Code]:
    """Returns the code of each kernel. Those with the same text and users' functions share one."""
    keys, known = dict[Kernel, jit.Key](), dict[tuple[object, ...], jit.Key]()
    chosen = dict[jit.Key, tuple[Generator, str, Choice]]()
    for kernel in kernels:
        users = (node for node in kernel.failures if isinstance(node.op, ops.UserOp))
        text, links = format_kernel(kernel), tuple(map(scalar_calls.compiled, users))
        if (text, links) not in known:
            choice = choices.get(text, Choice())
            generator = generator_for(kernel, target.host(), choice.vectors)
            digest = jit.key_of(f"{type(generator).__name__} {choice.vectors} {text}")
            key = known[text, links] = jit.Key(digest, links)
            chosen[key] = generator, text, choice
        keys[kernel] = known[text, links]
    wanted = {key: partial(emit_kernel, generator) for key, (generator, *_) in chosen.items()}
    loaded = jit.load_all(wanted, min(threads, len(own_cores())))
    codes = {
        key: Code(generator, loaded[key], text, choice)
        for key, (generator, text, choice) in chosen.items()
    }
    return {kernel: codes[key] for kernel, key in keys.items()}


def _source(code: Code) -> str:
    return jit.source_of(code.text, partial(emit_kernel, code.generator))


def _drive_and_replace(drive: Callable[[], int], arrays: Sequence[Array], slots: list[Slot]) -> int:
    """Runs the kernels, and if they succeed puts the last of `arrays` in `slots`, despite Ctrl-C.

    Else the variables that the kernels wrote in place would be a step ahead of these.
    """
    status, values = arrays[0][: INT64.itemsize].view(INT64), arrays[-len(slots) :]
    status[0] = -1
    try:
        if not (failed := drive()):
            replace_all(slots, values)
    except BaseException:
        if status[0] == 0:
            replace_all(slots, values)
        raise
    return failed


def _failure(kernel: Kernel, arena: Array, sizes: Mapping[str, int]) -> GraphError:
    status = arena[: scalar_calls.status_words(kernel.failures) * INT64.itemsize].view(INT64)
    if isinstance((node := kernel.failures[status[0] - 1]).op, ops.UserOp):
        return scalar_calls.error_of(node, status[1 + len(kernel.failures) :])
    return error_at(node, int(status[status[0]]), sizes)
