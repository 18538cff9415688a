"""Says where in an ONNX model a node comes from, as a line does for a Python program."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from graphcore.formats.onnx.analysis import printable
from graphcore.source import MarkedSource, ModelNode, Source, attributed_to


def place_in(path: Path | None, name: str, number: int = 0) -> Source:
    """Returns the place of the main graph's node of this `number`, from 1."""
    return Source(str(path or "model"), number, printable(name))


def named(place: Source | None, name: str, op: str, outputs: Iterable[str] = ()) -> Source | None:
    """Marks a place with a node's own names. Protobuf gives one that is not UTF-8 as bytes."""
    return MarkedSource.of_model(place, ModelNode(str(name), str(op), tuple(map(str, outputs))))


def declaring(path: Path | None, name: str, role: str) -> attributed_to:
    """Encloses the making of an input or an initializer, which no node defines."""
    return attributed_to(named(place_in(path, name), name, role))
