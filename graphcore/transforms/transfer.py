"""Moves data between variables, within a graph or across graphs. Every check comes first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from graphcore.compilers.transfer import Move, check_moves
from graphcore.errors import DTypeError, UsageError
from graphcore.language.graph import Graph
from graphcore.language.state import HasVariables
from graphcore.language.tensor import Tensor, listed, slot_of
from graphcore.runtime.locks import writing_all
from graphcore.runtime.variables import Slot
from graphcore.source import current_source

Tensors: TypeAlias = Tensor | Iterable[Tensor] | Mapping[Any, Tensor]


def transfer_data(sources: Tensors, dests: Tensors, *, copy: bool = False) -> None:
    """Moves the data of variables or kept tensors into the variables `dests`, of any graphs.

    Lists pair up by position, and dicts by key. All pairs move at once, or on an error none does.
    A source that is not also a destination is left empty, unless `copy` is set.
    """
    _transfer("transfer_data", _pairs("transfer_data", sources, dests), copy)


def transfer_data_same_graph(sources: Tensors, dests: Tensors, *, copy: bool = False) -> None:
    """As `transfer_data`, for tensors that must all be of one graph. A swap works."""
    op = "transfer_data_same_graph"
    pairs = _pairs(op, sources, dests)
    for tensor in (tensor for pair in pairs for tensor in pair):
        if tensor.graph is not pairs[0][0].graph:
            raise UsageError(f"{op}: {tensor} belongs to another graph; use transfer_data")
    _transfer(op, pairs, copy)


def _pairs(op: str, sources: Tensors, dests: Tensors) -> list[tuple[Tensor, Tensor]]:
    for side in sources, dests:
        if isinstance(side, HasVariables | Graph):
            raise DTypeError(
                f"{op}: needs tensors, not {type(side).__name__}; give gx.state_dict(model) for "
                "each side"
            )
    if isinstance(sources, set | frozenset) or isinstance(dests, set | frozenset):
        raise DTypeError(f"{op}: a set has no order to pair tensors by; give lists or dicts")
    if isinstance(sources, Mapping) != isinstance(dests, Mapping):
        # `state_dict` and `state_set` differ in order, so a weight would go to a bias unnoticed.
        raise DTypeError(f"{op}: a dict pairs by key, so give two dicts or two lists")
    if isinstance(sources, Mapping) and isinstance(dests, Mapping):
        if unpaired := sorted(map(repr, sources.keys() ^ dests.keys())):
            raise UsageError(f"{op}: these keys are on one side only: {', '.join(unpaired)}")
        # Tied weights stand under several keys, and are one pair.
        keyed = zip(listed(op, sources), listed(op, [dests[key] for key in sources]), strict=True)
        return list({(id(source), id(dest)): (source, dest) for source, dest in keyed}.values())
    left, right = listed(op, sources), listed(op, dests)
    if len(left) != len(right):
        raise UsageError(f"{op}: the sources number {len(left)}, but the destinations {len(right)}")
    return list(zip(left, right, strict=True))


def _transfer(op: str, pairs: Sequence[tuple[Tensor, Tensor]], copy: bool) -> None:
    place = current_source()

    def move() -> None:
        slots = [(slot_of(source, op, or_kept=True), slot_of(dest, op)) for source, dest in pairs]
        moves = [
            Move(str(source), source.dtype, held.shape, dest.node, dest.graph)
            for (source, dest), (held, _) in zip(pairs, slots, strict=True)
        ]
        check_moves(op, moves)
        for held, target in slots:
            target.check_change(held.array if target.pinned else None)
        sources = {target: held for held, target in slots}
        vacated = {
            slot: f"{source} is empty: {op} moved its data to {dest.name!r} at {place}; "
            "give it a new value first, or transfer with copy=True"
            for (source, dest), (slot, _) in zip(pairs, slots, strict=True)
            if not copy and slot not in sources
        }
        Slot.move(sources, vacated)

    writing_all((tensor.graph.core.lock for pair in pairs for tensor in pair), move)
