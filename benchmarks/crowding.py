"""graphcore as a guest: with too many threads, beside busy neighbours, idle, and starting up."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import cores
from benchmarks.markdown import Section, duration, spread
from benchmarks.worker import Worker
from benchmarks.workload import Call

IDLE_SECONDS = 1.0

NEIGHBOUR = (
    "import os; parent = os.getppid(); print(flush=True)\nwhile os.getppid() == parent: pass"
)
"""It keeps a core busy, and ends with the benchmark even if that is killed."""

STARTS = {
    "python": ["-c", "pass"],
    "import numpy": ["-c", "import numpy"],
    "import graphcore": ["-c", "import graphcore"],
    "graphc --help": ["-m", "graphcore.cli", "--help"],
}


class Crowd(NamedTuple):
    threads: int
    neighbours: int


def crowding(rounds: int, seconds: float) -> Section:
    usual = Crowd(cores(), 0)
    counts = sorted({1, cores(), 4 * cores(), 16 * cores()})
    crowds = [Crowd(threads, neighbours) for neighbours in (0, cores()) for threads in counts]
    times = defaultdict(list)
    with Worker() as worker:
        results = {worker.run(_first_losses, threads) for threads in counts}
        for _ in range(rounds):
            for crowd in crowds:
                with _neighbours(crowd.neighbours):
                    times[crowd].append(worker.run(_mean_step, crowd.threads, seconds))
        idle = worker.run(_idle_cpu, cores(), IDLE_SECONDS)
    rows = [
        [
            *map(str, crowd),
            duration(statistics.median(taken)),
            spread([own / alone for own, alone in zip(taken, times[usual], strict=True)]),
        ]
        for crowd, taken in times.items()
    ]
    notes = [
        f"In the {duration(IDLE_SECONDS)} after a step, the process used {duration(idle)} of CPU."
    ]
    if differ := len(results) > 1:
        notes.append("**The losses depend on the number of threads.**")
    return Section(
        "A crowded machine",
        "A training step of a 784-512-256-10 perceptron, batch 128, on the `numba` backend. A "
        "round gives the mean, which counts every stall. A neighbour is a process that never "
        "sleeps: with one for each core, a fair share of the machine makes a step take twice as "
        "long.",
        ["threads", "neighbours", "step", "over a thread for each core, alone"],
        rows,
        notes,
        differ,
    )


def start_up(rounds: int) -> Section:
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as bytecode:
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        run = partial(subprocess.run, env=variables, check=True, capture_output=True)
        for _ in range(1 + rounds):
            for name, arguments in STARTS.items():
                start = time.perf_counter()
                run([sys.executable, *arguments])
                times[name].append(time.perf_counter() - start)
    return Section(
        "Starting up",
        "The median time of a new process, from its start to its exit. An untimed round first "
        "compiles the bytecode, as an install does.",
        ["process", "time"],
        [[f"`{name}`", duration(statistics.median(taken[1:]))] for name, taken in times.items()],
    )


@contextmanager
def _neighbours(count: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(count):
            process = subprocess.Popen([sys.executable, "-Sc", NEIGHBOUR], stdout=subprocess.PIPE)
            running.enter_context(process)
            running.callback(process.kill)
            assert process.stdout
            process.stdout.readline()
        yield


@cache
def _training_step(threads: int) -> Call:
    import graphcore as gx
    from graphcore import nn, optim

    g, rng = gx.Graph(seed=0), np.random.default_rng(0)
    hidden = nn.Linear(g, 784, 512), nn.ReLU(), nn.Linear(g, 512, 256), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(g, 256, 10))
    loss = nn.cross_entropy(model(g.input("x", (128, 784))), g.input("y", (128,), "int64"))
    # So slowly that it never fits its one batch, whose gradients would then be subnormal.
    updates = optim.SGD(model.parameters(), lr=1e-5).step(gx.grad(loss, model.parameters()))
    step = g.compile(loss, updates=updates, threads=threads)
    return partial(
        step, x=rng.standard_normal((128, 784), np.float32), y=rng.integers(10, size=128)
    )


def _first_losses(threads: int) -> bytes:
    return np.array([_training_step(threads)() for _ in range(5)]).tobytes()


def _mean_step(threads: int, seconds: float) -> float:
    step, start, steps = _training_step(threads), time.perf_counter(), 0
    while not steps or time.perf_counter() - start < seconds:
        step()
        steps += 1
    return (time.perf_counter() - start) / steps


def _idle_cpu(threads: int, seconds: float) -> float:
    _training_step(threads)()
    before = time.process_time()
    time.sleep(seconds)
    return time.process_time() - before
