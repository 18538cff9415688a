"""`OnnxOrigin`, what it takes to import a model again with neither its file nor its weights."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path

from graphcore.formats.onnx.external_data import Reference
from graphcore.ir import Literal, Node, TensorSpec
from graphcore.ir.dtypes import DType
from graphcore.language.autocast import autocast
from graphcore.language.graph import Graph
from graphcore.program.variants import Imported
from graphcore.runtime.locks import importing

Reader = tuple[str, str, int]
"""A parameter's name, the output of a node that reads it, and the number of that input."""


@dataclass(frozen=True, eq=False)
class OnnxOrigin:
    skeleton: bytes
    """The model, without the data of what is `stored`."""
    path: Path | None
    stored: Mapping[int, Node]
    """What each of the model's tensors has become, by its number."""
    external: Mapping[Reference, bytes]
    """The data of its other tensors that lay in other files, which may since have changed."""
    untied: Mapping[Reader, Node]
    fixed: Mapping[str, Node]
    """The constants that the user gave."""
    values: Mapping[str, Node]
    optional: Mapping[str, TensorSpec]
    deciding: Set[str]
    precision: DType
    """That of the `autocast` under which it was loaded."""

    def imported(self, graph: Graph, inputs: Mapping[str, TensorSpec | Literal]) -> Imported:
        with importing:
            from graphcore.formats.onnx.building import build_variant

        with autocast(self.precision):
            return build_variant(self, graph, inputs)
