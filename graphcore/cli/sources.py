"""Tells from a SOURCE argument which kind of file it names, and loads it."""

from __future__ import annotations

import os
from pathlib import Path

from graphcore.cli import python_source
from graphcore.cli.model import Model
from graphcore.errors import UsageError
from graphcore.formats import graph_files


def load(source: str) -> Model:
    # A path may hold colons, and a function's name cannot, so only the last one counts.
    file, _, function = source.rpartition(":")
    if file.endswith(".py") and function and not os.path.isfile(source):
        return python_source.load(Path(file), function)
    if (path := Path(source)).suffix.lower() in graph_files.SUFFIXES:
        graph = graph_files.load(source)
        return Model(graph, graph.outputs, graph.updates, protected=path.expanduser())
    if (file := source.removesuffix(":")).endswith(".py"):
        raise UsageError(f"{file}: name the function that builds the graph, as in {file}:build")
    raise UsageError(
        f"SOURCE must be a .gx, .gxb or .onnx file, or file.py:function, not {source!r}"
    )
