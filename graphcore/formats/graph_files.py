"""`load`: opens a graph file of any kind."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from graphcore.formats.errors import FormatError
from graphcore.formats.files import PathLike, as_path
from graphcore.graph import Graph
from graphcore.ir.errors import UsageError


def load(path: PathLike) -> Graph:
    """The graph in a file, with its `inputs`, `outputs` and `updates`."""
    file = as_path(path)
    if file.suffix.lower() == ".onnx":
        return _load_onnx(file)
    raise FormatError(f"{file} is not a graph file: its name must end in .onnx")


def _load_onnx(path: Path) -> Graph:
    if find_spec("onnx") is None:
        raise UsageError(f"reading {path} needs the onnx extra: pip install 'graphcore[onnx]'")
    graph: Graph = import_module("graphcore.formats.onnx").load_onnx(path)
    return graph
