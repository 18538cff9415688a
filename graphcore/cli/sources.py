"""Loads the model that a SOURCE argument names: a graph file, or a Python function."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from graphcore.cli import python_source
from graphcore.cli.options import Fixed
from graphcore.errors import InputError, UsageError
from graphcore.formats import suffixes
from graphcore.ir import Module
from graphcore.language.functions import weak_types
from graphcore.language.graph import Graph
from graphcore.language.snapshot import Outputs, Updates, flatten, snapshot


class Model(NamedTuple):
    graph: Graph
    outputs: Outputs
    updates: Updates
    module: Module
    """The computation, before any pass."""
    file: Path


def load(source: str, fixed: Fixed, dims: Collection[str] = ()) -> Model:
    """Loads the model, and refuses any of the `dims` of the command that it does not have."""
    # A path may hold colons, and a function's name cannot, so only the last one counts.
    file, _, function = source.rpartition(":")
    if file.endswith(".py") and function and not os.path.isfile(source):
        if any(fixed):
            raise UsageError("only an .onnx file can have its dims or inputs fixed on loading")
        graph, outputs, updates = python_source.load(path := Path(file), function)
    elif (path := Path(os.path.expanduser(source))).suffix.lower() in suffixes.SUFFIXES:
        graph = suffixes.load(source, dims=fixed.dims, constants=fixed.constants)
        outputs, updates = graph.outputs, graph.updates
    elif (file := source.removesuffix(":")).endswith(".py"):
        raise UsageError(f"{file}: name the function that builds the graph, as in {file}:build")
    else:
        raise UsageError(
            f"SOURCE must be a {suffixes.LISTED} file, or file.py:function, not {source!r}"
        )
    module = weak_types.resolved(snapshot(graph, flatten(outputs)[0], updates))
    if unknown := set(dims) - module.dim_names():
        known = ", ".join(map(repr, sorted(module.dim_names()))) or "none"
        raise InputError(f"{min(unknown)!r} is not a dim; the model has {known}")
    return Model(graph, outputs, updates, module, path)
