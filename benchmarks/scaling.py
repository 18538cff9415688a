"""How the time and memory to build, differentiate and compile grow with the size of a graph."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contenders import compile_ours
from benchmarks.markdown import Section, duration
from benchmarks.memory import peak_bytes
from benchmarks.worker import Worker, WorkerError

SIZES = (5_000, 50_000)

GRADIENT_TOLERANCE = 1e-2
"""The gradient is a product of thousands of float32 factors, each of them rounded."""


class Link(NamedTuple):
    """A piece that is repeated to make a deep graph. Its slope is near 1, so the gradient lives."""

    ops: int
    value: Callable[[Any], Any]
    """Works on tensors and on arrays alike."""
    slope: Callable[[Any], Any]


LINKS = {
    "chain": Link(3, lambda x: abs(x * 0.9999 - 0.3), lambda x: 0.9999 * np.sign(x * 0.9999 - 0.3)),
    "diamonds": Link(4, lambda x: x * 0.9999 + abs(x) * 1e-4, lambda x: 0.9999 + 1e-4 * np.sign(x)),
}


class Cost(NamedTuple):
    seconds: list[float]
    """To build, to differentiate, and to compile and call once."""
    kernels: int
    peak_bytes: int


def scaling(sizes: Sequence[int] = SIZES) -> Section:
    section = Section(
        "Deep graphs",
        "One run each, in a new process with an empty cache. A graph's size counts its ops before "
        "`grad`. Compiling includes the first call. Time and memory are counted from after a tiny "
        "program has compiled, so that start-up does not flatter the growth.",
        ["graph", "size", "build", "grad", "compile", "total", "memory", "kernels", "growth"],
    )
    for name in LINKS:
        smaller = None
        for size in sizes:
            try:
                with (
                    tempfile.TemporaryDirectory() as cache,
                    Worker(GRAPHCORE_CACHE_DIR=cache) as worker,
                ):
                    cost = worker.run(measure, name, size)
            except WorkerError as error:
                section.notes.append(f"**{name} failed at {size:,} ops**: {error}")
                section.faulty = True
                break
            times = map(duration, [*cost.seconds, sum(cost.seconds)])
            memory = f"{cost.peak_bytes / 1e6:.0f} MB"
            growth = _growth(smaller, cost) if smaller else ""
            section.rows.append([name, f"{size:,}", *times, memory, str(cost.kernels), growth])
            smaller = cost
    return section


def _growth(small: Cost, large: Cost) -> str:
    memory = f", {large.peak_bytes / small.peak_bytes:.1f}x memory" if small.peak_bytes else ""
    return f"{sum(large.seconds) / sum(small.seconds):.1f}x time{memory}"


def measure(name: str, size: int) -> Cost:
    import graphcore as gx

    link = LINKS[name]
    data = np.random.default_rng(0).standard_normal(64, np.float32)
    g = gx.Graph()
    x = y = g.input("x", data.shape)
    compile_ours(g, -x)(data)
    baseline = peak_bytes()

    clock = [time.perf_counter()]
    for _ in range(size // link.ops):
        y = link.value(y)
    clock.append(time.perf_counter())
    gradient = gx.grad(y.sum(), x)[x]
    clock.append(time.perf_counter())
    program = compile_ours(g, (y, gradient))
    found_value, found_slope = program(data)
    clock.append(time.perf_counter())
    peak = peak_bytes() - baseline

    value, slope = data, np.ones(data.shape)
    for _ in range(size // link.ops):
        value, slope = link.value(value), slope * link.slope(value)
    if not np.array_equal(found_value, value):
        raise ValueError("the value is not NumPy's")
    if not np.allclose(found_slope, slope, GRADIENT_TOLERANCE, 0):
        raise ValueError("the gradient is not the product of the slopes")
    return Cost([end - start for start, end in pairwise(clock)], len(program.kernels), peak)
