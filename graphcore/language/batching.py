"""Cuts arrays into the batches of one epoch, and batches into the ranks' shards."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcore.errors import BoundsError, DTypeError, ShapeError, UsageError
from graphcore.ir.dtypes import Array
from graphcore.language import arrays
from graphcore.language.functions.naming import operation
from graphcore.language.scalars import flag, whole
from graphcore.runtime.ranks import job
from graphcore.runtime.ranks.collectives import Collective, Term, digest, sampled_checksum
from graphcore.runtime.ranks.deferred import is_main_thread

_SHUFFLE_STREAM = 2
"""Apart from the streams of weights and of draws, so that the graph's seed can serve here too."""

_MAX_TYPED_SEED = 2**64
"""A larger seed was drawn, as an unseeded graph's 128 bits are, so each rank has its own."""

_DIFFERENT_BATCHES = (
    "the ranks would miss some rows and repeat others: each has to cut the same data in the same "
    "way. Seed whatever makes, splits or shuffles it; or, if a rank has rows of its own already, "
    "feed them without `shard`"
)


class Batches(Sequence[Any]):
    """Batches that are each cut when asked for, so that skipping some costs nothing."""

    def __init__(self, cut: Callable[[int], Any], starts: range) -> None:
        self._cut, self._starts = cut, starts

    def __repr__(self) -> str:
        return f"<{len(self)} batches>"

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Batches(self._cut, self._starts[index])
        if not -len(self) <= index < len(self):
            raise BoundsError(f"batches: there are {len(self)}, so none has the index {index}")
        return self._cut(self._starts[index])


@operation
def batches(
    data: Any,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    epoch: int = 0,
    drop_last: bool = False,
    shard: bool = False,
) -> Batches:
    """Cuts arrays along the first axis into a sequence of batches. Each is a copy.

    Args:
        data: An array, or a tuple or a dict of arrays of one length. A batch is the same.
        batch_size: The length of each batch but the last, which has what is left.
        shuffle: Whether to take the rows in a random order.
        seed: With `epoch`, it fixes that order. Without one, each call has a new order.
        epoch: Gives each pass over the data an order of its own.
        drop_last: Whether to leave out a last batch that is short.
        shard: Whether to give only this rank's rows of each batch, in an MPI job. Every rank
            makes the call, with the same data and arguments. The seed of an unseeded graph is
            rank 0's.
    """
    size, epoch = whole("batch_size", batch_size, low=1), whole("epoch", epoch)
    seed = None if seed is None else whole("seed", seed, high=math.inf)
    columns, pack = _columns(data)
    count, shuffle = _length(columns), flag("shuffle", shuffle)
    stop = count - count % size if flag("drop_last", drop_last) else count
    ranks = job.join() if flag("shard", shard) else None
    if ranks and ranks.size > 1:
        cuts: dict[str, Any] = {"batch_size": size, "drop_last": drop_last, "shuffle": shuffle}
        cuts |= {"epoch": epoch} if shuffle else {}
        seed = _common_seed(ranks, columns, cuts, seed if shuffle else 0)
    order = _shuffled(count, seed, epoch) if shuffle else np.arange(count)

    def cut(start: int) -> Any:
        rows = order[start : start + size]
        rows = rows[ranks.share(len(rows))] if ranks else rows
        return pack([column[rows] for column in columns.values()])

    return Batches(cut, range(0, stop, size))


def own_rows(batch: Any) -> Any:
    """Returns this rank's part of each of a batch's arrays."""
    columns, pack = _columns(batch)
    ranks = job.join()
    rows = ranks.share(_length(columns))
    # A pool of loaders takes batches in any order, so only the main thread's can be compared.
    if ranks.size > 1 and is_main_thread() and not ranks.is_forked():
        ranks.deferred.add(_cutting("calling gx.distributed.shard", columns, {}))
    return pack([column[rows] for column in columns.values()])


def _length(columns: Mapping[Any, Array]) -> int:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name!r} has {length}" for name, length in lengths.items())
        raise ShapeError(f"the arrays must have one length, but {found}")
    [count] = set(lengths.values())
    return count


def _cutting(activity: str, columns: Mapping[Any, Array], cuts: Mapping[str, Any]) -> Collective:
    """Describes what the ranks need alike for their shards to hold each row once."""
    arrays = sorted(
        f"{name!r} of the shape {column.shape}, with the checksum {sampled_checksum(column)}"
        for name, column in columns.items()
    )
    arguments = [f"{name}={value}" for name, value in cuts.items()]
    return Collective.of(activity, _DIFFERENT_BATCHES, map(Term, [*arguments, *arrays]))


def _common_seed(
    ranks: job.Job, columns: Mapping[Any, Array], cuts: Mapping[str, Any], seed: int | None
) -> int:
    """Returns the seed that all ranks shuffle by, and has their calls of `batches` compared."""
    cutting = partial(_cutting, "calling gx.batches", columns)
    if seed is None:
        ranks.check_not_forked()  # Each epoch's fork would start from the same position.
        position = ranks.deferred.add(cutting({**cuts, "seed": seed}))
        return ranks.seed + digest(map(str, position))
    if ranks.is_forked():
        return seed
    if seed > _MAX_TYPED_SEED and is_main_thread():
        return ranks.exclusively(partial(_seed_of_rank_0, ranks, cutting(cuts), seed))
    ranks.deferred.add(cutting({**cuts, "seed": seed}))
    return seed


def _seed_of_rank_0(ranks: job.Job, collective: Collective, seed: int) -> int:
    ranks.rendezvous(collective)
    return ranks.gather(seed)[0]


def _columns(data: Any) -> tuple[dict[Any, Array], Callable[[list[Array]], Any]]:
    """Returns the arrays in `data`, and a function that puts others in their places."""
    if isinstance(data, list):
        raise DTypeError("a list may be one array or several; give np.asarray(data), or a tuple")
    pack: Callable[[list[Array]], Any]
    if isinstance(data, Mapping):
        named, pack = dict(data), lambda parts: dict(zip(named, parts, strict=True))
    elif isinstance(data, tuple):
        named, pack = dict(enumerate(data)), getattr(data, "_make", tuple)
    else:
        named, pack = {"data": data}, lambda parts: parts[0]
    if not named:
        raise UsageError("there are no arrays to cut")
    columns = {}
    for name, value in named.items():
        column = value if isinstance(value, np.ndarray) else arrays.read_array(value, repr(name))
        if not column.ndim:
            raise ShapeError(f"{name!r} is a single number, so it has no rows")
        columns[name] = column
    return columns, pack


def _shuffled(count: int, seed: int | None, epoch: int) -> Array:
    # NumPy keeps a bit generator's stream the same in every version, but not `permutation`'s.
    bits = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(_SHUFFLE_STREAM, epoch)))
    return np.argsort(bits.random_raw(count), kind="stable")
