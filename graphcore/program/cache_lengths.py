"""Keeps a call from reading positions of a key-value cache that its sequence has not written."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from graphcore.backend import Runner
from graphcore.errors import BoundsError
from graphcore.ir import Module, Node, Size, dims, ops
from graphcore.ir.binding import binders_among
from graphcore.ir.dtypes import Array
from graphcore.runtime.variables import Slot


class CacheLengths:
    """Checks and advances `Slot.lengths` for the caches that one program updates."""

    def __init__(self, module: Module, caches: Container[Node], slots: Mapping[Node, Slot]) -> None:
        updates = (node.operands for node in module.nodes if node.op is ops.with_update)
        appended = {variable for _, variable, value, *_ in updates if value.op is ops.update_slice}
        updated = [variable for variable in module.updates if variable in caches]
        # A model's layers all append alike, so each new token works out its sizes once.
        self.appends: dict[tuple[Size, ...], list[tuple[Slot, Node]]] = {}
        for variable in filter(appended.__contains__, updated):
            write = module.updates[variable]
            batch, _, length, _ = write.operands[1].shape
            place = batch, write.attrs["starts"][2], length
            if dims.symbols(place) & binders_among(module.checks).keys():
                appended.remove(variable)  # Only the capacity can be checked, as in a loop.
                continue
            self.appends.setdefault(place, []).append((slots[variable], write))
        # A loop, or a user's own update that reorders beams, may have put anything anywhere.
        self._rewritten = [slots[x] for x in updated if x not in appended]

    def guarding(self, runner: Runner, sizes: Mapping[str, int]) -> Runner:
        """Returns `runner`, made to refuse a `past` beyond what the caches hold."""
        if not self.appends and not self._rewritten:
            return runner
        appends = []
        for place, caches in self.appends.items():
            batch, past, length = (dims.evaluate(size, sizes) for size in place)
            appends.append((caches, batch, past, (past + length,) * batch))

        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[Array]:
            after: dict[Slot, tuple[int, ...]] = dict.fromkeys(self._rewritten, ())
            for caches, batch, past, lengths in appends:
                known: dict[tuple[int, ...], tuple[int, ...]] = {}
                for slot, write in caches:
                    if (before := slot.lengths) not in known:
                        _check(min(before[:batch], default=past), past, write)
                        known[before] = lengths + before[batch:]
                    after[slot] = known[before]
            outputs = runner(inputs, slots)
            for slot, lengths in after.items():
                slot.lengths = lengths
            return outputs

        return run


def _check(held: int, past: int, write: Node) -> None:
    if held < past:
        raise BoundsError(
            f"KVCache: past is {past}, but the sequence in the cache has only {held} "
            "positions; past=0 starts another",
            write.source,
        )
