"""Finds the line of the user's program that a node, or an error, comes from."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple

_PACKAGE = __name__.partition(".")[0]


class Source(NamedTuple):
    """A place in the user's program."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}, in {self.function}"


_inherited: ContextVar[Source | None] = ContextVar("source", default=None)


def current_source() -> Source | None:
    """The line that new nodes belong to: the nearest caller outside this package."""
    if inherited := _inherited.get():
        return inherited
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else None


@contextmanager
def attributed_to(source: Source | None) -> Iterator[None]:
    """Gives the nodes made inside the block the line of the node that they derive from."""
    token = _inherited.set(source)
    try:
        yield
    finally:
        _inherited.reset(token)
