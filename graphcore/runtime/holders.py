"""Finds the variables that an object of the user's leads to."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterable, Set
from contextlib import suppress
from functools import singledispatch
from itertools import chain, islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from graphcore.runtime.variables import Slot

MAX_OBJECTS = 20_000
"""The search of an object ends here, so that a data set takes no longer than a model."""

_LEAVES = str, bytes, int, float, type, ModuleType


class Reach(NamedTuple):
    held: Set[Slot] = frozenset()
    """The variables that it has as items or attributes, at any depth, as a model has."""
    used: Set[Slot] = frozenset()
    """Those, and the ones that its tensors, programs and optimizers work with."""
    listed: Set[Slot] = frozenset()
    """Those of the graphs that it has."""

    def leads_to(self, slot: Slot) -> bool:
        return slot in self.used or slot in self.listed


@singledispatch
def own_reach(value: object) -> Reach | None:
    """Answers for the library's classes that register here. Other objects are searched."""
    return None


def reach(root: object, skipped: Container[int]) -> Reach:
    """Searches `root` breadth first, but not the objects whose ids are `skipped`."""
    found, seen, queue = list[Reach](), set[int](), [root]
    for value in queue:
        if issubclass(type(value), _LEAVES) or id(value) in seen or id(value) in skipped:
            continue
        seen.add(id(value))
        if own := own_reach.dispatch(type(value))(value):
            found.append(own)
        else:
            with suppress(RuntimeError, ValueError):  # Another thread's dict, or an empty closure.
                queue += islice(_parts(value), MAX_OBJECTS - len(queue))
    return Reach(*(frozenset(chain(*parts)) for parts in zip(*found, strict=True)))


def _parts(value: Any) -> Iterable[object]:
    """Lists an object's attributes and items, without running its class's code."""
    if (kind := type(value)) is FunctionType:
        return (cell.cell_contents for cell in value.__closure__ or ())
    attributes: Iterable[object] = ()
    with suppress(AttributeError, TypeError):
        attributes = object.__getattribute__(value, "__dict__").values()
    if issubclass(kind, dict):
        return chain(attributes, dict.values(value))
    bases: Iterable[Any] = list, tuple, set, deque
    return chain(attributes, *(base.__iter__(value) for base in bases if issubclass(kind, base)))
