"""Releases the variables that a module gives up, which their graph would else hold for good."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from graphcore.ir import ops
from graphcore.tensor import Tensor


def release_replaced(module: object, old: Any, kind: type) -> None:
    """`old` was one of the module's attributes. What it shares with the present ones stays.

    `kind` is the class of modules.
    """
    if given_up := set(_variables_in(old, kind, set())):
        for variable in given_up.difference(_variables_in(module, kind, set())):
            variable.graph._variables.release([variable.node])


def _variables_in(value: Any, kind: type, seen: set[int]) -> Iterator[Tensor]:
    """Unlike `named_variables` it refuses nothing, since replacing is how a module is mended."""
    if isinstance(value, Tensor):
        if value.node.op is ops.variable:
            yield value
    elif isinstance(value, Mapping | list | tuple | kind) and id(value) not in seen:
        seen.add(id(value))
        members: Any = vars(value) if isinstance(value, kind) else value
        for member in members.values() if isinstance(members, Mapping) else members:
            yield from _variables_in(member, kind, seen)
