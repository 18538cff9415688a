"""Lowers all-reduces to host steps, which part a call's kernels into native segments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from graphcore.compilers.fusion.accesses import reads
from graphcore.compilers.fusion.roots import in_memory_order
from graphcore.compilers.kernels import pieces
from graphcore.compilers.kernels.ir import Buffer, Kernel
from graphcore.compilers.schedule.flow import CHECKED, Flow
from graphcore.ir import Module, Node, Size, ops
from graphcore.ir.ops.collectives import bucket_starts


@dataclass(frozen=True, eq=False)
class HostStep(Kernel):
    """A step with no statements, at which the backend hands over to Python.

    With a `bucket` it is an all-reduce, in place. Without, it is the last of a call: the ranks
    learn that every check has passed on all of them, before any writes a variable.
    """

    bucket: Buffer | None = None

    @cached_property
    def arguments(self) -> dict[Buffer, int]:
        return {self.bucket: 0} if self.bucket else {}

    @cached_property
    def written(self) -> set[Buffer]:
        return set(self.arguments)

    @property
    def text(self) -> str:
        if self.bucket is None:
            return "host: every rank has passed its checks\n"
        [node] = self.nodes
        parts = f"{len(node.operands)} part{'s' * (len(node.operands) > 1)}"
        return f"host: all_reduce {node.attrs['combine']} of {node.spec}, {parts}, in place\n"


def part_starts(node: Node) -> list[Size]:
    return bucket_starts([part.spec for part in node.operands])


def placed_parts(module: Module, roots: Collection[Node]) -> set[Node]:
    """The roots that only a bucket reads. Their kernels write them straight into it."""
    if not module.effects:
        return set()
    readers = Counter(source for node in roots for source, _ in reads(node, roots))
    readers.update(map(in_memory_order, module.results))
    parts = [
        (in_memory_order(part), start)
        for node in module.effects
        for part, start in zip(node.operands, part_starts(node), strict=False)
    ]
    uses = Counter(part for part, _ in parts)
    return {
        part for part, start in parts if isinstance(start, int) and readers[part] == uses[part] == 1
    } - set(module.effects)


def fill_bucket(
    node: Node, buffers: Mapping[Node, Buffer], placed: Collection[Node], flow: Flow
) -> Iterator[Kernel]:
    """Puts the `placed` parts inside the bucket, and gives the kernels that copy in the rest."""
    for part, start in zip(map(in_memory_order, node.operands), part_starts(node), strict=False):
        if part in placed:
            flow.alias(buffers[part], buffers[node], int(start) * node.dtype.itemsize)
        else:
            flat = ops.reshaped(part, (part.spec.size,))
            yield pieces.copy(flat, buffers[node], buffers, (start,))


def add_reduction(node: Node, buffers: Mapping[Node, Buffer], flow: Flow) -> HostStep:
    """Adds the step that combines a bucket, after all that fills it."""
    step = HostStep((), (), (node.op.name,), (node,), bucket=buffers[node])
    flow.add(step)
    for part in map(in_memory_order, node.operands):
        flow.run_after(flow.writers[buffers[part]] if part in buffers else (), step)
    return step


def order_steps(steps: Sequence[HostStep], flow: Flow) -> None:
    """Makes the steps run in turn, and closes them with the one that lets variables be written."""
    if steps:
        commit = flow.add(HostStep((), (), ("commit",)))
        flow.run_after(list(flow.order.predecessors(CHECKED)), commit)
        flow.order.add_edges_from(pairwise([*steps, commit, CHECKED]))
