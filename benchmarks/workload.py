"""`Workload`: one piece of work, and how each contender does it."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks import workloads

Array: TypeAlias = NDArray[Any]
Data: TypeAlias = dict[str, Array]
Call: TypeAlias = Callable[[], Any]
"""What is timed. It finishes the work, and returns an array that NumPy can read."""
Setup: TypeAlias = Callable[[Data], Call]
"""Readies one contender. It imports its library itself, so that no process loads another's."""


@dataclass(frozen=True)
class Workload:
    name: str
    what: str
    make_data: Callable[[np.random.Generator], Data]
    contenders: Mapping[str, Setup]
    """graphcore, and each peer that applies."""
    flops: int = 0
    """The operations in a call, if arithmetic is what bounds it."""
    traffic: int = 0
    """The bytes that a call reads and writes, if memory is what bounds it."""
    checked_calls: int = 1
    """How many calls are compared with ours. Work with state needs several."""
    tokens: int = 0
    """Those in a call, for a language model."""
    tolerance: float | None = None
    """For peers that round in other ways: the error allowed, as a share of the largest element."""
    file: Callable[[], Path] | None = None
    """Fetches the model's ONNX file, if new processes are timed on it too."""
    is_stable: bool = True
    """If not, the last bit of a sum changes its whole result, so results cannot be compared."""

    def data(self) -> Data:
        """The same random data, in whichever process asks."""
        return self.make_data(np.random.default_rng(0))


def normal_data(**shapes: tuple[int, ...]) -> Callable[[np.random.Generator], Data]:
    """Makes a float32 array of normal draws for each name."""
    return lambda rng: {
        name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()
    }


def all_workloads() -> dict[str, Workload]:
    """The `WORKLOADS` of every file in `workloads/`, by name."""
    return _listed("WORKLOADS")


def large_workloads() -> dict[str, Workload]:
    """The `LARGE` ones, which take a GPU to fill."""
    return _listed("LARGE")


def _listed(name: str) -> dict[str, Workload]:
    found: list[Workload] = []
    for file in pkgutil.iter_modules(workloads.__path__):
        found += getattr(importlib.import_module(f"{workloads.__name__}.{file.name}"), name, [])
    return {workload.name: workload for workload in found}
