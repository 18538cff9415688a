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
)
"""A workload, who runs it, and the steps after which memory is read."""


def memory(contenders: Collection[str]) -> Section:
    section = Section(
        "Resident memory",
        "The peak of a new process so far, with its imports and its compiling.",
        ["workload", "contender", "steps", "peak"],
    )
    for name, contender, marks in RUNS:
        if contender in contenders:
            try:
                with Worker() as worker:
                    peaks = worker.run(peaks_after, name, contender, marks)
            except WorkerError as error:
                section.notes.append(f"{contender} failed at {name}: {error}")
                section.faulty |= contender == OURS
                continue
            for steps, peak in zip(marks, peaks, strict=True):
                section.rows.append([name, contender, f"{steps:,}", f"{peak / 1e6:.1f} MB"])
    return section


def peaks_after(name: str, contender: str, marks: Collection[int]) -> list[int]:
    workload = all_workloads()[name]
    call, peaks = workload.contenders[contender](workload.data()), []
    for step in range(1, max(marks) + 1):
        call()
        if step in marks:
            peaks.append(peak_bytes())
    return peaks


def peak_bytes() -> int:
    if sys.platform == "linux":
        # There, `ru_maxrss` starts from the peak of the process that started this one.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
