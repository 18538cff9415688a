"""An exported model's size, first result, memory and speed, beside ONNX Runtime's and the JIT's."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import graphcore as gx
from benchmarks.contenders import cores
from benchmarks.markdown import Section, duration, spread
from benchmarks.race import Race
from benchmarks.worker import Worker, WorkerError, environment
from benchmarks.workload import Array, Workload, all_workloads
from graphcore.ir.signature import Extent, solve_dims

CALLS = 30
"""Those of a round of steady calls."""

PEER_SCRIPT = """
import json, re, sys, time
import numpy as np
import onnxruntime
onnxruntime.disable_telemetry_events()
def memory(field):
    with open("/proc/self/status") as status:
        return 1024 * int(re.search(field + r":\\s*(\\d+)", status.read())[1])
data = dict(np.load("inputs.npz"))
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
before, start = memory("VmRSS"), time.perf_counter()
[result, *_] = onnxruntime.InferenceSession(sys.argv[1], options).run(None, data)
print(json.dumps([time.perf_counter() - start, memory("VmHWM") - before]))
np.save("peer.npy", result)
"""

LAUNCHER = """
import json, os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(json.dumps([time.perf_counter() - start, 1024 * usage.ru_maxrss]))
sys.exit(status != 0)
"""
"""A child's peak memory is at least its parent's, so `main` needs a small one."""


class Export(NamedTuple):
    model: Path
    command: list[str]
    expected: list[Array]
    """The JIT's results."""


def exports(workloads: Iterable[Workload], rounds: int) -> Section:
    section = Section(
        "Exported models",
        "The first result and the peak memory are those of the example's whole process. ONNX "
        "Runtime's leave out Python and its imports: they count from just before its session is "
        "made. The last column is the JIT's time for a later call over the export's.",
        [
            *("model", "library", "first result", "onnxruntime", "ratio"),
            *("peak memory", "onnxruntime", "a call", "against the JIT"),
        ],
    )
    for workload in workloads:
        try:
            with TemporaryDirectory() as folder, Worker() as worker:
                section.rows.append(_row(workload, Path(folder), worker, rounds))
        except WorkerError as error:
            section.faulty = True
            section.notes.append(f"**{workload.name}**: {error}")
    return section


def _row(workload: Workload, folder: Path, worker: Worker, rounds: int) -> list[str]:
    export = worker.run(_export, workload.name, folder)
    firsts, peers, calls, jit = [], [], [], []
    for _ in range(rounds):
        firsts.append(
            json.loads(_last_line(folder, sys.executable, "-c", LAUNCHER, *export.command))
        )
        peer = sys.executable, "-c", PEER_SCRIPT, str(export.model), str(cores())
        peers.append(json.loads(_last_line(folder, *peer)))
        output = _output(folder, *export.command, "--calls", str(1 + CALLS))
        calls.append(float(output.split()[0]) / 1e3)
        jit.append(worker.run(_time_the_jit))
    for at, expected in enumerate(export.expected):
        if (folder / f"output{at}").read_bytes() != expected.tobytes():
            raise WorkerError("the export's result has other bits than the JIT's")
    race = Race(tolerance=workload.tolerance)
    if not race.check("onnxruntime", [np.load(folder / "peer.npy")], export.expected):
        raise WorkerError(race.failures["onnxruntime"])
    (ours, our_peak), (theirs, their_peak) = np.median(firsts, 0), np.median(peers, 0)
    return [
        workload.name,
        f"{(folder / 'libgx_model.so').stat().st_size / 1e3:.0f} KB",
        *map(duration, (ours, theirs)),
        spread([peer[0] / first[0] for peer, first in zip(peers, firsts, strict=True)]),
        *(f"{peak / 1e6:.0f} MB" for peak in (our_peak, their_peak)),
        duration(statistics.median(calls)),
        spread([theirs / ours for theirs, ours in zip(jit, calls, strict=True)]),
    ]


_held: list[tuple[gx.Program, dict[str, Array]]] = []
"""The worker's program and its inputs, from round to round."""


def _export(name: str, folder: Path) -> Export:
    workload = all_workloads()[name]
    assert workload.file, f"{name} has no file"
    program, data = gx.load(model := workload.file()).compile(), dict(workload.data())
    _held.append((program, data))
    gx.export(program, folder, name="model")
    _output(folder, "make", "-s")
    np.savez(folder / "inputs.npz", allow_pickle=False, **data)
    expected, command = list(program(data).values()), ["./main", "--threads", str(cores())]
    extents = [Extent(name, x.spec, data[name].shape) for name, x in program.inputs.items()]
    for dim, size in solve_dims(extents, {}).items():
        command += "--dim", f"{dim}={size}"
    for at, (key, tensor) in enumerate(program.inputs.items()):
        data[key].astype(tensor.dtype).tofile(folder / f"input{at}")
        command.append(f"input{at}")
    return Export(model, [*command, *(f"output{at}" for at in range(len(expected)))], expected)


def _time_the_jit() -> float:
    program, data = _held[-1]
    program(data)
    start = time.perf_counter()
    for _ in range(CALLS):
        program(data)
    return (time.perf_counter() - start) / CALLS


def _output(folder: Path, *command: str) -> str:
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise WorkerError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout


def _last_line(folder: Path, *command: str) -> str:
    return _output(folder, *command).splitlines()[-1]
