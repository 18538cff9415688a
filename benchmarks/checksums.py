"""What checksums add to the time to save and to load: `python -m benchmarks.checksums`."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
import typer

import graphcore as gx
from benchmarks.markdown import Section, duration, spread
from graphcore.formats import checksums

ARRAY_MIB = 16


def _unhashed(parts: Iterable[memoryview]) -> bytes:
    """Stands in for the hash. The parts are still read or written, as they pass."""
    return str(sum(map(len, parts))).encode()


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main(
    mib: Annotated[int, typer.Option(help="The size of the arrays together.")] = 512,
    rounds: Annotated[int, typer.Option(help="How often each is timed.")] = 9,
    folder: Annotated[Path | None, typer.Option(help="Where the files go.")] = None,
) -> None:
    g, random = gx.Graph(), np.random.default_rng(0)
    for _ in range(mib // ARRAY_MIB):
        g.parameter("w", random.random(ARRAY_MIB << 18, np.float32))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        checkpoint, graph = Path(scratch, "run.safetensors"), Path(scratch, "model.gxb")
        actions: dict[str, Callable[[], object]] = {
            "save_checkpoint": lambda: gx.save_checkpoint(checkpoint, g),
            "load_checkpoint": lambda: gx.load_checkpoint(checkpoint, g),
            "save, .gxb": lambda: g.save(graph, g.parameters()),
            "load, .gxb": lambda: gx.load(graph),
        }
        checked, unchecked = [], []
        for _ in range(rounds):
            checked.append([_seconds(action) for action in actions.values()])
            with mock.patch.object(checksums, "hashed", _unhashed):
                unchecked.append([_seconds(action) for action in actions.values()])
    rows = [
        [name, *(duration(statistics.median(x)) for x in (on, off)), spread(list(on / off))]
        for name, on, off in zip(actions, np.array(checked).T, np.array(unchecked).T, strict=True)
    ]
    text = f"{mib} MiB in arrays of {ARRAY_MIB}. A save flushes the file; a load finds it cached."
    print(Section("Checksums", text, ["call", "with", "without", "ratio"], rows))


if __name__ == "__main__":
    typer.run(main)
