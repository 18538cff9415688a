"""Looks up each version of an op in the onnx package: its signature, and any function body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from graphcore.formats.errors import FormatError
from graphcore.formats.onnx.tensors import CODES, type_name
from graphcore.ir import dtypes
from graphcore.ir.dtypes import DType
from graphcore.language.tensor import Tensor, TensorList

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""An op that changes after this may mean something else, so it is refused until it is reviewed."""


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)


def read_opsets(imports: Iterable[Any]) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in imports}


@cache
def find(op: str, domain: str, opset: int) -> Any:
    """Returns the schema that holds at `opset`, or None."""
    try:
        return defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def is_reviewed(schema: Any) -> bool:
    """Whether this version of an op holds at some opset from the oldest to the newest."""
    oldest = find(schema.name, schema.domain, OLDEST_OPSET)
    first = oldest.since_version if oldest and not schema.domain else 0
    return bool(first <= schema.since_version <= NEWEST_OPSET)


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, node: Any, opset: int, inputs: Sequence[Tensor | None]) -> Any:
    """Returns the function that defines an op for these inputs, or None."""

    def nearest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_function:
        text = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    else:
        version = nearest(schema.context_dependent_function_opset_versions)
        types = [_type_proto(x).SerializeToString() for x in inputs]
        try:
            text = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except (RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise FormatError(" ".join(str(error).split())) from None
    body = onnx.FunctionProto.FromString(text)
    return body if body.node else None


def _type_proto(x: Tensor | TensorList | None) -> Any:
    if x is None:
        return onnx.TypeProto()
    if isinstance(x, TensorList):
        return helper.make_sequence_type_proto(_type_proto(x[0] if x else None))
    shape = [size if isinstance(size, int) else str(size) for size in x.shape]
    return helper.make_tensor_type_proto(CODES[x.dtype], shape)


def checked_attributes(schema: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Checks `given` against the schema, and adds the defaults of the other attributes."""
    declared = schema.attributes
    for name, attribute in given.items():
        if name not in declared:
            raise FormatError(f"version {schema.since_version} has no attribute {name!r}")
        if attribute.type != (kind := int(declared[name].type)):
            needed = AttributeProto.AttributeType.Name(kind).lower()
            raise FormatError(f"the attribute {name!r} must be of the type {needed}")
    for name, attribute in declared.items():
        if attribute.required and name not in given:
            raise FormatError(f"the attribute {name!r} is missing")
    defaults = {name: attribute.default_value for name, attribute in declared.items()}
    return {name: default for name, default in defaults.items() if default.type} | dict(given)


def half_outputs(schema: Any, inputs: Sequence[Tensor | None], outputs: int) -> dict[int, DType]:
    """Returns the dtypes of the outputs that take a 16-bit type from an input, by position."""
    halves = {
        _formal(schema.inputs, at).type_str: x.dtype
        for at, x in enumerate(inputs)
        if x is not None and dtypes.is_half(x.dtype)
    }
    types = (_formal(schema.outputs, at).type_str for at in range(outputs if halves else 0))
    return {at: halves[name] for at, name in enumerate(types) if name in halves}


def _formal(formals: Sequence[Any], at: int) -> Any:
    """Returns the declaration of an input or an output. The last may be variadic."""
    return formals[min(at, len(formals) - 1)]


def check_signature(schema: Any, inputs: Sequence[Any], outputs: int) -> None:
    """Raises unless the inputs have the number and the types that the op takes."""
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise FormatError(f"it cannot take {len(inputs)} inputs")
    if not schema.min_output <= outputs <= schema.max_output:
        raise FormatError(f"it cannot give {outputs} outputs")
    formals, bound = schema.inputs, dict[str, Tensor]()
    for at, x in enumerate(inputs):
        formal = _formal(formals, at)
        if x is None:
            if formal.option != defs.OpSchema.FormalParameterOption.Optional:
                raise FormatError(f"the input {formal.name} is missing")
        elif isinstance(x, TensorList):
            if not any(kind.startswith("seq") for kind in formal.types):
                raise FormatError(f"the input {formal.name} cannot be a sequence")
        elif f"tensor({type_name(CODES[x.dtype])})" not in formal.types:
            raise FormatError(f"the input {formal.name} cannot be {x.spec}")
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, x).dtype != x.dtype:
            raise FormatError(f"{bound[formal.type_str].spec} and {x.spec} must have one dtype")
