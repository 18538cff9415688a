"""What a contender's own process does with a workload: set it up, give its results, and time it."""

from __future__ import annotations

import gc
import importlib
import statistics
import time
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import LIBRARIES
from benchmarks.workload import Array, Call, all_workloads, large_workloads

WARM_UP_SHARE = 0.2
"""The part of a round that goes untimed, while threads wake and caches fill."""

BATCH_SECONDS = 1e-3
"""Calls are timed in batches at least this long, so that reading the clock adds nothing."""

ready: dict[str, Call] = {}


class FirstCall(NamedTuple):
    result: Array
    seconds: float
    """From the contender's import to the end of its first call."""
    import_seconds: float


def set_up(name: str, contender: str) -> list[Array]:
    """Readies a workload in place of the last one, and returns the results of its first calls."""
    ready.clear()
    gc.collect()
    workload = (all_workloads() | large_workloads())[name]
    call = ready[name] = workload.contenders[contender](workload.data())
    return [np.asarray(call()).copy() for _ in range(workload.checked_calls)]


def time_round(name: str, seconds: float) -> float:
    """The median time of a call, over about `seconds` of calling."""
    call = ready[name]
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < seconds * WARM_UP_SHARE:
        call()
        calls += 1
    batch = int(BATCH_SECONDS * calls / (time.perf_counter() - start)) + 1

    times: list[float] = []
    while not times or time.perf_counter() - start < seconds:
        before = time.perf_counter()
        for _ in range(batch):
            call()
        times.append((time.perf_counter() - before) / batch)
    return statistics.median(times)


def first_call(name: str, contender: str) -> FirstCall:
    """Builds, compiles and calls a workload, in a process that has done nothing else."""
    workload = all_workloads()[name]
    data = workload.data()
    start = time.perf_counter()
    importlib.import_module(LIBRARIES[contender])
    imported = time.perf_counter()
    result = np.asarray(workload.contenders[contender](data)())
    return FirstCall(result, time.perf_counter() - imported, imported - start)
