"""Parses a model, and builds its graph: the first, or a variant for other inputs."""

from __future__ import annotations

from collections.abc import Container, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
from google.protobuf.message import DecodeError

from graphcore.errors import DTypeError, GraphError
from graphcore.formats.errors import FormatError, UnsupportedError, located
from graphcore.formats.onnx import analysis, schemas
from graphcore.formats.onnx.external_data import ExternalData, Reference, reference
from graphcore.formats.onnx.importer import Importer, Scope
from graphcore.formats.onnx.inputs import (
    declared_specs,
    fixed_values,
    named_apart,
    optional_spec,
    with_sizes,
)
from graphcore.formats.onnx.origin import OnnxOrigin
from graphcore.formats.onnx.places import declaring
from graphcore.formats.onnx.tensors import read_dtype, stored_spec
from graphcore.formats.onnx.weights import BorrowedWeights, Weights, stored_tensors
from graphcore.ir import Dim, Literal, TensorSpec, ops
from graphcore.ir.binding import with_binders
from graphcore.ir.node import ancestry
from graphcore.language.autocast import autocast_dtype
from graphcore.language.functions.results import inner_steps
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.program.variants import Imported

_VARIANT_STREAM = 3
"""The seeds of variants, which must not repeat the draws of the first graph."""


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
    with located(str(path or "the model")):
        if 0 < _opsets(proto).get("", 0) < schemas.OLDEST_OPSET:
            proto = _lifted(proto)
        declared = declared_specs(proto.graph)
    declared = with_sizes(declared, sizes)
    try:
        return _first_graph(proto, path, declared, constants, untie)
    except FormatError as error:
        named = [size for x in declared.values() for size in x.shape if isinstance(size, Dim)]
        if isinstance(error, UnsupportedError) or len(set(named)) == len(named):
            raise
        with suppress(FormatError):  # A name may stand for sizes that cannot be equal.
            return _first_graph(proto, path, named_apart(declared), constants, untie)
        raise


def _first_graph(
    proto: Any,
    path: Path | None,
    declared: Mapping[str, TensorSpec],
    constants: Mapping[str, Any],
    untie: bool,
) -> tuple[Graph, bool]:
    graph, stored = Graph(), {tensor.name for tensor in proto.graph.initializer}
    fixed = fixed_values(graph, path, declared, constants)
    with located(str(path or "the model")):
        weights = Weights(graph, proto, ExternalData(path), untie)
        importer = Importer(graph, proto, path, weights, is_variant=False)
        inputs = {name: spec for name, spec in declared.items() if name not in stored}
        _, values, deciding = _build(importer, proto, fixed, inputs)

    skeleton = _skeleton(proto if path else deepcopy(proto), weights.made, fixed)
    graph.core.origin = OnnxOrigin(
        bytes(skeleton.SerializeToString()),
        path,
        weights.made,
        _external_data(skeleton, path),
        weights.untied,
        fixed={name: x.node for name, x in fixed.items()},
        values=values,
        optional={
            value.name: optional_spec(value, declared[value.name])
            for value in proto.graph.input
            if value.name in stored and value.name not in fixed
        },
        deciding=deciding,
        precision=autocast_dtype(),
    )
    has_external_data = weights.external.was_read or graph.core.origin.external
    return graph, not (has_external_data or graph.core.random.is_seeded)


@inner_steps()
def build_variant(
    origin: OnnxOrigin, first: Graph, inputs: Mapping[str, TensorSpec | Literal]
) -> Imported:
    """Returns the graph of a model for other `inputs`, on the variables of its `first`."""
    proto, graph = onnx.ModelProto.FromString(origin.skeleton), Graph()
    graph.core.random.derive_from(first.core.random, _VARIANT_STREAM)
    graph.core.lock = first.core.lock
    weights = BorrowedWeights(graph, proto, origin, first)
    importer = Importer(graph, proto, origin.path, weights, is_variant=True)
    fixed = {name: graph.core.wrap(node) for name, node in origin.fixed.items()}
    fixed |= {name: graph.constant(x.array) for name, x in inputs.items() if isinstance(x, Literal)}
    fed = {name: x for name, x in inputs.items() if isinstance(x, TensorSpec)}
    return _build(importer, proto, fixed, fed)


def _build(
    importer: Importer, proto: Any, fixed: Mapping[str, Tensor], inputs: Mapping[str, TensorSpec]
) -> Imported:
    graph, values = importer.graph, importer.weights.initializers(proto.graph, [*fixed, *inputs])
    fed = {}
    for name in (name for name in inputs if name not in fixed):
        with declaring(importer.path, name, "input"):
            fed[name] = graph.input(name, inputs[name].shape, inputs[name].dtype)
    try:
        importer.run(proto.graph.node, scope := Scope({**values, **fixed, **fed}, _opsets(proto)))
    except FormatError as error:
        raise type(error)("; ".join([error.message, *importer.guesses[:1]])) from None
    tensors = graph.core.tensors
    outputs = {value.name: _output(value, scope) for value in proto.graph.output}
    for folder in importer.constants, importer.variables:
        outputs = {name: folder.guarded(x) for name, x in outputs.items()}
    used = set(with_binders((x.node for x in outputs.values()), tensors.binders))
    importer.weights.freeze(x.node for x in graph.parameters() if x.node not in used)
    graph.outputs.update(importer.measured.guarded(outputs))
    tensors.named |= {name: x for name, x in scope.values.items() if isinstance(x, Tensor)}
    sources = ancestry([*tensors.binders.values(), *importer.deciding])
    return Imported(
        graph,
        values={name: x.node for name, x in (tensors.named | graph.outputs).items()},
        deciding={node.attrs["name"] for node in sources if node.op is ops.input_},
    )


def _skeleton(model: Any, made: Container[int], fixed: Container[str]) -> Any:
    """Strips `model` of its notes, and of the tensors that are `made` or `fixed`."""
    replaced = [tensor for tensor in model.graph.initializer if tensor.name in fixed]
    for tensor in *replaced, *(x for at, x in enumerate(stored_tensors(model)) if at in made):
        tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
    for node in analysis.all_nodes(model.graph):
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return model


def _external_data(skeleton: Any, path: Path | None) -> dict[Reference, bytes]:
    """Reads what a variant may need of other files. A fault is left to one that does need it."""
    files, found = ExternalData(path), {}
    for tensor in stored_tensors(skeleton):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            with suppress(GraphError):
                spec = stored_spec(tensor)
                found[reference(tensor, spec)] = files.read(tensor, spec)
    return found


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
