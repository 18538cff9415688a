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
    """A place in the user's program. The line is 0 for what a model's file only declares."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        line = f":{self.line}" if self.line else ""
        return f"{os.path.basename(self.file)}{line}, in {self.function}"


class ModelNode(NamedTuple):
    """A node of an ONNX or a PyTorch model, in that model's own words."""

    name: str
    op: str
    outputs: tuple[str, ...] = ()
    """The names of its results."""
    layer: str = ""
    """The path of the module that holds it, as in `encoder.layers.0`."""
    layer_type: str = ""
    outer_layers: tuple[tuple[str, str], ...] = ()
    """The path and the type of each module around that one, the outermost first."""
    quote: str | None = None
    """The text of its line, where the model itself names the file. That file is never read."""


class MarkedSource(Source):
    """A place, with more on why a node was made there. It equals the plain place."""

    model_node: ModelNode | None = None
    gradient_of: str | None = None
    """The op whose derivative the node is part of."""

    @classmethod
    def of_model(cls, source: Source | None, model_node: ModelNode) -> MarkedSource | None:
        if source is None:
            return None
        marked = cls(*source)
        marked.model_node = model_node
        return marked

    @classmethod
    def of_gradient(cls, source: Source | None, op: str) -> MarkedSource | None:
        if source is None:
            return None
        marked = cls(*source)
        marked.model_node, marked.gradient_of = marks(source)[0], op
        return marked


def marks(source: Source | None) -> tuple[ModelNode | None, str | None]:
    """Returns the `model_node` and the `gradient_of` of any source."""
    if isinstance(source, MarkedSource):
        return source.model_node, source.gradient_of
    return None, None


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
