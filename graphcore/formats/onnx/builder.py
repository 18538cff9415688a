"""Walks ONNX nodes, and builds each by the rule for its op or by expanding its function."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, helper

from graphcore.formats import limits
from graphcore.formats.errors import FormatError
from graphcore.formats.onnx import schemas, survey
from graphcore.formats.onnx.call import Call
from graphcore.formats.onnx.errors import UnsupportedError, located
from graphcore.formats.onnx.external_data import ExternalData, Range
from graphcore.formats.onnx.folding import Folder
from graphcore.formats.onnx.ops import RULES
from graphcore.formats.onnx.tensors import read_array, stored_spec
from graphcore.graph import Graph
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.source import Source, attributed_to, current_source
from graphcore.tensor import Tensor

Inputs = Sequence[Tensor | None]


@dataclass(frozen=True)
class Scope:
    """What the nodes of a graph, a subgraph or a function can refer to."""

    values: MutableMapping[str, Tensor | None]
    """None is an input of a function that its caller omits."""
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those of the node whose function this is."""
    depth: int = 0

    def read(self, name: str) -> Tensor | None:
        if name and name not in self.values:
            raise FormatError(f"nothing defines the value {name!r}")
        return self.values[name] if name else None

    def result(self, name: str) -> Tensor:
        if (value := self.read(name)) is None:
            raise FormatError(f"the output {name!r} has no value")
        return value


class Builder:
    """Builds one model into `graph`."""

    def __init__(self, model: Any, path: Path | None) -> None:
        self.graph, self._path = Graph(), path
        self.constants = Folder(self.graph, read_variables=False)
        self.weights = Folder(self.graph, read_variables=True)
        self._functions = {survey.function_key(f, f.name): f for f in model.functions}
        self._findings = survey.survey(model, self._functions)
        self._built, self._external = 0, ExternalData(path)
        self._shared: dict[tuple[Range, bool], Tensor] = {}
        if self._findings.blocked:
            raise self._findings.refusal()

    def initializers(self, graph: Any, but: Iterable[str] = ()) -> dict[str, Tensor | None]:
        """Weights as parameters, and the rest as constants."""
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        values: dict[str, Tensor | None] = {}
        skipped = set(but)
        for tensor in (tensor for tensor in graph.initializer if tensor.name not in skipped):
            with located(f"the initializer {tensor.name!r}"):
                if tensor.name in values:
                    raise FormatError("it is defined twice")
                values[tensor.name] = self._stored(tensor, may_train=True)
        return values

    def _stored(self, tensor: Any, may_train: bool) -> Tensor:
        """Those that name the same external data are one tensor, as tied weights are."""

        def read() -> Tensor:
            array = read_array(tensor, self._external)
            if may_train and _is_weight(tensor.name, array):
                return self.graph.parameter(tensor.name, array)
            return self.graph.constant(array)

        if tensor.data_location != TensorProto.EXTERNAL:
            return read()
        key = self._external.locate(tensor, stored_spec(tensor)), may_train
        if key not in self._shared:
            self._shared[key] = read()
        return self._shared[key]

    def freeze(self, nodes: Iterable[Node]) -> None:
        """Makes the parameters among `nodes` state, which is not trained."""
        for node in nodes:
            if node.op is ops.variable:
                self.graph._slots[node].trainable = False

    def reserve(self, nodes: int) -> None:
        """Raises if so many more nodes would be too many. A loop asks before it is unrolled."""
        limits.check("the number of nodes", self._built + nodes, limits.MAX_NODES)

    def spend(self, nodes: int) -> None:
        """Counts so many more nodes. A rule that makes many calls it before it makes them."""
        self.reserve(nodes)
        self._built += nodes

    def run(self, nodes: Sequence[Any], scope: Scope) -> None:
        """Adds the outputs of `nodes` to `scope`."""
        limits.check("the depth of subgraphs and functions", scope.depth, limits.MAX_NESTING)
        self.spend(len(nodes) or 1)  # Even an empty body must not loop for ever.
        for at in survey.in_order(nodes):
            node = nodes[at]
            label = node.name or next(filter(None, node.output), "")
            with located(f"{survey.printable(node.op_type)} {label!r}"):
                # What a function or a branch makes belongs to the model's own node.
                own = Source(str(self._path or "model"), at + 1, survey.printable(label))
                with attributed_to(current_source() if scope.depth else own):
                    self._define(node, self._outputs(node, scope), scope)

    def _define(self, node: Any, results: Inputs, scope: Scope) -> None:
        for at, name in enumerate(node.output):
            if not name:
                continue
            if at >= len(results) or (result := results[at]) is None:
                raise UnsupportedError(f"its output {name!r} is not supported")
            if name in scope.values and not scope.depth:
                raise FormatError(f"the value {name!r} is defined twice")
            limits.check_spec(result.spec)
            scope.values[name] = self.constants.folded(result)

    def _outputs(self, node: Any, scope: Scope) -> Inputs:
        inputs, given = [scope.read(name) for name in node.input], _attributes(node, scope)
        if function := self._functions.get(survey.function_key(node, node.op_type)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._expanded(function, inputs, defaults | given, scope)
        if (schema := survey.schema_of(node, scope.opsets)) is None:
            self._findings.unsupported.add(survey.op_name(node, scope.opsets))
            raise self._findings.refusal()
        attributes = schemas.checked_attributes(schema, given)
        schemas.check_signature(schema, inputs, len(node.output))
        if not schema.domain and node.op_type == "Constant" and given.keys() == {"value"}:
            return [self._stored(given["value"].t, may_train=False)]
        if not schema.domain and (rule := RULES.get(node.op_type)):
            values = {name: self._decoded(value, scope) for name, value in attributes.items()}
            named = {formal.name: x for formal, x in zip(schema.inputs, inputs, strict=False)}
            call = Call(self, node.op_type, schema.since_version, values, named, node.output)
            if (results := rule(call, *inputs)) is not None:
                return [results] if isinstance(results, Tensor) else results
        names = [name if x is not None else "" for name, x in zip(node.input, inputs, strict=True)]
        plain = NodeProto(op_type=node.op_type, input=names, output=node.output)
        plain.attribute.extend(given.values())
        body = schemas.body_of(schema, plain, scope.opsets[schema.domain], inputs)
        if body is None:
            raise UnsupportedError("it is not supported with these inputs and attributes")
        return self._expanded(body, inputs, attributes, scope)

    def _expanded(
        self, function: Any, inputs: Inputs, attributes: Mapping[str, Any], caller: Scope
    ) -> Inputs:
        if len(inputs) > len(function.input):
            raise FormatError(f"it cannot take {len(inputs)} inputs")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**caller.opsets, **schemas.read_opsets(function.opset_import)}
        scope = Scope(values, opsets, attributes, caller.depth + 1)
        self.run(function.node, scope)
        return [values.get(name) for name in function.output]

    def _decoded(self, attribute: Any, scope: Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.TENSOR:
                return read_array(value, self._external)
            case AttributeProto.GRAPH:
                return Subgraph(self, value, scope)
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value


class Subgraph:
    """A branch or the body of a loop. Each call builds it again, on the same weights."""

    def __init__(self, builder: Builder, proto: Any, scope: Scope) -> None:
        self._builder, self._proto, self._scope = builder, proto, scope
        self._initializers: dict[str, Tensor | None] | None = None
        self.nodes = len(proto.node)

    def inputs_behind(self, output: int) -> set[int]:
        """The places of the inputs that an output may depend on."""
        proto = self._proto
        needed = {value.name for value in proto.output[output : output + 1]}
        for at in reversed(list(survey.in_order(proto.node))):
            node = proto.node[at]
            if needed.intersection(node.output):
                if any(attribute.type == AttributeProto.GRAPH for attribute in node.attribute):
                    return set(range(len(proto.input)))  # A subgraph may read any of them.
                needed.update(filter(None, node.input))
        return {at for at, value in enumerate(proto.input) if value.name in needed}

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        proto, outer = self._proto, self._scope
        if self._initializers is None:
            self._initializers = self._builder.initializers(proto)
        if len(inputs) != len(proto.input):
            raise FormatError(f"its subgraph takes {len(proto.input)} inputs, not {len(inputs)}")
        own: dict[str, Tensor | None] = {
            value.name: x for value, x in zip(proto.input, inputs, strict=True)
        }
        values = ChainMap(own, self._initializers, outer.values)
        scope = replace(outer, values=values, depth=outer.depth + 1)
        self._builder.run(proto.node, scope)
        return [scope.result(value.name) for value in proto.output]


def _is_weight(name: str, array: Array) -> bool:
    """Exporters also make initializers of exponents, scales and masks, which are not trained."""
    # PyTorch gives some of its scalars an axis, but never a weight's name.
    is_scalar = not array.ndim or (array.size == 1 and re.fullmatch(r"val_\d+", name))
    is_floats = dtypes.is_float(array.dtype) and array.size > 0
    return is_floats and not is_scalar and not np.isinf(array).any()


def _attributes(node: Any, scope: Scope) -> dict[str, Any]:
    """A node's attributes, with those that refer to its function's filled in or left out."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            copy = found[attribute.name] = AttributeProto()
            copy.CopyFrom(scope.attributes[attribute.ref_attr_name])
            copy.name = attribute.name
    return found
