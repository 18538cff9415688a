"""`Document`, all that a graph file says: a module, its names, and what its variables hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphcore.ir.dtypes import Array
from graphcore.ir.module import Module
from graphcore.ir.node import Node

VERSION = 3
"""Version 2 has no regions. Version 1 has no tuples either, and writes attention's gradients and
`all_reduce` without them."""

ROLES = ("parameter", "state", "buffer", "draw")
"""A variable is trained, is the model's other state, is an optimizer's, or is a draw's counter."""


class Holding(NamedTuple):
    """What a variable is for, and its value."""

    role: str
    array: Array | None
    """None if it is empty."""
    draw: int = 0
    """For a counter, its draw's place in the order made, by which checkpoints know it."""
    dims: tuple[tuple[str, int], ...] = ()
    """The dims that made the value, which a shape like `n // 2` does not give."""


@dataclass(frozen=True)
class Document:
    module: Module
    output_names: Sequence[str]
    holdings: Mapping[Node, Holding] = field(default_factory=dict)
    """In the order in which the variables were made."""
    names: Mapping[Node, str] = field(default_factory=dict)
    """The nodes that `Graph.tensor` finds."""


def default_names(count: int) -> list[str]:
    """What outputs are called that come with no names."""
    return ["output"] if count == 1 else [f"output_{at}" for at in range(count)]
