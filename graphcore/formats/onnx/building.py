"""Parses a model, and gives the graph that the importer builds its inputs, outputs and names."""

from __future__ import annotations

from collections.abc import Container, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
from google.protobuf.message import DecodeError

from graphcore.errors import DTypeError, InputError
from graphcore.formats.errors import FormatError, UnsupportedError, located
from graphcore.formats.onnx import analysis, schemas
from graphcore.formats.onnx.importer import Importer, Scope
from graphcore.formats.onnx.origin import OnnxOrigin
from graphcore.formats.onnx.tensors import read_dtype, read_spec, stored_spec
from graphcore.formats.onnx.weights import BorrowedWeights, Weights, stored_tensors
from graphcore.ir import Dim, Literal, TensorSpec, dims
from graphcore.ir.binding import with_binders
from graphcore.ir.dims import Symbol
from graphcore.ir.signature import Extent, solve_dims
from graphcore.ir.spec import as_size
from graphcore.language import arrays
from graphcore.language.functions.arguments import count_of
from graphcore.language.functions.results import inner_steps
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor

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
        declared = _declared(proto.graph)
    declared = _with_sizes(declared, sizes)
    try:
        return _first_graph(proto, path, declared, constants, untie)
    except FormatError as error:
        named = [size for x in declared.values() for size in x.shape if isinstance(size, Dim)]
        if isinstance(error, UnsupportedError) or len(set(named)) == len(named):
            raise
        with suppress(FormatError):  # A name may stand for sizes that cannot be equal.
            return _first_graph(proto, path, _named_apart(declared), constants, untie)
        raise


def _first_graph(
    proto: Any,
    path: Path | None,
    declared: Mapping[str, TensorSpec],
    constants: Mapping[str, Any],
    untie: bool,
) -> tuple[Graph, bool]:
    graph, stored = Graph(), {tensor.name for tensor in proto.graph.initializer}
    fixed = _fixed(graph, declared, constants)
    with located(str(path or "the model")):
        weights = Weights(graph, proto, path, untie)
        importer = Importer(graph, proto, path, weights)
        _build(importer, proto, fixed, {k: x for k, x in declared.items() if k not in stored})

    tensors = graph.core.tensors
    used = set(with_binders((x.node for x in graph.outputs.values()), tensors.binders))
    weights.freeze(x.node for x in graph.parameters() if x.node not in used)
    graph.core.origin = OnnxOrigin(
        _skeleton(proto if path else deepcopy(proto), weights.made),
        path,
        weights.made,
        weights.untied,
        fixed={name: x.node for name, x in fixed.items()},
        values={name: x.node for name, x in (tensors.named | graph.outputs).items()},
        optional={
            value.name: _optional_spec(value, declared[value.name])
            for value in proto.graph.input
            if value.name in stored and value.name not in fixed
        },
    )
    return graph, not (weights.external.was_read or importer.is_seeded)


@inner_steps()
def build_variant(
    origin: OnnxOrigin, first: Graph, inputs: Mapping[str, TensorSpec | Literal]
) -> Graph:
    """Returns the graph of a model for other `inputs`, on the variables of its `first`."""
    proto = onnx.ModelProto.FromString(origin.skeleton)
    graph = Graph(int(first.core.random.next_seed(_VARIANT_STREAM).generate_state(1)[0]))
    graph.core.lock = first.core.lock
    importer = Importer(graph, proto, origin.path, BorrowedWeights(graph, proto, origin, first))
    importer.is_variant = importer.is_seeded = True
    fixed = {name: graph.core.wrap(node) for name, node in origin.fixed.items()}
    fixed |= {name: graph.constant(x.array) for name, x in inputs.items() if isinstance(x, Literal)}
    _build(importer, proto, fixed, {k: x for k, x in inputs.items() if isinstance(x, TensorSpec)})
    return graph


def _build(
    importer: Importer, proto: Any, fixed: Mapping[str, Tensor], inputs: Mapping[str, TensorSpec]
) -> None:
    graph, values = importer.graph, importer.weights.initializers(proto.graph, [*fixed, *inputs])
    fed = {k: graph.input(k, x.shape, x.dtype) for k, x in inputs.items() if k not in fixed}
    try:
        importer.run(proto.graph.node, scope := Scope({**values, **fixed, **fed}, _opsets(proto)))
    except FormatError as error:
        raise type(error)("; ".join([error.message, *importer.guesses[:1]])) from None
    outputs = {value.name: _output(value, scope) for value in proto.graph.output}
    for folder in importer.constants, importer.variables:
        outputs = {name: folder.guarded(x) for name, x in outputs.items()}
    graph.outputs.update(outputs)
    graph.core.tensors.named |= {k: x for k, x in scope.values.items() if isinstance(x, Tensor)}


def _skeleton(model: Any, made: Container[int]) -> bytes:
    """Strips `model` of the tensors that are `made` and of its notes, and returns what is left."""
    for number, tensor in enumerate(stored_tensors(model)):
        if number in made:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
    for node in analysis.all_nodes(model.graph):
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    return bytes(model.SerializeToString())


def _optional_spec(value: Any, stored: TensorSpec) -> TensorSpec:
    """Returns the type of an input that has an initializer, whose own will do for a vague one."""
    with suppress(FormatError):
        if (spec := read_spec(value)).dtype == stored.dtype:
            return spec
    return stored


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


def _named_apart(declared: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """Gives each axis that has a dim one of its own."""
    return {
        name: TensorSpec(
            [n if isinstance(n, int) else as_size(f"{name}_{at}") for at, n in enumerate(x.shape)],
            x.dtype,
        )
        for name, x in declared.items()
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
