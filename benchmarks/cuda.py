"""`make bench-cuda`: the steady state on a GPU, beside PyTorch and against the targets."""

from __future__ import annotations

import os
import statistics
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, NamedTuple

import typer

from benchmarks import gpu
from benchmarks.__main__ import announced, matching, version
from benchmarks.contenders import BACKEND_VARIABLE, DEVICE_VARIABLE, OURS
from benchmarks.machine import Limits
from benchmarks.markdown import Section
from benchmarks.race import Race
from benchmarks.throughput import throughput
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Workload, all_workloads, large_workloads

EAGER = "torch"
CONTENDERS = [OURS, EAGER, "torch.compile"]
WORKLOADS = {
    name: workload
    for name, workload in sorted((all_workloads() | large_workloads()).items())
    if EAGER in workload.contenders
}


class Target(NamedTuple):
    least: float
    peer: str | None = None
    """Whose time over ours has to reach `least`. With none, it is our share of the bandwidth."""


TARGETS = {
    "chain-large*": Target(0.8),
    "layernorm-large*": Target(0.8),
    "softmax-large*": Target(0.8),
    "matmul-1024*": Target(0.7, EAGER),
    "matmul-4096*": Target(0.7, EAGER),
    "mlp-*": Target(1, EAGER),
}
"""Smaller elementwise work stays in the GPU's cache, and its time is that of the launch."""


def main(
    workloads: Annotated[
        str, typer.Option(help=f"Names or patterns, with commas between: {', '.join(WORKLOADS)}.")
    ] = "*",
    contenders: Annotated[
        str, typer.Option(help=f"The same, from {', '.join(CONTENDERS)}. {OURS} always runs.")
    ] = "*",
    rounds: Annotated[int, typer.Option(min=1, help="Report no figure from under 5.")] = 5,
    seconds: Annotated[float, typer.Option(min=0, help="A contender's turn in a round.")] = 0.3,
    backend: Annotated[str, typer.Option(help="graphcore's backend.")] = "cuda",
    device: Annotated[str, typer.Option(help="PyTorch's device; `cpu` is a dry run.")] = "cuda",
) -> None:
    """Time graphcore against PyTorch on a GPU, and print a report in Markdown.

    Exits with 1 if there is no GPU, if graphcore fails, or if a result differs.
    """
    chosen = [WORKLOADS[name] for name in matching(workloads, list(WORKLOADS))]
    entrants = matching(f"{OURS},{contenders}", CONTENDERS)
    if device not in ("cuda", "cpu"):
        raise typer.BadParameter(f"the device is cuda or cpu, not {device!r}")
    os.environ |= {BACKEND_VARIABLE: backend, DEVICE_VARIABLE: device}
    try:
        with Worker() as worker:
            name, limits = worker.run(gpu.measure, device)
    except WorkerError as error:
        typer.echo(f"The GPU cannot be measured. {error}", err=True)
        raise typer.Exit(1) from None
    typer.echo(_machine(name, limits, backend), nl=False)
    judge = partial(verdict, limits)
    section = throughput(announced(chosen), entrants, limits, rounds, seconds, judge)
    typer.echo(section, nl=False)
    raise typer.Exit(int(section.faulty))


def verdict(limits: Limits, workload: Workload, race: Race) -> str:
    """How the workload stands against its target, if it has one."""
    target = next((t for name, t in TARGETS.items() if fnmatchcase(workload.name, name)), None)
    if target is None:
        return ""
    if race.faulty or not {OURS, target.peer or OURS} <= race.times.keys():
        return "not measured"
    if target.peer:
        found = statistics.median(race.ratios(target.peer))
        text = f"{found:.2f} of {target.peer}'s speed, for {target.least:g}"
    else:
        found = workload.traffic / statistics.median(race.times[OURS]) / limits.bandwidth
        text = f"{found:.0%} of bandwidth, for {target.least:.0%}"
    return f"{'met' if found >= target.least else '**missed**'}: {text}"


def _machine(name: str, limits: Limits, backend: str) -> Section:
    return Section(
        "Machine",
        f"graphcore's `{backend}` backend, with torch {version('torch')} and no TF32. Operands "
        "and results stay on the device, and each call waits for it. In a training step, "
        "graphcore alone also copies its batch in and its loss out.",
        ["device", "peak float32 rate, by PyTorch's matmul", "bandwidth, by its copy"],
        [[name, f"{limits.flops / 1e9:.0f} GFLOP/s", f"{limits.bandwidth / 1e9:.0f} GB/s"]],
    )


if __name__ == "__main__":
    typer.run(main)
