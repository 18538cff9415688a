"""Finds backends and passes by name through entry points, the built-in ones included."""

from __future__ import annotations

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from graphcore.ir.errors import UsageError


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of `graphcore.<group>`, by name."""
    return dict(sorted((point.name, point) for point in entry_points(group=f"graphcore.{group}")))


def load(group: str, name: str) -> Any:
    if name not in installed(group):
        installed.cache_clear()  # A notebook may have installed it since the last look.
    if name not in installed(group):
        raise UsageError(f"{name!r} is not one of the {group}: {', '.join(installed(group))}")
    return installed(group)[name].load()
