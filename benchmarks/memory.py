"""The resident memory of a training process beside PyTorch's, and that of a long-lived server."""

from __future__ import annotations

import gc
import resource
import sys
import tempfile
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import graphcore as gx
from benchmarks.contenders import OURS
from benchmarks.markdown import Section
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import all_workloads

RUNS = (
    ("mlp-small", OURS, (1_000, 10_000, 100_000)),
    ("gpt-train", OURS, (20,)),
    ("gpt-train", "torch", (20,)),
    ("minilm-8x128", OURS, (5,)),
    ("minilm-8x128", "torch", (5,)),
)
"""A workload, who runs it, and the steps after which memory is read."""

CALLERS, LARGE, SMALL_CALLS, IDLE_SECONDS = 8, 30_000_000, 5_000, 3
"""A burst has so many calls at once, each with scratch memory for `LARGE` int64s."""

DROPPED = 100, 1_000, 5_000, 10_000
"""The numbers of programs after which memory is read."""


def memory(contenders: Collection[str]) -> Section:
    section = Section(
        "Resident memory",
        "That of a new process on Linux, with its imports and its compiling.",
        ["workload", "contender", "steps", "resident", "peak"],
    )
    for name, contender, marks in RUNS:
        if contender in contenders:
            try:
                with Worker() as worker:
                    readings = worker.run(readings_after, name, contender, marks)
            except WorkerError as error:
                section.notes.append(f"{contender} failed at {name}: {error}")
                section.faulty |= contender == OURS
                continue
            for steps, sizes in zip(marks, readings, strict=True):
                section.rows.append(
                    [name, contender, f"{steps:,}", *(f"{n / 1e6:.1f} MB" for n in sizes)]
                )
    return section


def readings_after(name: str, contender: str, marks: Collection[int]) -> list[tuple[int, int]]:
    workload = all_workloads()[name]
    call, readings = workload.contenders[contender](workload.data()), []
    for step in range(1, max(marks) + 1):
        call()
        if step in marks:
            readings.append((_status("VmRSS"), peak_bytes()))
    return readings


def server() -> Section:
    section = Section(
        "A long-lived server",
        "Each program that is dropped has a kernel of its own.",
        ["after", "resident", "mappings"],
    )
    with tempfile.TemporaryDirectory() as cache:
        for scenario, arguments in (bursts, ()), (churn, ("compiled",)), (churn, ("loaded",)):
            with Worker(GRAPHCORE_CACHE_DIR=cache) as worker:
                section.rows += worker.run(scenario, *arguments)
    return section


def bursts() -> list[list[str]]:
    g = gx.Graph()
    last_sum = g.compile(gx.cumsum(g.arange(g.dim("n")), 0)[-1], threads=1)

    def burst() -> None:
        with ThreadPoolExecutor(CALLERS) as callers:
            list(callers.map(lambda n: last_sum(n=n), [LARGE] * CALLERS))

    last_sum(n=1)
    rows = [_reading("a small call")]
    burst()
    rows.append(_reading(f"{CALLERS} large calls at once"))
    for _ in range(SMALL_CALLS):
        last_sum(n=1)
    rows.append(_reading(f"{SMALL_CALLS:,} small calls more"))
    burst()
    time.sleep(IDLE_SECONDS)
    return [*rows, _reading(f"another burst, and {IDLE_SECONDS} s with no call")]


def churn(how: str) -> list[list[str]]:
    """`how` says whether the kernels are new, or in the cache."""
    rows = []
    for count in range(1, max(DROPPED) + 1):
        g = gx.Graph()
        # A divisor is part of the code, where a term would be a parameter.
        g.compile(g.input("x", (), "int32") // (count + 1))(np.int32(0))
        if count in DROPPED:
            gc.collect()
            rows.append(_reading(f"{count:,} programs {how} and dropped"))
    return rows


def _reading(label: str) -> list[str]:
    mappings = Path("/proc/self/maps").read_text().count("\n")
    return [label, f"{_status('VmRSS') / 1e6:,.1f} MB", f"{mappings:,}"]


def peak_bytes() -> int:
    # On Linux, `ru_maxrss` starts from the peak of the process that started this one.
    linux = sys.platform == "linux"
    return _status("VmHWM") if linux else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _status(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024
