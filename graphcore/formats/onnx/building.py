"""Parses a model, and gives the graph that the importer builds its inputs, outputs and names."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
from google.protobuf.message import DecodeError

from graphcore.errors import DTypeError, InputError
from graphcore.formats.errors import FormatError, UnsupportedError, located
from graphcore.formats.onnx import schemas
from graphcore.formats.onnx.importer import Importer, Scope
from graphcore.formats.onnx.tensors import read_dtype, read_spec, stored_spec
from graphcore.ir import TensorSpec, dims
from graphcore.ir.binding import with_binders
from graphcore.ir.dims import Symbol
from graphcore.ir.signature import Extent, solve_dims
from graphcore.language import arrays
from graphcore.language.functions.arguments import count_of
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
    proto: Any,
    path: Path | None,
    constants: Mapping[str, Any],
    sizes: Mapping[str, int],
    untie: bool,
) -> tuple[Graph, bool]:
    """Returns a model's graph, and whether `proto` alone says all of it, with no seed."""
    place = str(path or "the model")
    with located(place):
        if 0 < _opsets(proto).get("", 0) < schemas.OLDEST_OPSET:
            proto = _lifted(proto)
        opsets = _opsets(proto)
        importer = Importer(proto, path, untie)
        declared = _declared(proto.graph)
    declared = _with_sizes(declared, sizes)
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
    graph.core.tensors.named |= {k: x for k, x in scope.values.items() if isinstance(x, Tensor)}
    used = set(with_binders((x.node for x in outputs.values()), graph.core.tensors.binders))
    importer.weights.freeze(x.node for x in graph.parameters() if x.node not in used)
    return graph, not (importer.weights.external.was_read or importer.is_seeded)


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


def _lifted(model: Any) -> Any:
    """Returns an old model at the oldest opset that has rules."""
    try:
        onnx.checker.check_model(model)  # The converter takes for granted that it is well formed.
        return onnx.version_converter.convert_version(model, schemas.OLDEST_OPSET)
    except Exception as error:
        raise UnsupportedError(
            f"its opset is below {schemas.OLDEST_OPSET}, and onnx cannot convert it: "
            + " ".join(str(error).split())
        ) from None


def _with_sizes(
    declared: Mapping[str, TensorSpec], sizes: Mapping[str, int]
) -> dict[str, TensorSpec]:
    known = dims.symbols(size for spec in declared.values() for size in spec.shape)
    if unknown := sizes.keys() - known:
        listed = ", ".join(map(repr, sorted(known))) or "none"
        raise InputError(f"dims: {min(unknown, key=str)!r} is not a dim; the model has {listed}")
    values: Any = {Symbol(name): count_of("dims", name, size) for name, size in sizes.items()}
    return {
        name: TensorSpec([dims.substitute(size, values) for size in spec.shape], spec.dtype)
        for name, spec in declared.items()
    }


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
        if not isinstance(result, Tensor):
            raise FormatError("it is declared as a tensor, but is a sequence")
        if code and read_dtype(code) != result.dtype:
            raise FormatError(f"it is declared as {read_dtype(code)}, but is {result.spec}")
        return result
