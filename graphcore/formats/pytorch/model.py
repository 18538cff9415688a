"""`Model`, an exported program as the loader takes it, from memory or from a `.pt2` file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphcore.ir.text.document import default_names


class Linear(NamedTuple):
    """A size of an input, which export allows to be a multiple of one dim plus a number."""

    symbol: str
    slope: int
    offset: int
    example: int


class Input(NamedTuple):
    name: str
    shape: Sequence[int | Linear]
    dtype: Any
    """None for an integer, whose value is the one size in `shape`."""


class Stored(NamedTuple):
    name: str
    tensor: Any
    role: str
    """One of "parameter", "buffer", "transient", which no state dict has, and "constant"."""


class Nesting(NamedTuple):
    """A tuple, list or dict of results, or with no `parts` at all, one of them."""

    keys: Sequence[str] | None
    parts: Sequence[Nesting] | None

    def names(self) -> list[str]:
        """Names the results by a dict's keys, with those of nested ones joined by dots."""
        paths = list(self._paths())
        return [".".join(path) for path in paths] if self.keys else list(default_names(len(paths)))

    def _paths(self, *above: str) -> Iterator[tuple[str, ...]]:
        if self.parts is None:
            yield above
        for at, part in enumerate(self.parts or ()):
            yield from part._paths(*above, self.keys[at] if self.keys else str(at))


class Model(NamedTuple):
    graph: Any
    """An FX graph of ATen ops, which may have side effects."""
    owner: Any
    """The module that has the graph's attributes."""
    arguments: Sequence[Input | Stored | Any]
    """What stands for each of its placeholders. Anything else is a constant."""
    outputs: Sequence[str | None]
    """The name of each result; None for the next value of an argument."""
    writes: Mapping[int, int]
    """For each such result, its argument. Only a program that is functional already has any."""
    ranges: Mapping[str, tuple[int, int | None]]
    dim_names: Mapping[str, str]
    guards: Sequence[str]
    """What export assumed of the inputs' sizes, as Python's expressions."""
