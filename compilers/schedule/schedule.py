"""Lowers a whole module: its steps in order, and where each buffer lives.

A variable is overwritten in place where that is safe. Otherwise its next value waits in scratch
memory, and is copied at the end.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

from graphcore.compilers.fusion import groups_of, with_long_rows_apart
from graphcore.compilers.fusion.accesses import (
    in_memory_order,
    reads,
)
from graphcore.compilers.kernels import copies, margins
from graphcore.compilers.kernels.attention import lower_attention
from graphcore.compilers.kernels.axes import simplify_axes
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.kernels.lowering import lower_group
from graphcore.compilers.kernels.machine import CPU, Machine
from graphcore.compilers.kernels.partials import split_reductions
from graphcore.compilers.kernels.scatters import lower_scatter
from graphcore.compilers.kernels.sweeps import split_sweeps
from graphcore.compilers.schedule import host_steps, in_place
from graphcore.compilers.schedule.buffers import assign_buffers
from graphcore.compilers.schedule.control import ControlLowering
from graphcore.compilers.schedule.flow import Flow, Item
from graphcore.compilers.schedule.order import Order
from graphcore.compilers.schedule.steps import Block, Jump, Step, extents
from graphcore.compilers.schedule.sums import NamedSums
from graphcore.ir import Group, Kind, Module, Node, TensorSpec, TupleSpec, ops
from graphcore.ir.dtypes import Array


@dataclass(frozen=True)
class Schedule:
    """What a backend runs. A buffer that is named nowhere here is scratch memory."""

    steps: tuple[Step, ...]
    inputs: tuple[Buffer, ...]
    variables: tuple[Buffer, ...]
    constants: dict[Buffer, Array]
    outputs: dict[Buffer, TensorSpec]
    """The new arrays of a call: the module's outputs, then a value for each of `resized`."""
    resized: tuple[int, ...]
    """The variables whose shape may change, which are replaced after the call."""
    alias_targets: dict[Buffer, Buffer]
    """For each buffer of each step, the one whose memory it uses: often itself."""
    offsets: dict[Buffer, int]
    """For the parts of a bucket, how many bytes into their alias target they start."""
    sums: NamedSums
    carries: tuple[Buffer, ...] = ()
    """What the body of a loop changes in place."""

    @property
    def given(self) -> tuple[Buffer, ...]:
        return (
            *self.constants,
            *self.inputs,
            *self.variables,
            *self.outputs,
            *self.carries,
            *self.rows,
        )

    @cached_property
    def blocks(self) -> dict[Block, tuple[int, int]]:
        """Where the two jumps of each block are."""
        return extents(self.steps)

    @property
    def rows(self) -> list[Buffer]:
        """The buffers whose addresses move from step to step of a loop."""
        return [window.row for block in self.blocks for window in block.windows]

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]

    @cached_property
    def working(self) -> list[int]:
        """The places of the steps that users see listed and timed: all but the jumps."""
        return [at for at, step in enumerate(self.steps) if not isinstance(step, Jump)]

    def targets(self, buffers: Iterable[Buffer]) -> set[Buffer]:
        """Returns the buffers whose memory these use."""
        return {self.alias_targets[buffer] for buffer in buffers}


def build_schedule(module: Module, machine: Machine = CPU) -> Schedule:
    return _schedule(machine, NamedSums(module.dim_names()), module, None)


def _schedule(
    machine: Machine, sums: NamedSums, module: Module, given: Mapping[Node, Buffer] | None
) -> Schedule:
    """Schedules a program; or with the buffers that it is `given`, the body of a loop or branch."""
    flow = Flow(keeps_variables=given is None)
    buffers = _lower(module, flow, machine, sums, given or {})
    stored = {buffer for node, buffer in buffers.items() if node.op.kind is Kind.STORED}
    results = _own_buffers(module.results, buffers, flow, taken=set(stored))
    in_place.forward_copies(flow, kept=stored | set(results))

    outputs = {buffer: node.spec for buffer, node in zip(results, module.outputs, strict=False)}
    place = {variable: at for at, variable in enumerate(module.variables)}
    resized, updates, sources = [], {}, {}
    for (old, new), buffer in zip(module.updates.items(), results[len(outputs) :], strict=True):
        if new.shape == old.shape:
            updates[buffers[old]], sources[buffers[old]] = buffer, in_memory_order(new)
        else:
            outputs[buffer] = new.spec
            resized.append(place[old])
    for variable in in_place.overwrite(flow, updates):
        value = sources[variable]
        commit = _add(flow, copies.copy(value, variable, {value: updates[variable]}))
        in_place.after_readers(flow, variable, commit)

    steps = flow.sorted(persistent=stored | outputs.keys())
    places = {buffer: flow.place(buffer) for step in steps for buffer in step.arguments}
    constants = {b: n.attrs["value"].array for n, b in buffers.items() if n.op is ops.constant}
    return Schedule(
        steps,
        inputs=tuple(buffers[node] for node in module.inputs if node not in module.updates),
        variables=tuple(buffers[node] for node in module.variables),
        carries=tuple(buffers[node] for node in module.updates if node.op is ops.input_),
        constants=constants | flow.constants,
        outputs=outputs,
        resized=tuple(resized),
        alias_targets={buffer: target for buffer, (target, _) in places.items()},
        offsets={buffer: offset for buffer, (_, offset) in places.items() if offset},
        sums=sums,
    )


def _add(flow: Flow, kernel: Kernel) -> Item:
    return flow.add(simplify_axes(kernel))


def _lower(
    module: Module, flow: Flow, machine: Machine, sums: NamedSums, given: Mapping[Node, Buffer]
) -> dict[Node, Buffer]:
    """Adds the kernels of every group, and returns the buffer of each node that has one."""
    groups = live_groups(module)
    if machine.longest_fused_row:
        groups = with_long_rows_apart(groups, machine.longest_fused_row)
    materialized = {node for group in groups for node, _ in group}
    buffers, in_buckets, permuted_outputs = assign_buffers(module, groups, machine, given)
    control = ControlLowering(flow, buffers, partial(_schedule, machine, sums), machine.fuses_loops)
    known = set(module.nodes)
    steps = {}
    for group in groups:
        if (node := group[0].node).op is ops.all_reduce:
            for kernel in host_steps.fill_bucket(node, buffers, in_buckets, flow):
                _add(flow, replace(kernel, nodes=tuple(filter(known.__contains__, kernel.nodes))))
            steps[node] = host_steps.add_reduction(node, buffers, flow)
        elif node.op.kind is Kind.LIBRARY:
            for step in host_steps.library_steps(node, buffers):
                flow.add(
                    simplify_axes(_credited_to(node, step, known))
                    if isinstance(step, Kernel)
                    else step
                )
        elif node.op.kind is Kind.CONTROL:
            control.add(node, _result_buffers(group, buffers))
        elif node.op.kind is Kind.SCATTER:
            for kernel in lower_scatter(node, buffers, machine):
                _add(flow, _credited_to(node, kernel, known))
        elif node.op.kind is Kind.ASSEMBLY:
            for kernel in copies.lower_assembly(node, buffers, sums.short):
                _add(flow, _credited_to(node, kernel, known))
        elif node.op.kind is Kind.ATTENTION:
            for kernel in lower_attention([member.node for member in group], buffers):
                flow.add(kernel)
        elif node.op is ops.pad and margins.holds_its_operand(node, buffers):
            _add(flow, margins.lower_margins(node, buffers[node]))
        else:
            whole = simplify_axes(lower_group(group, buffers, materialized))
            parts = chain.from_iterable(map(split_reductions, split_sweeps(whole)))
            for kernel in parts if machine.splits_reductions else [whole]:
                flow.add(kernel)
    host_steps.order_steps([steps[node] for node in module.effects], flow)
    return buffers | permuted_outputs


def _result_buffers(group: Group, buffers: dict[Node, Buffer]) -> list[Buffer]:
    """Gives each part of a tuple one row-major buffer, however many nodes read it."""
    whole, *results = (member.node for member in group)
    assert isinstance(whole.spec, TupleSpec)
    parts = list(map(Buffer, whole.spec.parts))
    buffers.update((node, parts[node.attrs["index"]]) for node in results)
    return parts


def _credited_to(node: Node, kernel: Kernel, known: Container[Node]) -> Kernel:
    """Has `kernel` name `node`, and none of the nodes that were made up to lower it."""
    others = (each for each in kernel.nodes if each in known and each is not node)
    return replace(kernel, nodes=(*others, node))


def _own_buffers(
    results: Iterable[Node], buffers: dict[Node, Buffer], flow: Flow, taken: set[Buffer]
) -> list[Buffer]:
    """A buffer for each result that is no other's, made by a copy if need be."""
    found = []
    for node in map(in_memory_order, results):
        buffer = buffers[node]
        if buffer in taken:
            buffer = Buffer(node.spec)
            _add(flow, copies.copy(node, buffer, buffers))
        taken.add(buffer)
        found.append(buffer)
    return found


def live_groups(module: Module) -> list[Group]:
    """The groups, depth first from the results: so each value is used soon after it is made."""
    age = {node: at for at, node in enumerate(module.live_nodes())}
    live = [tuple(member for member in group if member.node in age) for group in groups_of(module)]
    group_of = {member.node: at for at, group in enumerate(live) for member in group}
    order = Order[int]()
    for node, at in group_of.items():
        order.add(at, after=(group_of[source] for source, _ in reads(node, group_of)))
    return [live[at] for at in order.sorted(lambda at: age[live[at][0].node])]
