"""Measures what the machine can do at best, with loops that owe nothing to any contender."""

from __future__ import annotations

import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contenders import cores

ACCUMULATORS = 12
"""Independent sums: enough to hide a multiply-add's latency, and few enough for 16 registers."""
ITERATIONS = 10_000_000
"""Tens of milliseconds of work, beside which starting the threads is nothing."""
BYTES_READ = 1 << 30
"""Far more than any cache holds."""
TRIES = 10


class Limits(NamedTuple):
    flops: float
    """float32 operations a second, on all cores."""
    bandwidth: float
    """Bytes read from memory a second, on all cores."""


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def measure_limits() -> Limits:
    import numba

    from graphcore.backends.numba.llvm.target import host

    # Numba's features, not the host's, so that `--avx2` counts.
    features = host().options.features.split(",")
    lanes = 16 if "+avx512f" in features else 8 if {"+avx", "+avx2"} & {*features} else 4
    multiply_adds = _multiply_adds(lanes)
    spin = numba.njit(nogil=True)(lambda factor: multiply_adds(factor))
    flops = 2 * lanes * ACCUMULATORS * ITERATIONS * cores()

    parts = np.array_split(np.ones(BYTES_READ // 8, np.uint64), cores())
    total = numba.njit(nogil=True)(_total)
    return Limits(
        flops / _best_seconds(spin, [np.float32(0.5)] * cores()),
        BYTES_READ / _best_seconds(total, parts),
    )


def _total(words: Any) -> Any:
    total = np.uint64(0)
    for at in range(len(words)):
        total += words[at]
    return total


def _best_seconds(function: Callable[[Any], Any], arguments: list[Any]) -> float:
    """The least time in which a thread for each argument gets through `function`."""
    times = []
    with ThreadPoolExecutor(len(arguments)) as pool:
        for _ in range(TRIES):
            start = time.perf_counter()
            list(pool.map(function, arguments))
            times.append(time.perf_counter() - start)
    return min(times)


def _multiply_adds(lanes: int) -> Any:
    """A Numba intrinsic that loops over vector multiply-adds, all in registers."""
    from llvmlite import ir
    from numba.core import cgutils
    from numba.extending import intrinsic

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), lanes)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
        )
        # Each sum starts from its own values and depends on the argument, so none can be folded.
        factor = builder.insert_element(vector([0.25] * lanes), arguments[0], cgutils.int32_t(0))
        sums = [
            cgutils.alloca_once_value(builder, vector([float(at + 2)] * lanes))
            for at in range(ACCUMULATORS)
        ]
        with cgutils.for_range(builder, cgutils.intp_t(ITERATIONS)):
            for each in sums:
                builder.store(
                    builder.call(multiply_add, [builder.load(each), factor, factor]), each
                )
        total = ir.FloatType()(0)
        for each in sums:
            for lane in range(lanes):
                element = builder.extract_element(builder.load(each), cgutils.int32_t(lane))
                total = builder.fadd(total, element)
        return total

    return intrinsic(lambda context, factor: (factor(factor), generate))
