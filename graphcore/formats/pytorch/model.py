"""`Model`, an exported program as the loader takes it, from memory or from a `.pt2` file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphcore.formats.errors import UnsupportedError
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

    @property
    def is_trained(self) -> bool:
        return self.role == "parameter" and self.tensor.requires_grad

    @property
    def place(self) -> Hashable:
        """What it has in common with the tensors that it is tied to, and with no others."""
        x = self.tensor
        where = (x.data_ptr(), x.shape, x.stride(), x.dtype) if x.numel() else self.name
        return where, self.role, self.is_trained


class Nesting(NamedTuple):
    """A tuple, list or dict of inputs or results, or with no `parts` at all, one of them."""

    keys: Sequence[str] | None
    parts: Sequence[Nesting] | None

    def names(self) -> list[str]:
        """Names the results by a dict's keys, with those of nested ones joined by dots."""
        return self.joined(".") if self.keys else list(default_names(len(list(self._paths()))))

    def joined(self, separator: str) -> list[str]:
        names = [separator.join(path) for path in self._paths()]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise UnsupportedError(f"two of its inputs or results have the name {repeated[0]!r}")
        return names

    def _paths(self, *above: str) -> Iterator[tuple[str, ...]]:
        if self.parts is None:
            yield above
        for at, part in enumerate(self.parts or ()):
            yield from part._paths(*above, self.keys[at] if self.keys else str(at))


def with_names(arguments: Sequence[Any], call: Nesting, formals: Sequence[str] | None) -> list[Any]:
    """Names the inputs as `forward` does, and not in export's lower case. `x[0]` is `x_0`."""
    positional, named = call.parts or ()
    if formals is None:
        return list(arguments)
    keys = [*formals[: len(positional.parts or ())], *(named.keys or ())]
    names = iter(Nesting(keys, [*(positional.parts or ()), *(named.parts or ())]).joined("_"))
    given = [(x, None if isinstance(x, Stored) else next(names)) for x in arguments]
    return [x._replace(name=name) if isinstance(x, Input) and name else x for x, name in given]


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
