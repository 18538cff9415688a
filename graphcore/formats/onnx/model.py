"""`load_onnx`: reads a model's file, and finds its graph in the cache or else has it built."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from graphcore.errors import UsageError
from graphcore.formats.errors import file_errors
from graphcore.formats.files import as_path, check_file
from graphcore.formats.onnx import graph_cache
from graphcore.language.autocast import is_autocasting
from graphcore.language.graph import Graph
from graphcore.runtime.garbage import collector_paused
from graphcore.runtime.locks import importing

MAX_MODEL_BYTES = 2**31
"""Protobuf's own limit. A larger model keeps its weights in external files."""


@collector_paused()
def load_onnx(
    model: Any,
    constants: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    untie: bool = True,
) -> Graph:
    """Imports an ONNX model, which is a path or a `ModelProto`, as a graph.

    `constants` fixes some inputs or initializers by name, and `dims` some named dims.
    With `untie`, equal weights that the exporter merged are parameters of their own again.
    """
    path = as_path(model) if isinstance(model, str | os.PathLike) else None
    if (package := find_spec("onnx")) is None:
        what = path or "load_onnx"
        raise UsageError(f"{what} needs the onnx extra: in a clone, pip install '.[onnx]'")
    options = f"{untie} {package.origin and os.stat(package.origin).st_mtime_ns} {package.origin}"
    is_plain = not (constants or dims or is_autocasting())
    if path:
        check_file(path, MAX_MODEL_BYTES)
        if is_plain and (graph := graph_cache.find(path, options)):
            return graph
        with file_errors("read", path):
            model = path.read_bytes()
    with importing:  # The onnx package takes longer to import than a cached model does to load.
        from graphcore.formats.onnx.building import build_graph, parsed

    graph, is_whole = build_graph(parsed(model, path), path, constants or {}, dims or {}, untie)
    if path and is_whole and is_plain:
        graph_cache.keep(path, options, model, graph)
    return graph
