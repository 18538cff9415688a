"""The cost of a call itself, against that of the other compiler which is called from Python."""

from __future__ import annotations

from typing import Any

from benchmarks import contenders
from benchmarks.workload import Workload, normal_data


def _add(library: Any, a: Any, b: Any) -> Any:
    return a + b


WORKLOADS = [
    Workload(
        "one-add",
        "`a + b` on 4 elements: the overhead of a call, against a jitted JAX call",
        normal_data(a=(4,), b=(4,)),
        {"graphcore": contenders.graphcore(_add), "jax": contenders.jax(_add)},
    )
]
