"""What the checks of random graphs need to know of the cuda backend."""

import contextlib
import re
from functools import partial

from graphcore.backends.cuda import call_plan
from graphcore.backends.cuda.codegen import (
    attention,
    generator,
    matmul,
    rows,
    sorts,
    splits,
    teams,
    tiling,
)
from graphcore.compilers import row_updates
from graphcore.compilers.kernels import kir, scatters
from graphcore.compilers.schedule import hoisting
from tests.cuda import architectures, harness
from tests.fuzz import checks, hits


def _with_the_largest_tile(shapes, *sizes):
    return tiling.fastest(shapes[:1], *sizes)


SMALL_BLOCKS = {
    generator: {"MAX_BLOCKS": 2},
    call_plan: {"GPU": call_plan.GPU._replace(longest_fused_row=4)},
    tiling: {"MIN_PART": 4, "LAUNCH_CYCLES": 0, "MIN_STEP_CYCLES": 0, "TILE_STEPS": 0},
    matmul: {"MIN_PART": 4, "fastest": _with_the_largest_tile},
    attention: {"MIN_PARTS": 2},
    teams: {"ELEMENTS_PER_MEMBER": 3},
    splits: {"MIN_ELEMENTS": 1, "MIN_PARTS": 2},
    rows: {"MAX_WORKSPACE_BYTES": 1},
    sorts: {"MAX_WORKSPACE_BYTES": 1 << 12, "MAX_SHORT": 4, "RUN": 4},
    hoisting: checks.SMALL_BLOCKS[hoisting],
    row_updates: checks.SMALL_BLOCKS[row_updates],
    scatters: checks.SMALL_BLOCKS[scatters],
}

LAUNCHES = (
    *("pointwise", "rows", "rows in stages", "matmul_2x2", "matmul_4x4", "merge", "attend"),
    *("query_gradient", "key_gradients", "sort_runs", "merge_runs"),
)

CPU_GROUPS = (
    "Nest",
    "Attention",
    "Matmul",
    "Gemv",
    "Depthwise",
    "dots",
    "Variants",
    "Winograd",
    "masked filters",
    "tuned",
)
CPU_HITS = (
    *("a user's op", "sort by insertion", "sort by radix"),
    *("reduction in parts", "channels last", "matrix packed beforehand"),
    *("columns in parts", "a kernel for each sweep", "scatter in parts"),
    *("written into its pad", "written into its whole"),
)


class Cuda:
    small_blocks = SMALL_BLOCKS
    parallel_scans = True

    @contextlib.contextmanager
    def session(self):
        harness.start()
        try:
            yield
        finally:
            harness.refresh()
        architectures.check_new_kernels()

    def required(self):
        shared = {hit for hit in hits.required() if hit[0] not in CPU_GROUPS}
        own = {("kernels", "sort"), *(("launches", name) for name in LAUNCHES)}
        return {hit for hit in shared if hit[1] not in CPU_HITS} | own

    def hits(self, program, calls):
        generated = program._executable.generated
        found = hits.of_module(program.module, calls)
        found |= hits.matching("updates", hits.UPDATES, generated.schedule)
        found |= {("kernels", "hoisted")} if program._executable.prologue else set()
        for kernel in generated.schedule.kernels:
            found |= hits.matching("kernels", hits.KERNELS, kernel)
            found |= {("kernels", "sort") for each in kernel.body if isinstance(each, kir.Sort)}
        for sizes in calls:
            found |= {("launches", name) for name in harness.launches(program, **sizes)}
        return found

    def ways(self, program):
        return {"cuda": program, "cuda in reverse": partial(_in_reverse, program)}

    def repeats(self, program):
        """Floats that are added or multiplied atomically meet in any order."""
        atomic = any(re.search(r"atomic_(add|mul)\(", kernel.code) for kernel in program.kernels)
        return {} if atomic else {"cuda twice": program}


def _in_reverse(program, feeds):
    with harness.thread_order(reverse=True):
        return program(feeds)
