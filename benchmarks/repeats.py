"""How much is compiled for a program whose kernels differ only in a size, an offset or a number."""

from __future__ import annotations

import tempfile
import time
from typing import Any

import graphcore as gx
from benchmarks.contenders import compile_ours
from benchmarks.markdown import Section, duration
from benchmarks.worker import Worker
from graphcore import nn


def _lstm(g: gx.Graph, steps: int) -> Any:
    return nn.LSTM(g, 32, 64, batch_first=True)(g.input("x", ("batch", steps, 32)))[0]


def _outputs(g: gx.Graph, count: int) -> Any:
    x = g.input("x", ("n", 8))
    return [x * (at + 0.5) for at in range(count)]


def _concatenation(g: gx.Graph, count: int) -> Any:
    return gx.concatenate([g.input(f"x{at}", (f"n{at}", 8)) for at in range(count)])


PROGRAMS = {
    "steps of an LSTM, with a symbolic batch": (_lstm, 100),
    "outputs that differ in one number": (_outputs, 300),
    "inputs with a dim each, concatenated": (_concatenation, 100),
}
"""What builds each, and its smaller size."""


def repeats() -> Section:
    section = Section(
        "Kernels that share code",
        "One run each, in a new process with an empty cache, after a tiny program has compiled.",
        ["program", "kernels", "functions compiled", "compile"],
    )
    for name, (_, size) in PROGRAMS.items():
        for count in size, 2 * size:
            with (
                tempfile.TemporaryDirectory() as cache,
                Worker(GRAPHCORE_CACHE_DIR=cache) as worker,
            ):
                section.rows.append([f"{count} {name}", *worker.run(measure, name, count)])
    return section


def measure(name: str, count: int) -> list[str]:
    g = gx.Graph()
    compile_ours(g, -g.input("tiny", ()))
    outputs, start = PROGRAMS[name][0](g, count), time.perf_counter()
    program = compile_ours(g, outputs)
    seconds = time.perf_counter() - start
    functions = {kernel.code.partition("\ndefine ")[2] for kernel in program.kernels}
    return [str(len(program.kernels)), str(len(functions)), duration(seconds)]
