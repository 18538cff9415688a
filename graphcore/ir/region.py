"""`Region`, the body of a loop or of a branch: a module that is an attribute of a node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from graphcore.ir.dims import Dim

if TYPE_CHECKING:
    from graphcore.ir.module import Module
    from graphcore.ir.node import Node


@dataclass(frozen=True, eq=False)
class Region:
    """A closed function. It has no variable and no effect: all that it reads is a parameter."""

    parameters: Sequence[Node]
    """An `input` for each argument, in order. A pass may drop an unread one from the module."""
    module: Module

    @property
    def outputs(self) -> tuple[Node, ...]:
        return self.module.outputs

    @cached_property
    def sizes(self) -> frozenset[Dim]:
        """The dim expressions in it."""
        sides = (side for need in self.module.constraints for side in (need.left, need.right))
        own = (size for node in self.module.nodes for size in node.sizes())
        return frozenset(size for size in (*own, *sides) if isinstance(size, Dim))
