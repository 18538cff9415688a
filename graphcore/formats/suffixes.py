"""`load`, which picks the reader of a graph by its file's suffix, and imports that one alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphcore.errors import UsageError
from graphcore.formats.errors import FormatError
from graphcore.formats.files import PathLike, as_path
from graphcore.language.graph import Graph
from graphcore.runtime.garbage import collector_paused
from graphcore.runtime.locks import importing

SUFFIXES = (".gx", ".gxb", ".onnx", ".pt2")
LISTED = f"{', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}"


@collector_paused()
def load(
    path: PathLike,
    *,
    dims: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Graph:
    """Loads a `.gx`, `.gxb`, `.onnx` or `.pt2` file, as a graph with its inputs and outputs.

    Nothing in the file is run. For an ONNX model, `dims` fixes named dims and `constants` inputs.
    """
    file = as_path(path)
    if (suffix := file.suffix.lower()) not in SUFFIXES:
        raise FormatError(f"{file} is not a graph file: its name must end in {LISTED}")
    if (dims or constants) and suffix != ".onnx":
        raise UsageError(f"{file}: only an .onnx file can have its dims or inputs fixed on loading")
    if suffix == ".pt2":
        with importing:
            from graphcore.formats.pytorch.loading import load_pt2
        return load_pt2(file)
    if suffix != ".onnx":
        with importing:
            from graphcore.formats.graph_files import read
        return read(file)
    with importing:
        from graphcore.formats.onnx import load_onnx
    return load_onnx(file, constants, dims=dims)
