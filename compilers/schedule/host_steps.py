"""Lowers all-reduces and libraries' routines to host calls, which pause the native call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from graphcore.compilers.fusion.accesses import in_memory_order, reads
from graphcore.compilers.kernels import copies
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.flow import CHECKED, Flow
from graphcore.compilers.schedule.steps import HostCall
from graphcore.ir import Module, Node, ops


def placed_parts(module: Module, materialized: Collection[Node]) -> set[Node]:
    """Finds the nodes that only a bucket reads. Their kernels write them straight into it."""
    if not module.effects:
        return set()
    readers = Counter(source for node in materialized for source, _ in reads(node, materialized))
    readers.update(map(in_memory_order, module.results))
    parts = [
        (in_memory_order(part), start)
        for node in module.effects
        for part, start in zip(node.operands, ops.bucket_of(node).starts, strict=False)
    ]
    uses = Counter(part for part, _ in parts)
    return {
        part for part, start in parts if isinstance(start, int) and readers[part] == uses[part] == 1
    } - set(module.effects)


def fill_bucket(
    node: Node, buffers: Mapping[Node, Buffer], placed: Collection[Node], flow: Flow
) -> Iterator[Kernel]:
    """Puts the `placed` parts inside the bucket, and gives the kernels that copy in the rest."""
    starts = ops.bucket_of(node).starts
    for part, start in zip(map(in_memory_order, node.operands), starts, strict=False):
        if part in placed:
            flow.alias(buffers[part], buffers[node], int(start) * part.dtype.itemsize)
        else:
            flat = ops.reshaped(part, (part.spec.size,))
            yield copies.copy(flat, buffers[node], buffers, (start,))


def add_reduction(node: Node, buffers: Mapping[Node, Buffer], flow: Flow) -> HostCall:
    """Adds the step that combines a bucket, after all that fills it."""
    step = HostCall(node, buffers[node])
    flow.add(step)
    for part in map(in_memory_order, node.operands):
        flow.run_after(flow.writers[buffers[part]] if part in buffers else (), step)
    return step


def library_steps(node: Node, buffers: Mapping[Node, Buffer]) -> Iterator[Kernel | HostCall]:
    """Copies the operands into a bucket, has the host fill in the result, and copies that out."""
    flat = [ops.reshaped(x, (x.spec.size,)) for x in (*node.operands, node)]
    whole, starts = ops.concatenate(*flat, axis=0), ops.offsets(flat, 0)
    bucket = Buffer(whole.spec)
    for operand, start in zip(node.operands, starts, strict=False):
        yield copies.copy_flat(operand, bucket, buffers, start)
    yield HostCall(node, bucket)
    result = ops.reshaped(ops.sliced(whole, 0, starts[-1], node.spec.size), node.shape)
    yield copies.copy(result, buffers[node], {whole: bucket}, (0,) * node.ndim)


def order_steps(steps: Sequence[HostCall], flow: Flow) -> None:
    """Makes the steps run in order, and adds the last, which lets variables be written."""
    if steps:
        commit = flow.add(HostCall())
        flow.run_after(flow.order.ancestors(CHECKED), commit)
        for earlier, later in pairwise([*steps, commit, CHECKED]):
            flow.order.add(later, after=[earlier])
