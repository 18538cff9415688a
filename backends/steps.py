"""What the backends that compile kernels both do with steps: describe them, and run host calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from graphcore.backend import Host, KernelInfo
from graphcore.backends.arguments import ARENA, ArgumentTable, Place
from graphcore.compilers.cost import Cost
from graphcore.compilers.kernels.counting import kernel_cost
from graphcore.compilers.kernels.kir import Kernel
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule.steps import Block, HostCall, Step, with_blocks
from graphcore.errors import GraphError
from graphcore.ir import Node, dims, ops
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.op import evaluate
from graphcore.ir.spec import resolve_shape
from graphcore.ir.stepping import in_step, position
from graphcore.runtime import blas


def describe(
    steps: Iterable[Step], generate: Callable[[Kernel], str], comment: str = ""
) -> Iterator[KernelInfo]:
    """Describes each step but the jumps. A host call's code is its text, after `comment`."""
    for step, around in with_blocks(steps):
        if isinstance(step, HostCall):
            text, code = partial(str, step.text), partial(str, comment + step.text)
            yield KernelInfo(step.ops, text, code, step.nodes, lambda sizes: Cost(0, 0))
        elif isinstance(step, Kernel):
            text, code = partial(format_kernel, step), partial(generate, step)
            is_counted = not any(block.flag for block in around)
            cost = partial(_cost, step, around) if is_counted else None
            inside = tuple(block.node.op.name for block in around)
            yield KernelInfo(step.ops, text, code, step.nodes, cost, inside)


def _cost(kernel: Kernel, around: Iterable[Block], sizes: Mapping[str, int]) -> Cost:
    runs = math.prod(dims.evaluate(block.limit, sizes) for block in around)
    return Cost(*(runs * count for count in kernel_cost(kernel, sizes)))


def with_steps(
    error: GraphError, counts: Sequence[tuple[Block, int]], sizes: Mapping[str, int]
) -> GraphError:
    """Names in `error` the step of each loop around it, given how many each has done."""
    for block, count in reversed(counts):
        error = in_step(error, block.node, position(block.node, count, sizes))
    return error


class HostRunner:
    """Runs a host call at some sizes. Without a `host`, only a library's routine does anything."""

    def __init__(
        self, call: HostCall, table: ArgumentTable, sizes: Mapping[str, int], host: Host | None
    ) -> None:
        self._call, self._host, self._sizes = call, host, sizes
        [self.bucket] = table.arguments(call) or [Place(ARENA)]
        self.nbytes = dims.evaluate(call.bucket.spec.nbytes, sizes) if call.bucket else 0
        reduced = () if call.is_library else call.nodes
        gaps = [np.arange(*gap) for node in reduced for gap in _gaps(node, sizes)]
        self._gaps = np.concatenate([np.empty(0, INT64), *gaps])

    def __call__(self, memory: Array) -> None:
        """Hands over the bucket, with which the bytes of `memory` start."""
        if (node := self._call.node) is None:
            if self._host:
                self._host.commit()
            return
        bucket = memory[: self.nbytes].view(node.operands[0].dtype)
        if self._call.is_library:
            _run_routine(node, bucket, self._sizes)
        elif self._host:
            bucket[self._gaps] = 0  # No kernel writes them, and stale memory is not for sending.
            self._host.all_reduce(node, bucket)


def _run_routine(node: Node, bucket: Array, sizes: Mapping[str, int]) -> None:
    arrays = []
    for shape in (resolve_shape(x.shape, sizes) for x in (*node.operands, node)):
        part, bucket = bucket[: math.prod(shape)], bucket[math.prod(shape) :]
        arrays.append(part.reshape(shape))
    with blas.threads_for(math.prod(arrays[0].shape[-2:])):
        arrays[-1][...] = evaluate(node, arrays[:-1], sizes)


def _gaps(node: Node, sizes: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    for part, (start, end) in zip(node.operands, pairwise(ops.bucket_of(node).starts), strict=True):
        yield dims.evaluate(start + part.spec.size, sizes), dims.evaluate(end, sizes)
