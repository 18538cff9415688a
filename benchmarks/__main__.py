"""The benchmarks' command line: it picks what to run, and prints the report."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from importlib import metadata
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from benchmarks.contenders import BACKEND_VARIABLE, LIBRARIES, OURS, TUNE_VARIABLE, cores
from benchmarks.crowding import crowding, start_up
from benchmarks.exported import exports
from benchmarks.first_result import first_results
from benchmarks.first_step import FIRST_STEPS, first_step
from benchmarks.machine import Limits, measure_limits, processor
from benchmarks.markdown import Section
from benchmarks.memory import memory, server
from benchmarks.repeats import repeats
from benchmarks.scaling import scaling
from benchmarks.scratch import scratch
from benchmarks.throughput import throughput
from benchmarks.torch_compile import NAMES as TORCH_MODELS
from benchmarks.torch_compile import torch_compile
from benchmarks.tuning import tuning
from benchmarks.worker import Worker
from benchmarks.workload import Workload, all_workloads

WORKLOADS = all_workloads()
STARTS = {f"start-{name}": w for name, w in WORKLOADS.items() if w.file}
EXPORTS = {f"export-{name}": WORKLOADS[name] for name in ("resnet50", "mobilenetv2", "magika")}
OTHERS = "first-step", "memory", "server", "scratch", "scaling", "crowding", "tuning"
NAMES = [*WORKLOADS, *STARTS, *EXPORTS, *TORCH_MODELS, *OTHERS]

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    # Its usual cache would hand back kernels for wider vectors, which then give wrong results.
    "TORCHINDUCTOR_CACHE_DIR": str(platformdirs.user_cache_path("graphcore-bench") / "avx2"),
}
ALWAYS_WIDEST = "onnxruntime", "llama.cpp", "numpy"
"""Peers that are not held to AVX2 by those switches. Name one if it is built for AVX2."""


def main(
    workloads: Annotated[
        str, typer.Option(help=f"Names or patterns, with commas between: {', '.join(NAMES)}.")
    ] = "*",
    contenders: Annotated[
        str, typer.Option(help=f"The same, from {', '.join(LIBRARIES)}. {OURS} always runs.")
    ] = "*",
    rounds: Annotated[int, typer.Option(min=1, help="Report no figure from under 5.")] = 5,
    seconds: Annotated[float, typer.Option(min=0, help="A contender's turn in a round.")] = 0.3,
    backend: Annotated[str, typer.Option(help="graphcore's backend.")] = "numba",
    tune: Annotated[bool, typer.Option(help="Compile with `tune=True`.")] = False,
    avx2: Annotated[
        bool, typer.Option(help="Hold all to AVX2, less peers that cannot be and are not named.")
    ] = False,
    chart: Annotated[Path | None, typer.Option(help="Also draw the ratios in this file.")] = None,
) -> None:
    """Time graphcore against its peers, and print a report in Markdown. Run nothing else meanwhile.

    Exits with 1 if graphcore fails or a result differs. A peer that cannot run is only reported.
    """
    chosen = matching(workloads, NAMES)
    entrants = matching(f"{OURS},{contenders}", list(LIBRARIES))
    os.environ[BACKEND_VARIABLE] = backend
    if avx2:
        os.environ.update(AVX2)
        left_out = set(ALWAYS_WIDEST).difference(contenders.split(","))
        entrants = [name for name in entrants if name not in left_out]
    if tune:
        os.environ[TUNE_VARIABLE] = "1"

    def sections() -> Iterator[Section]:
        with Worker() as worker:
            limits = worker.run(measure_limits)
        yield _machine(limits, entrants, backend)
        if steady := [WORKLOADS[name] for name in chosen if name in WORKLOADS]:
            yield throughput(announced(steady), entrants, limits, rounds, seconds, chart=chart)
        if started := [STARTS[name] for name in chosen if name in STARTS]:
            yield first_results(announced(started), rounds)
        if exported := [EXPORTS[name] for name in chosen if name in EXPORTS]:
            yield exports(announced(exported), rounds)
        if models := [name for name in chosen if name in TORCH_MODELS]:
            yield torch_compile(models, rounds, seconds)
        if "first-step" in chosen:
            yield from (first_step(name, entrants, rounds) for name in FIRST_STEPS)
        if "memory" in chosen:
            yield memory(entrants)
        if "server" in chosen:
            yield server()
        if "scratch" in chosen:
            yield scratch()
        if "scaling" in chosen:
            yield scaling()
            yield repeats()
        if "crowding" in chosen:
            yield crowding(rounds, seconds)
            yield start_up(rounds)
        if "tuning" in chosen:
            yield tuning(rounds, seconds)

    faulty = False
    for section in sections():
        typer.echo(section, nl=False)
        faulty |= section.faulty
    raise typer.Exit(int(faulty))


def matching(patterns: str, names: Sequence[str]) -> list[str]:
    found: set[str] = set()
    for pattern in patterns.split(","):
        matches = {name for name in names if fnmatchcase(name, pattern.strip())}
        if not matches:
            raise typer.BadParameter(f"{pattern!r} matches none of {', '.join(names)}")
        found |= matches
    return [name for name in names if name in found]


def announced(workloads: Sequence[Workload]) -> Iterator[Workload]:
    # A line each, since an animated bar would need a thread that runs during the timing.
    for number, workload in enumerate(workloads, 1):
        typer.echo(f"[{number}/{len(workloads)}] {workload.name}", err=True)
        yield workload


def _machine(limits: Limits, entrants: Sequence[str], backend: str) -> Section:
    libraries = dict.fromkeys(["numba", *(LIBRARIES[name] for name in entrants if name != OURS)])
    versions = ", ".join(f"{library} {version(library)}" for library in libraries)
    rates = f"{limits.flops / 1e9:.0f} GFLOP/s", f"{limits.bandwidth / 1e9:.0f} GB/s"
    return Section(
        "Machine",
        f"graphcore's `{backend}` backend, with {versions}.",
        ["processor", "cores", "peak float32 rate", "reads from memory"],
        [[processor(), str(cores()), *rates]],
    )


def version(library: str) -> str:
    try:
        return metadata.version({"llama_cpp": "llama-cpp-python"}.get(library, library))
    except metadata.PackageNotFoundError:
        return "(not installed)"


if __name__ == "__main__":
    typer.run(main)
