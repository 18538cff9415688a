"""Data transfer: checks that values can move into variables, of one graph or of several."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Node
from graphcore.ir.dtypes import DType
from graphcore.ir.signature import Extent, solve_dims


class Move(NamedTuple):
    """A value on its way into a variable."""

    source: str
    """Where it comes from, for messages."""
    dtype: DType
    shape: tuple[int, ...]
    dest: Node
    scope: Hashable
    """The variables of one scope share their named dims."""


def check_moves(op: str, moves: Iterable[Move]) -> None:
    """Raises unless all of `moves` can be made at once."""
    dests: set[Node] = set()
    extents: defaultdict[Hashable, list[Extent]] = defaultdict(list)
    for source, dtype, shape, dest, scope in moves:
        name = dest.attrs["name"]
        if dest in dests:
            raise UsageError(f"{op}: the variable {name!r} is a destination twice")
        if dtype != dest.dtype:
            raise DTypeError(
                f"{op}: {source} cannot go into {name!r}, {dest.spec}: the dtypes differ"
            )
        dests.add(dest)
        extents[scope].append(Extent(f"the data for {name!r}, from {source},", dest.spec, shape))
    try:
        # Together, since variables that share a dim have to agree on its size.
        for each in extents.values():
            solve_dims(each, {})
    except ShapeError as error:
        raise ShapeError(f"{op}: {error.message}") from None
