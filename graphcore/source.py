"""Finds the line of the user's program that a node, or an error, comes from."""

from __future__ import annotations

import os
import sys
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import NamedTuple

_PACKAGE = __name__.partition(".")[0]
_WRAPPERS = frozenset({"collections.abc", "contextlib", "functools"})


class Source(NamedTuple):
    """A place in the user's program."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}, in {self.function}"


class GradientSource(Source):
    """The line of the op `of`, for the nodes of its derivative. It equals that line."""

    of: str

    @classmethod
    def at(cls, source: Source | None, of: str) -> GradientSource | None:
        if source is None:
            return None
        marked = cls(*source)
        marked.of = of
        return marked


_inherited: ContextVar[Source | None] = ContextVar("source", default=None)


def current_source() -> Source | None:
    """The line that new nodes belong to: the nearest caller outside this package."""
    if inherited := _inherited.get():
        return inherited
    frame: FrameType | None = sys._getframe(1)
    while frame and _is_internal(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else None


@cache
def _is_internal(module: str | None) -> bool:
    """Whether `module` is ours, or a part of the standard library that wraps our code."""
    return module in _WRAPPERS or (module or "").partition(".")[0] == _PACKAGE


class attributed_to:
    """Gives the nodes made inside the block the line of the node that they derive from.

    It is entered for each node in each pass, where `contextmanager` would double the cost.
    """

    __slots__ = ("_source", "_token")

    def __init__(self, source: Source | None) -> None:
        self._source = source

    def __enter__(self) -> None:
        self._token = _inherited.set(self._source)

    def __exit__(self, *failure: object) -> None:
        _inherited.reset(self._token)
