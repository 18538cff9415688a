"""What the checks of random graphs need to know of the cuda backend."""

import contextlib
from functools import partial

from graphcore.backends.cuda import layout
from graphcore.backends.cuda.codegen import attention, generator, matmul, rows, scans, sorts
from graphcore.compilers.kernels import ir, partials, scatters
from tests.cuda import architectures, harness
from tests.fuzz import checks, hits

SMALL_BLOCKS = {
    generator: {"MAX_BLOCKS": 2},
    layout: {"GPU": layout.GPU._replace(longest_fused_row=4)},
    matmul: {"PROCESSORS": 1},
    attention: {"MIN_PARTS": 2},
    rows: {"MAX_WORKSPACE_BYTES": 1, "ELEMENTS_PER_MEMBER": 3},
    scans: {"MIN_ROUNDS": 1, "MIN_PARTS": 2},
    sorts: {"MAX_WORKSPACE_BYTES": 1 << 12, "RUN": 4},
    partials: checks.SMALL_BLOCKS[partials],
    scatters: checks.SMALL_BLOCKS[scatters],
}

CPU_GROUPS = "Nest", "Attention", "Matmul", "Dots", "Variants", "Winograd", "tuned"
CPU_HITS = (
    *("a user's op", "sort by insertion", "sort by radix"),
    *("hoisted", "channels last", "matrix packed beforehand"),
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
        return {hit for hit in shared if hit[1] not in CPU_HITS} | {("kernels", "sort")}

    def hits(self, program, calls):
        generated = program._executable.generated
        found = hits.of_module(program.module, calls)
        found |= hits.matching("updates", hits.UPDATES, generated.schedule)
        for kernel in generated.schedule.kernels:
            found |= hits.matching("kernels", hits.KERNELS, kernel)
            found |= {("kernels", "sort") for each in kernel.body if isinstance(each, ir.Sort)}
        for sizes in calls:
            steps = layout.Layout(generated, sizes).steps
            found |= {("launches", step.function) for step in steps}
        return found

    def ways(self, program):
        return {"cuda": program, "cuda in reverse": partial(_in_reverse, program)}

    def repeats(self, program):
        """Floats that are added atomically are added in any order."""
        atomic = any("atomic_add(" in kernel.code for kernel in program.kernels)
        return {} if atomic else {"cuda twice": program}


def _in_reverse(program, feeds):
    with harness.thread_order(reverse=True):
        return program(feeds)
