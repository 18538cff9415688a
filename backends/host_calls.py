"""Runs a host step of a schedule, for the backends that compile kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from graphcore.backend import Host
from graphcore.compilers.schedule.host_steps import HostStep, part_starts
from graphcore.ir import Node, dims
from graphcore.ir.dtypes import INT64, Array


class HostCall:
    """A host step at some sizes."""

    def __init__(self, step: HostStep, sizes: Mapping[str, int], host: Host) -> None:
        self._nodes, self._host = step.nodes, host
        self.nbytes = sum(dims.evaluate(node.spec.nbytes, sizes) for node in step.nodes)
        gaps = [np.arange(*gap) for node in step.nodes for gap in _gaps(node, sizes)]
        self._gaps = np.concatenate([np.empty(0, INT64), *gaps])

    def __call__(self, memory: Array) -> None:
        """`memory` is bytes, and starts with the bucket."""
        if not self._nodes:
            self._host.commit()
            return
        [node] = self._nodes
        bucket = memory[: self.nbytes].view(node.dtype)
        bucket[self._gaps] = 0  # No kernel writes them, and stale memory is not for sending.
        self._host.all_reduce(node, bucket)


def _gaps(node: Node, sizes: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    for part, (start, end) in zip(node.operands, pairwise(part_starts(node)), strict=True):
        yield dims.evaluate(start + part.spec.size, sizes), dims.evaluate(end, sizes)
