"""The resident memory of a training process: its peak beside PyTorch's, and over a long run."""

from __future__ import annotations

import resource
import sys
from collections.abc import Collection
from pathlib import Path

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


def peak_bytes() -> int:
    # On Linux, `ru_maxrss` starts from the peak of the process that started this one.
    linux = sys.platform == "linux"
    return _status("VmHWM") if linux else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _status(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024
