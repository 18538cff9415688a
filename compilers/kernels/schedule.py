"""Lowers a whole module: its kernels in order, and where each buffer lives.

A variable is overwritten in place when every other reader of its old value, and every kernel that
can fail, can run first. Otherwise its next value waits in scratch memory, and is copied at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import networkx as nx

from graphcore.compilers.fusion import unfused
from graphcore.compilers.fusion.accesses import PIECEWISE, STORED, reads
from graphcore.compilers.fusion.roots import in_memory_order
from graphcore.compilers.kernels import ir, pieces
from graphcore.compilers.kernels.axes import simplify_axes
from graphcore.compilers.kernels.ir import Buffer, Kernel
from graphcore.compilers.kernels.lowering import lower_group
from graphcore.ir import Group, Module, Node, TensorSpec, ops
from graphcore.ir.dtypes import Array

_CHECKED = "every check has passed"
"""A step in the order that runs nothing."""


@dataclass(frozen=True)
class Schedule:
    """What a backend runs. A buffer that is named nowhere here is scratch memory."""

    kernels: tuple[Kernel, ...]
    inputs: tuple[Buffer, ...]
    variables: tuple[Buffer, ...]
    constants: dict[Buffer, Array]
    outputs: dict[Buffer, TensorSpec]
    """The new arrays of a call: the module's outputs, then a value for each of `resized`."""
    resized: tuple[int, ...]
    """The variables whose shape may change, which are replaced after the call."""
    homes: dict[Buffer, Buffer]
    """For each buffer of each kernel, the one whose memory it uses: often itself."""

    @property
    def given(self) -> tuple[Buffer, ...]:
        return *self.constants, *self.inputs, *self.variables, *self.outputs


def schedule(module: Module) -> Schedule:
    return _Scheduler(module).schedule


class _Scheduler:
    def __init__(self, module: Module) -> None:
        self._order: nx.DiGraph[Hashable] = nx.DiGraph()
        self._order.add_node(_CHECKED)
        self._readers: dict[Buffer, list[Kernel]] = defaultdict(list)
        self._writers: dict[Buffer, list[Kernel]] = defaultdict(list)
        self._moved: dict[Buffer, Buffer] = {}
        self._dropped: set[Kernel] = set()

        buffers = self._lower(module)
        stored = {buffer for node, buffer in buffers.items() if node.op in STORED}
        results = self._own_buffers(module.results, buffers, taken=set(stored))
        self._forward_copies(kept=stored | set(results))
        outputs = {b: node.spec for b, node in zip(results, module.outputs, strict=False)}
        place = {variable: at for at, variable in enumerate(module.variables)}
        resized = []
        for (old, new), buffer in zip(module.updates.items(), results[len(outputs) :], strict=True):
            if new.shape != old.shape:
                outputs[buffer] = new.spec
                resized.append(place[old])
            elif not self._overwrite(buffers[old], buffer):
                value = in_memory_order(new)
                commit = self._add(pieces.copy(value, buffers[old], {value: buffer}))
                self._after_readers(buffers[old], commit)

        kernels = self._sorted(lasting=stored | outputs.keys())
        self.schedule = Schedule(
            kernels,
            inputs=tuple(buffers[node] for node in module.inputs),
            variables=tuple(buffers[node] for node in module.variables),
            constants={
                b: n.attrs["value"].array for n, b in buffers.items() if n.op is ops.constant
            },
            outputs=outputs,
            resized=tuple(resized),
            homes={buffer: self._home(buffer) for k in kernels for buffer in k.arguments},
        )

    def _lower(self, module: Module) -> dict[Node, Buffer]:
        """Adds the kernels of every group, and returns the buffer of each node that has one."""
        groups = _live_groups(module)
        group_of = {member.node: at for at, group in enumerate(groups) for member in group}
        stored = [node for node in module.nodes if node.op in STORED]
        stored += [node for node in map(in_memory_order, module.results) if node in group_of]
        for node, at in group_of.items():
            stored += [source for source, _ in reads(node, group_of) if group_of[source] != at]
            stored += [node] if node.op in PIECEWISE else []
        buffers = {node: Buffer(node.spec) for node in stored}
        for group in groups:
            if group[0].node.op in PIECEWISE:
                for kernel in pieces.lower_pieces(group[0].node, buffers):
                    self._add(kernel)
            else:
                self._add(lower_group(group, buffers, group_of))
        return buffers

    def _add(self, kernel: Kernel) -> Kernel:
        """Adds a kernel after those that write what it uses."""
        kernel = simplify_axes(kernel)
        self._order.add_node(kernel)
        written = dict.fromkeys(store.buffer for store in kernel.stores if not store.buffer.local)
        for buffer in kernel.arguments:
            self._order.add_edges_from((before, kernel) for before in self._writers[buffer][-1:])
            (self._writers if buffer in written else self._readers)[buffer].append(kernel)
        if kernel.failures:
            self._order.add_edge(kernel, _CHECKED)
        return kernel

    def _own_buffers(
        self, results: Iterable[Node], buffers: dict[Node, Buffer], taken: set[Buffer]
    ) -> list[Buffer]:
        """A buffer for each result that is no other's, made by a copy if need be."""
        found = []
        for node in map(in_memory_order, results):
            buffer = buffers[node]
            if buffer in taken:
                buffer = Buffer(node.spec)
                self._add(pieces.copy(node, buffer, buffers))
            taken.add(buffer)
            found.append(buffer)
        return found

    def _forward_copies(self, kept: set[Buffer]) -> None:
        """Where a scratch buffer is only copied, its writers write to the copy instead."""
        for source, readers in list(self._readers.items()):
            if source not in kept and len(readers) == 1 and _copies(readers[0], source):
                target = readers[0].stores[0].buffer
                if self._writers[target][0] is readers[0]:
                    self._dropped.add(readers[0])
                    self._moved[source] = target
                    self._writers[source] += self._writers[target]
                    self._writers[target] = self._writers.pop(source)

    def _overwrite(self, variable: Buffer, value: Buffer) -> bool:
        """Makes `value` live in `variable`, if that is safe."""
        writers = [kernel for kernel in self._writers[value] if kernel not in self._dropped]
        idle = writers[:1] if _copies(writers[0], variable) else []
        if busy := writers[len(idle) :]:
            first, later = busy[0], nx.descendants(self._order, busy[0])
            if _CHECKED in later or not later.isdisjoint(self._readers[variable]):
                return False
            if not self._reads_as_it_writes(first, variable, value):
                return False
            self._after_readers(variable, first)
        self._dropped.update(idle)
        self._moved[value] = variable
        return True

    def _reads_as_it_writes(self, kernel: Kernel, variable: Buffer, value: Buffer) -> bool:
        """Whether the kernel reads of `variable` just the element that it is about to replace."""
        read = {load.index for load in kernel.loads if load.buffer is variable}
        stores = [store for store in kernel.stores if self._home(store.buffer) is value]
        for at, loop in enumerate(kernel.body):
            # A loop of one step has no axis in its index, so a later statement may have the same.
            if isinstance(loop, ir.Loop) and any(store in loop.body for store in stores):
                later = ir.reachable(ir.needs(kernel.body[at + 1 :]), through_folds=False)
                if any(isinstance(x, ir.Load) and x.buffer is variable for x in later):
                    return False
        return not read or all(read == {store.index} and not store.guard for store in stores)

    def _after_readers(self, variable: Buffer, writer: Kernel) -> None:
        earlier = [_CHECKED, *self._readers[variable]]
        self._order.add_edges_from((step, writer) for step in earlier if step is not writer)

    def _home(self, buffer: Buffer) -> Buffer:
        path = []
        while buffer in self._moved:
            path.append(buffer)
            buffer = self._moved[buffer]
        self._moved.update(dict.fromkeys(path, buffer))
        return buffer

    def _sorted(self, lasting: set[Buffer]) -> tuple[Kernel, ...]:
        """A kernel that takes no new scratch memory runs as soon as it can, as it may free some."""
        priorities: dict[Hashable, tuple[bool, int]] = {_CHECKED: (False, 0)}
        for at, step in enumerate(self._order):
            if isinstance(step, Kernel):
                homes = {
                    self._home(store.buffer) for store in step.stores if not store.buffer.local
                }
                priorities[step] = not homes <= lasting, at
        order = nx.lexicographical_topological_sort(self._order, key=priorities.__getitem__)
        kernels = (step for step in order if isinstance(step, Kernel) and step not in self._dropped)
        return tuple(k for k in kernels if all(axis.extent != 0 for axis in k.rows))


def _live_groups(module: Module) -> list[Group]:
    """The groups, depth first from the results: so each value is used soon after it is made."""
    groups = unfused(module) if module.groups is None else module.groups
    age = {node: at for at, node in enumerate(module.live_nodes())}
    live = [tuple(member for member in group if member.node in age) for group in groups]
    group_of = {member.node: at for at, group in enumerate(live) for member in group}
    order: nx.DiGraph[int] = nx.DiGraph()
    for node, at in group_of.items():
        order.add_node(at)
        sources = {group_of[source] for source, _ in reads(node, group_of)} - {at}
        order.add_edges_from((source, at) for source in sources)
    first = nx.lexicographical_topological_sort(order, key=lambda at: age[live[at][0].node])
    return [live[at] for at in first]


def _copies(kernel: Kernel, source: Buffer) -> bool:
    """Whether all that the kernel does is to fill a buffer with the whole of `source`."""
    match kernel.body, kernel.rows:
        case [ir.Store(target, index, ir.Load(buffer=buffer, operands=()) as load, None)], rows:
            whole = len(rows) <= 1 and index == (rows[0].dim if rows else 0)
            sizes = {source.spec.size, target.spec.size, rows[0].extent if rows else 1}
            return buffer is source and whole and load.index == index and len(sizes) == 1
    return False
