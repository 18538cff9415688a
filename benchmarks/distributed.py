"""Times gpt-train on single-thread ranks, beside PyTorch's DistributedDataParallel on gloo.

`python -m benchmarks.distributed` starts one job on this machine, in which the contenders take
turns. All train on the same whole batch from the same weights, and their losses are compared.
"""

from __future__ import annotations

import importlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks import training
from benchmarks.machine import processor
from benchmarks.markdown import Section, duration, spread
from benchmarks.workload import Call, Data
from benchmarks.workloads import gpt

WORKLOAD = gpt.WORKLOADS[0]
OURS, OURS_ALONE = "graphcore", "graphcore, one rank"
DDP, TORCH_ALONE = "PyTorch DDP", "PyTorch, one rank"

MIN_SPEED_UP = 1.7
"""The target for two ranks."""

LOSS_TOLERANCE = 1e-4

NAP_SECONDS = 1e-3
"""A rank with nothing to do sleeps, where MPI's barrier would spin beside the one being timed."""


def shard_of(data: Data, rank: int, size: int) -> Data:
    rows = np.array_split(np.arange(len(data["x"])), size)[rank]
    labels = data["labels"].reshape(training.LABELLINGS, len(data["x"]), -1)[:, rows]
    return data | {"x": data["x"][rows], "labels": labels.reshape(training.LABELLINGS, -1)}


def graphcore(data: Data, sharded: bool) -> tuple[Call, Any]:
    """Alone, the batch's size is baked in, as it is in `make bench`. Also gives the program."""
    import graphcore as gx
    from graphcore import nn, optim

    g, x, labels = gx.Graph(), data["x"], cycle(data["labels"])
    parameters = {name: g.parameter(name, a) for name, a in training.parameters_in(data).items()}
    shape = ("batch", *x.shape[1:]) if sharded else x.shape
    logits = gpt.graphcore_logits(gx, parameters, g.input("x", shape, x.dtype))
    loss = nn.cross_entropy(logits, g.input("y", logits.shape[:1], "int64"))
    settings = training.LR, training.ALPHA, training.EPS
    rmsprop = optim.RMSprop(parameters.values(), *settings, initial_square_avg=0, eps_in_sqrt=False)
    updates = rmsprop.step(gx.grad(loss, parameters.values()))
    train = g.compile(loss, updates=updates, threads=1, shard="batch" if sharded else None)
    return lambda: train(x=x, y=next(labels)), train


def pytorch(torch: Any, data: Data, sharded: bool) -> Call:
    """It returns this rank's own loss, since DDP combines only the gradients."""
    arrays = training.parameters_in(data)
    model = torch.nn.ParameterList([torch.tensor(array) for array in arrays.values()])
    parameters = dict(zip(arrays, model, strict=True))
    module = torch.nn.Module()
    module.weights, module.forward = model, lambda x: gpt.torch_logits(torch, parameters, x)
    if sharded:
        module = torch.nn.parallel.DistributedDataParallel(
            module, gradient_as_bucket_view=True, static_graph=True
        )
    optimizer = torch.optim.RMSprop(model, training.LR, training.ALPHA, training.EPS)
    x, labels = torch.tensor(data["x"]), cycle(torch.tensor(data["labels"]))

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x), next(labels))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def median_seconds(call: Callable[[], Any], steps: int) -> float:
    times = []
    for _ in range(steps + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def race(folder: Path, rounds: int, steps: int) -> None:
    """What each rank runs. Rank 0 prints the report."""
    import torch

    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    rank, size = world.Get_rank(), world.Get_size()

    def wait_for_all() -> None:
        request = world.Ibarrier()
        while not request.Test():
            time.sleep(NAP_SECONDS)

    torch.set_num_threads(1)
    store = (folder / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=size)
    data = WORKLOAD.data()
    own = shard_of(data, rank, size)
    ours, program = graphcore(own, sharded=True)
    calls = {OURS: ours, DDP: pytorch(torch, own, sharded=True)}
    if rank == 0:
        calls[OURS_ALONE] = graphcore(data, sharded=False)[0]
        calls[TORCH_ALONE] = pytorch(torch, data, sharded=False)
    losses = {
        name: [float(call()) for _ in range(WORKLOAD.checked_calls)] for name, call in calls.items()
    }
    losses[DDP] = np.mean(world.allgather(losses[DDP]), 0).tolist()

    times: dict[str, list[float]] = {name: [] for name in (OURS, OURS_ALONE, DDP, TORCH_ALONE)}
    for _ in range(rounds):
        for name, taken in times.items():
            wait_for_all()
            if name in calls:
                taken.append(median_seconds(calls[name], steps))
    wait_for_all()
    torch.distributed.destroy_process_group()
    if rank == 0:
        buckets = [int(node.spec.nbytes) for node in program.module.effects]
        print(section := report(size, times, losses, buckets), end="")
        sys.exit(section.faulty)


def bytes_sent(reduced: int, size: int) -> float:
    """By each rank, in the best all-reduce: the others' parts out, then its own part to each."""
    return 2 * reduced * (size - 1) / size


def report(
    size: int, times: dict[str, list[float]], losses: dict[str, list[float]], buckets: list[int]
) -> Section:
    ratios = {name: np.divide(each, times[OURS]).tolist() for name, each in times.items()}
    section = Section(
        f"{WORKLOAD.name} on {size} ranks",
        f"{WORKLOAD.what}. One thread a rank, on {processor()}. The contenders take turns for "
        f"{len(times[OURS])} rounds. A ratio is a contender's time over graphcore's in the same "
        "round: the median, and the range.",
        ["contender", "step", "ratio"],
        [[name, duration(statistics.median(t)), spread(ratios[name])] for name, t in times.items()],
    )
    section.notes.append(f"A step all-reduces {' and '.join(f'{n:,}' for n in buckets)} bytes.")
    if size > 1:
        link = 8 * bytes_sent(sum(buckets), size) / statistics.median(times[OURS])
        section.notes.append(
            f"Calculated: sending them takes as long as this step at {link / 1e9:.2f} Gbit/s."
        )
    targets = {DDP: 1.0} | ({OURS_ALONE: MIN_SPEED_UP} if size == 2 else {})
    for name, least in targets.items():
        verdict = "met" if statistics.median(ratios[name]) >= least else "**missed**"
        section.notes.append(f"Target, {least:g} times the speed of {name}: {verdict}.")
    for name, found in losses.items():
        if not np.allclose(found, losses[OURS], LOSS_TOLERANCE, 0):
            section.notes.append(f"**{name} has the losses {found}, not {losses[OURS]}**")
            section.faulty = True
    return section


def main(
    ranks: Annotated[int, typer.Option(min=1)] = 2,
    rounds: Annotated[int, typer.Option(min=1)] = 9,
    steps: Annotated[int, typer.Option(min=1, help="In a round.")] = 15,
    folder: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Time gpt-train on MPI ranks of this machine, beside DistributedDataParallel."""
    if folder:
        race(folder, rounds, steps)
        return
    if (rows := len(WORKLOAD.data()["x"])) % ranks:
        message = f"DDP weighs shards alike, so the ranks have to divide the {rows} rows"
        raise typer.BadParameter(message, param_hint="--ranks")
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit("error: there is no mpiexec; pip install '.[mpi]'")
    with tempfile.TemporaryDirectory() as shared:
        options = [f"--rounds={rounds}", f"--steps={steps}", f"--folder={shared}"]
        job = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.distributed", *options]
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
        sys.exit(subprocess.run(job, cwd=Path(__file__).parents[1], env=environment).returncode)


if __name__ == "__main__":
    typer.run(main)
