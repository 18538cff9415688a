"""How long a new process takes to give the first result of an ONNX model, against ONNX Runtime."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.contenders import cores
from benchmarks.markdown import Section, duration, spread
from benchmarks.race import Race
from benchmarks.worker import Worker, WorkerError, environment
from benchmarks.workload import Array, Workload, all_workloads

SCRIPT = """
import sys
import numpy as np
model, inputs, output, threads = sys.argv[1:]
data = dict(np.load(inputs))
{}
np.save(output, result)
"""
OUR_SCRIPT = SCRIPT.format("""
import graphcore as gx
[result, *_] = gx.load(model).compile(threads=int(threads))(**data).values()
""")
PEER_SCRIPT = SCRIPT.format("""
import onnxruntime
onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
[result, *_] = onnxruntime.InferenceSession(model, options).run(None, data)
""")

COLD, WARM, PEER = "empty cache", "warm cache", "onnxruntime"
STARTS = {COLD: OUR_SCRIPT, WARM: OUR_SCRIPT, PEER: PEER_SCRIPT}
"""The processes of a round, in order. They share a cache folder, which the first one fills."""


def first_results(workloads: Iterable[Workload], rounds: int) -> Section:
    section = Section(
        "First result",
        "A new process imports the library, loads an ONNX model and runs it once: the median "
        "time from its start to its exit, with the bytecode compiled, as after an install. The "
        "ratios are our time over ONNX Runtime's, so lower is better.",
        ["model", *STARTS, f"{COLD}, ratio", f"{WARM}, ratio"],
    )
    medians: dict[str, list[float]] = {COLD: [], WARM: []}
    with TemporaryDirectory() as bytecode:
        for at, workload in enumerate(workloads):
            race = Race({label: [] for label in STARTS}, tolerance=workload.tolerance)
            try:
                _time(race, workload, rounds, bytecode, untimed=int(at == 0))
            except WorkerError as error:
                race.fail("a process", str(error), faulty=True)
            if race.faulty:
                section.faulty = True
                failures = race.failures.items()
                section.notes += (f"**{workload.name}**, {who}: {why}" for who, why in failures)
                continue
            times = [duration(statistics.median(taken)) for taken in race.times.values()]
            ratios = {label: race.ratios(label, PEER) for label in medians}
            section.rows.append([workload.name, *times, *map(spread, ratios.values())])
            for label, found in ratios.items():
                medians[label].append(statistics.median(found))
    if section.rows:
        means = (f"{statistics.geometric_mean(found):.2f}" for found in medians.values())
        section.rows.append(["geometric mean", "", "", "", *means])
    return section


def _time(race: Race, workload: Workload, rounds: int, bytecode: str, untimed: int) -> None:
    with Worker() as worker:  # An export imports PyTorch, whose threads must not stay.
        model = worker.run(_fetch, workload.name)
    for number in range(-untimed, rounds):
        with TemporaryDirectory() as folder:
            np.savez(Path(folder, "inputs.npz"), allow_pickle=False, **workload.data())
            runs = {label: _run(STARTS[label], model, Path(folder), bytecode) for label in STARTS}
        (_, cold), (_, warm), (_, peer) = runs.values()
        if cold.tobytes() != warm.tobytes():
            race.fail(WARM, "its result has other bits than with an empty cache", faulty=True)
        if race.faulty or not race.check(PEER, [peer], [cold]):
            return
        if number >= 0:
            for label, (seconds, _) in runs.items():
                race.times[label].append(seconds)


def _fetch(name: str) -> Path:
    fetch = all_workloads()[name].file
    assert fetch, f"{name} has no file"
    return fetch()


def _run(script: str, model: Path, folder: Path, bytecode: str) -> tuple[float, Array]:
    """Runs a script in a new process, and returns its time and its result."""
    variables = environment(
        GRAPHCORE_CACHE_DIR=str(folder), PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=bytecode
    )
    files = model, folder / "inputs.npz", folder / "result.npy"
    command = [sys.executable, "-c", script, *map(str, files), str(cores())]
    start = time.perf_counter()
    process = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise WorkerError(process.stderr.strip().rpartition("\n")[2])
    return seconds, np.load(files[-1])
