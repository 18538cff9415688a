"""Parses a model, and gives the graph that the importer builds its inputs, outputs and names."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from graphcore.errors import DTypeError, InputError
from graphcore.formats.errors import FormatError, UnsupportedError, located
from graphcore.formats.onnx import schemas
from graphcore.formats.onnx.importer import Importer, Scope
from graphcore.formats.onnx.tensors import read_dtype, read_spec, stored_spec
from graphcore.ir import TensorSpec
from graphcore.ir.node import ancestry
from graphcore.ir.signature import Extent, solve_dims
from graphcore.language import arrays
from graphcore.language.functions.results import inner_steps
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor


def parsed(model: Any, path: Path | None) -> Any:
    """Returns the `ModelProto` that `model` is, or with a `path`, whose bytes it holds."""
    if path is None:
        if not isinstance(model, onnx.ModelProto):
            raise DTypeError(f"a model is a path or a ModelProto, not {type(model).__name__}")
        return model
    try:
        return onnx.ModelProto.FromString(model)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError(f"{path}: it is cut short, damaged, or not an ONNX model") from None


@inner_steps()
def build_graph(
    proto: Any, path: Path | None, constants: Mapping[str, Any], untie: bool
) -> tuple[Graph, bool]:
    """Returns a model's graph, and whether all of its data was in `proto` itself."""
    place = str(path or "the model")
    with located(place):
        opsets = _opsets(proto)
        importer = Importer(proto, path, untie)
        declared = _declared(proto.graph)
    fixed = _fixed(importer.graph, declared, constants)
    with located(place):
        scope = Scope(importer.weights.initializers(proto.graph, but=fixed) | fixed, opsets)
        for name, spec in declared.items():
            if name not in scope.values:
                scope.values[name] = importer.graph.input(name, spec.shape, spec.dtype)
        importer.run(proto.graph.node, scope)
        outputs = {value.name: _output(value, scope) for value in proto.graph.output}
        for folder in importer.constants, importer.variables:
            outputs = {name: folder.guarded(x) for name, x in outputs.items()}

    graph = importer.graph
    graph.outputs.update(outputs)
    graph.core.tensors.named.update({name: x for name, x in scope.values.items() if x is not None})
    used = set(ancestry(x.node for x in outputs.values()))
    importer.weights.freeze(x.node for x in graph.parameters() if x.node not in used)
    return graph, not importer.weights.external.was_read


def _opsets(model: Any) -> dict[str, int]:
    if not (model.graph.output and model.opset_import):
        lacks = "opset" if model.graph.output else "outputs" if model.graph.node else "graph"
        raise FormatError(f"it has no {lacks}, so it is cut short, damaged, or not an ONNX model")
    opsets, newest = schemas.read_opsets(model.opset_import), onnx.defs.onnx_opset_version()
    if opsets.get("", 0) > newest:
        raise UnsupportedError(
            f"it needs opset {opsets['']}, and the installed onnx package knows up to {newest}"
        )
    return opsets


def _declared(graph: Any) -> dict[str, TensorSpec]:
    """Returns the type of each initializer and input. Old models list some as both."""
    specs = {}
    for tensor in graph.initializer:
        with located(f"the initializer {tensor.name!r}"):
            specs[tensor.name] = stored_spec(tensor)
    initializers = set(specs)
    for value in (value for value in graph.input if value.name not in initializers):
        with located(f"the input {value.name!r}"):
            if value.name in specs:
                raise FormatError("it is defined twice")
            specs[value.name] = read_spec(value)
    return specs


def _fixed(
    graph: Graph, declared: Mapping[str, TensorSpec], constants: Mapping[str, Any]
) -> dict[str, Tensor]:
    fixed = {}
    for name, value in constants.items():
        if name not in declared:
            raise InputError(f"constants: the model has no input or initializer named {name!r}")
        what = f"the constant {name!r}"
        array = arrays.fit(value, declared[name].dtype, what)
        solve_dims([Extent(what, declared[name], array.shape)], {})
        fixed[name] = graph.constant(array)
    return fixed


def _output(value: Any, scope: Scope) -> Tensor:
    with located(f"the output {value.name!r}"):
        if value.type.WhichOneof("value") not in (None, "tensor_type"):
            raise UnsupportedError("only tensors are supported")
        result, code = scope.result(value.name), value.type.tensor_type.elem_type
        if code and read_dtype(code) != result.dtype:
            raise FormatError(f"it is declared as {read_dtype(code)}, but is {result.spec}")
        return result
