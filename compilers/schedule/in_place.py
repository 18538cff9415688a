"""Removes copies, by letting kernels write straight to where their results are going."""

from __future__ import annotations

from collections.abc import Mapping, Set

from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.kir import Buffer, Kernel
from graphcore.compilers.schedule.flow import CHECKED, Flow, Item


def forward_copies(flow: Flow, kept: Set[Buffer]) -> None:
    """Has the writers of a scratch buffer that is only copied write to the copy instead."""
    for source, readers in list(flow.readers.items()):
        if source not in kept and len(readers) == 1 and _copies(readers[0], source):
            [target] = readers[0].written
            if flow.writers[target][0] is readers[0]:
                flow.dropped.add(readers[0])
                flow.alias(source, target)
                flow.writers[source] += flow.writers[target]
                flow.writers[target] = flow.writers.pop(source)


def overwrite(flow: Flow, updates: Mapping[Buffer, Buffer]) -> list[Buffer]:
    """Puts each variable's next value in the variable itself. Gives those where it is unsafe.

    It is safe if all other readers of the old value, and all kernels that can fail, can run first.
    """
    unchecked = flow.order.ancestors(CHECKED)
    refused = []
    for variable, value in updates.items():
        writers = [step for step in flow.writers[value] if step not in flow.dropped]
        idle = writers[:1] if _copies(writers[0], variable) else []
        if busy := writers[len(idle) :]:
            if busy[0] in unchecked or not _reads_come_first(flow, busy[0], variable, value):
                refused.append(variable)
                continue
            after_readers(flow, variable, busy[0])
        flow.dropped.update(idle)
        flow.alias(value, variable)
    return refused


def after_readers(flow: Flow, variable: Buffer, writer: Item) -> None:
    flow.run_after([CHECKED, *flow.readers[variable]], writer)


def _reads_come_first(flow: Flow, writer: Item, variable: Buffer, value: Buffer) -> bool:
    if not isinstance(writer, Kernel):
        return False
    others = {reader for reader in flow.readers[variable] if reader not in flow.dropped} - {writer}
    if others and not others.isdisjoint(flow.order.descendants(writer)):
        return False
    # The writer itself may read just the element that it is about to replace.
    read = {load.index for load in writer.loads if load.buffer is variable}
    stores = [store for store in writer.stores if flow.alias_target(store.buffer) is value]
    if read and (isinstance(writer.body[0], kir.Attention) or writer.ordered):
        return False  # Its rows are read by many tiles, or by many steps.
    return not read or all(
        read == {store.index} and not store.guard and not _is_read_after(writer, store, variable)
        for store in stores
    )


def _is_read_after(kernel: Kernel, store: kir.Store, variable: Buffer) -> bool:
    """Whether `store` is in a loop, and a statement after that loop reads `variable`."""
    for at, statement in enumerate(kernel.body, 1):
        if isinstance(statement, kir.Loop) and store in statement.body:
            later = kir.reachable(kir.needs(kernel.body[at:]), through_reductions=False)
            return any(isinstance(x, kir.Load) and x.buffer is variable for x in later)
    return False


def _copies(step: Item, source: Buffer) -> bool:
    """Whether all that the step does is to fill a buffer with the whole of `source`."""
    match step:
        case Kernel(rows, [kir.Store(target, index, kir.Load(operands=()) as load, None, None)]):
            whole = len(rows) <= 1 and index == (rows[0].dim if rows else 0)
            sizes = {source.spec.size, target.spec.size, rows[0].extent if rows else 1}
            return load.buffer is source and whole and load.index == index and len(sizes) == 1
    return False
