"""Keeps a call from reading positions of a key-value cache that its sequence has not written."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from graphcore.backend import Runner
from graphcore.errors import BoundsError
from graphcore.ir import Module, Node, dims, ops
from graphcore.ir.dtypes import Array
from graphcore.runtime.variables import Slot


class _Append(NamedTuple):
    slot: Slot
    write: Node
    past: int
    lengths: tuple[int, ...]
    """What the rows that it writes then hold."""


class CacheLengths:
    """Checks and advances `Slot.lengths` for the caches that one program updates."""

    def __init__(self, module: Module, caches: Container[Node], slots: Mapping[Node, Slot]) -> None:
        appended = {node.operands[1] for node in module.nodes if node.op is ops.with_update}
        updated = [variable for variable in module.updates if variable in caches]
        self._appends = [(slots[x], module.updates[x]) for x in updated if x in appended]
        # A user's own update, such as one that reorders beams, may have put anything anywhere.
        self._rewritten = [slots[x] for x in updated if x not in appended]

    def guarding(self, runner: Runner, sizes: Mapping[str, int]) -> Runner:
        """Returns `runner`, made to refuse a `past` beyond what the caches hold."""
        if not self._appends and not self._rewritten:
            return runner
        appends = [_append(slot, write, sizes) for slot, write in self._appends]

        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[Array]:
            after: dict[Slot, tuple[int, ...]] = dict.fromkeys(self._rewritten, ())
            for slot, write, past, lengths in appends:
                if (held := min(slot.lengths[: len(lengths)], default=past)) < past:
                    raise BoundsError(
                        f"KVCache: past is {past}, but the sequence in the cache has only {held} "
                        "positions; past=0 starts another",
                        write.source,
                    )
                after[slot] = lengths + slot.lengths[len(lengths) :]
            outputs = runner(inputs, slots)
            for slot, lengths in after.items():
                slot.lengths = lengths
            return outputs

        return run


def _append(slot: Slot, write: Node, sizes: Mapping[str, int]) -> _Append:
    batch, _, length, _ = (dims.evaluate(size, sizes) for size in write.operands[1].shape)
    past = dims.evaluate(write.attrs["starts"][2], sizes)
    return _Append(slot, write, past, (past + length,) * batch)
