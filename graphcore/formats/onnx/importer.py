"""Walks ONNX nodes, and builds each by the rule for its op or by expanding its function."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from graphcore.formats.errors import FormatError, UnsupportedError, located
from graphcore.formats.onnx import analysis, schemas
from graphcore.formats.onnx.context import Context
from graphcore.formats.onnx.elements import Elements, Unknown
from graphcore.formats.onnx.errors import check_outside_body
from graphcore.formats.onnx.folding import ConstantFolder
from graphcore.formats.onnx.integers import Dequantized
from graphcore.formats.onnx.measured import Measured
from graphcore.formats.onnx.microsoft import VENDORS
from graphcore.formats.onnx.microsoft.table import Vendor
from graphcore.formats.onnx.ops import RULES
from graphcore.formats.onnx.places import named, place_in
from graphcore.formats.onnx.tensors import read_array
from graphcore.formats.onnx.upcasting import AS_DECLARED, Upcaster
from graphcore.formats.onnx.weights import Weights
from graphcore.ir import Node, Size, dtypes, limits
from graphcore.ir.dtypes import FLOAT32, INT64, Array, DType
from graphcore.ir.node import ancestry, recording
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, TensorList
from graphcore.source import Source, attributed_to, current_source

Value = Tensor | TensorList
Inputs = Sequence[Any]
"""Each is a `Value`, or None if it is omitted."""

_SHAPE_READERS = (
    "EyeLike",
    "RandomNormalLike",
    "RandomUniformLike",
    "SequenceLength",
    "Shape",
    "Size",
)


@dataclass(frozen=True)
class Scope:
    """What the nodes of a graph, a subgraph or a function can refer to."""

    values: MutableMapping[str, Any]
    """None is an input of a function that its caller omits."""
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Those of the node whose function this is."""
    depth: int = 0
    in_function: bool = False
    """A function reads what its caller gave it, and never an initializer."""

    def read(self, name: str) -> Any:
        if name and name not in self.values:
            raise FormatError(f"nothing defines the value {name!r}")
        return self.values[name] if name else None

    def result(self, name: str) -> Any:
        if (value := self.read(name)) is None:
            raise FormatError(f"the output {name!r} has no value")
        return value


class Importer:
    """Builds one model into `graph`."""

    def __init__(
        self, graph: Graph, model: Any, path: Path | None, weights: Weights, *, is_variant: bool
    ) -> None:
        self.graph, self.path = graph, path
        self.constants = ConstantFolder(self.graph, may_read=lambda _: False)
        self.variables = ConstantFolder(self.graph, may_read=weights.may_fold)
        self.elements, self.upcaster = Elements(self.constants), Upcaster(self.constants.folded)
        self._scalars: dict[Unknown, Node] = {}
        self._bound: dict[Node, Size] = {}
        self.measured = Measured()
        self.dequantized: dict[Node, Dequantized] = {}
        self.scaled: dict[Node, tuple[Tensor, Tensor]] = {}
        """The counts and the scale of each dequantised tensor, and of each product of two."""
        self.deciding: list[Node] = []
        """What the sizes that are assumed depend on. A variant may have these as constants."""
        self.guesses: list[str] = []
        """What was assumed of the sizes, and may be why a later node fails."""
        self.is_variant = is_variant
        """Whether it is to allow for sizes that the first graph rules out for the sake of speed."""
        self._functions = {analysis.function_key(f, f.name): f for f in model.functions}
        self._summary = analysis.summarize(model, self._functions)
        self.weights, self._built = weights, 0
        if self._summary.blocked:
            raise self._summary.error()

    def known(self, x: Tensor) -> Array | None:
        """Returns the value of `x` if it folds now, and pins any weights that it comes from."""
        value = self.constants.value(x.node)
        if value is None and (value := self.variables.value(x.node)) is not None:
            self.weights.pin(ancestry([x.node]))
        return value

    def scalar(self, element: Unknown) -> Tensor:
        """Returns an element as an int64: the same tensor each time, so that it is bound once."""
        if (node := self._scalars.get(element)) is None:
            node = self.graph.core.wrap(element.node).ravel()[element.at].astype(INT64).node
            if recording.get() is None:
                self._scalars[element] = node
        return self.graph.core.wrap(node)

    def bound(self, op: str, count: Tensor) -> Size:
        """Returns the size that a tensor of one integer stands for."""
        if (value := self.constants.value(count.node)) is not None:
            size: Size = value.item()
            return size
        check_outside_body()
        if count.node not in self._bound:
            node = count.reshape(()).astype(INT64).node
            self._bound[count.node] = self.graph.core.tensors.bound_dim(op, node)
        return self._bound[count.node]

    def check_budget(self, nodes: int) -> None:
        """Raises if so many more nodes would be too many. A loop asks before it is unrolled."""
        limits.check("the number of nodes", self._built + nodes, limits.MAX_NODES)

    def count_nodes(self, nodes: int) -> None:
        """Counts so many more nodes. A rule that makes many calls it before it makes them."""
        self.check_budget(nodes)
        self._built += nodes

    def run(self, nodes: Sequence[Any], scope: Scope) -> None:
        """Adds the outputs of `nodes` to `scope`."""
        limits.check("the depth of subgraphs and functions", scope.depth, limits.MAX_NESTING)
        self.count_nodes(len(nodes) or 1)  # Even an empty body must not loop for ever.
        for at in analysis.toposort(nodes):
            node = nodes[at]
            label = node.name or next(filter(None, node.output), "")
            with (
                located(f"{analysis.printable(node.op_type)} {label!r}"),
                attributed_to(self._source(node, at + 1, label, scope)),
                self._defining(node, scope),
            ):
                self._define(node, self._outputs(node, scope), scope)

    def _source(self, node: Any, number: int, label: str, scope: Scope) -> Source | None:
        """What a function or a subgraph makes has the place of the main graph's node."""
        if scope.in_function:
            return current_source()
        place = current_source() if scope.depth else place_in(self.path, label, number)
        return named(place, label, node.op_type, node.output)

    def _defining(self, node: Any, scope: Scope) -> AbstractContextManager[None]:
        if scope.depth:
            return nullcontext()
        return self.measured.defining(filter(None, node.output), analysis.names_read(node))

    def _define(self, node: Any, results: Inputs, scope: Scope) -> None:
        for at, name in enumerate(node.output):
            if not name:
                continue
            if at >= len(results) or (result := results[at]) is None:
                raise UnsupportedError(f"its output {name!r} is not supported")
            if name in scope.values and not scope.depth:
                raise FormatError(f"the value {name!r} is defined twice")
            if not isinstance(result, TensorList):
                limits.check_spec(result.spec)
                result = self.upcaster.folded(result)
            scope.values[name] = result

    def _inputs(self, node: Any, scope: Scope) -> Inputs:
        return [
            self.weights.for_reader(x, node, at)
            if isinstance(x, Tensor) and not scope.in_function
            else x
            for at, x in enumerate(map(scope.read, node.input))
        ]

    def _outputs(self, node: Any, scope: Scope) -> Inputs:
        inputs, given = self._inputs(node, scope), _attributes(node, scope)
        if function := self._functions.get(analysis.function_key(node, node.op_type)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._expanded(function, inputs, defaults | given, scope)
        if vendor := VENDORS.get(analysis.vendor_key(node)):
            return self._by_vendor(node, vendor, inputs, given, scope)
        if (schema := analysis.schema_of(node, scope.opsets)) is None:
            self._summary.unsupported.add(analysis.op_name(node, scope.opsets))
            raise self._summary.error()
        attributes = schemas.checked_attributes(schema, given)
        schemas.check_signature(schema, inputs, len(node.output))
        if not schema.domain and node.op_type == "Constant" and given.keys() == {"value"}:
            return [self.weights.stored(given["value"].t, may_train=False)]
        if not schema.domain and node.op_type in RULES:
            values = {name: self._decoded(value, scope) for name, value in attributes.items()}
            if (results := self._by_rule(node, schema, inputs, values)) is not None:
                return results
        names = [name if x is not None else "" for name, x in zip(node.input, inputs, strict=True)]
        plain = NodeProto(op_type=node.op_type, input=names, output=node.output)
        plain.attribute.extend(given.values())
        body = schemas.body_of(schema, plain, scope.opsets[schema.domain], inputs)
        if body is None:
            raise UnsupportedError("it is not supported with these inputs and attributes")
        return self._expanded(body, inputs, attributes, scope)

    def _by_rule(
        self, node: Any, schema: Any, inputs: Inputs, attributes: Mapping[str, Any]
    ) -> Inputs | None:
        """Builds the outputs by the op's rule, which gets float32 in place of 16-bit floats."""
        if node.op_type in _SHAPE_READERS:
            self.measured.add(*(inputs[0] if isinstance(inputs[0], TensorList) else inputs))
        halves: Mapping[int, DType] = {}
        if node.op_type not in AS_DECLARED and "Sequence" not in node.op_type:
            halves = schemas.half_outputs(schema, inputs, len(node.output))
            inputs = [None if x is None else self.upcaster.upcast(x) for x in inputs]
        by_name = {formal.name: x for formal, x in zip(schema.inputs, inputs, strict=False)}
        ctx = Context(self, node.op_type, schema.since_version, attributes, by_name, node.output)
        if (results := RULES[node.op_type](ctx, *inputs)) is None:
            return None
        found: Inputs = [results] if isinstance(results, Value) else results
        return [
            self.upcaster.downcast(y, halves[at]) if y is not None and at in halves else y
            for at, y in enumerate(found)
        ]

    def _by_vendor(
        self, node: Any, vendor: Vendor, inputs: Inputs, given: Mapping[str, Any], scope: Scope
    ) -> Inputs:
        """Builds an op that has no schema. Its results take the dtype of any 16-bit input."""
        attributes = vendor.checked({k: self._decoded(x, scope) for k, x in given.items()}, inputs)
        half = next((x.dtype for x in inputs if x is not None and dtypes.is_half(x.dtype)), None)
        inputs = [None if x is None else self.upcaster.upcast(x) for x in inputs]
        results = vendor.rule(Context(self, node.op_type, 1, attributes, {}, node.output), *inputs)
        return [
            self.upcaster.downcast(y, half) if half and y is not None and y.dtype == FLOAT32 else y
            for y in ([results] if isinstance(results, Tensor) else results or ())
        ]

    def _expanded(
        self, function: Any, inputs: Inputs, attributes: Mapping[str, Any], caller: Scope
    ) -> Inputs:
        if len(inputs) > len(function.input):
            raise FormatError(f"it cannot take {len(inputs)} inputs")
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**caller.opsets, **schemas.read_opsets(function.opset_import)}
        scope = Scope(values, opsets, attributes, caller.depth + 1, in_function=True)
        self.run(function.node, scope)
        return [values.get(name) for name in function.output]

    def _decoded(self, attribute: Any, scope: Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.TENSOR:
                return read_array(value, self.weights.external)
            case AttributeProto.GRAPH:
                return Subgraph(self, value, scope)
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value


class Subgraph:
    """A branch or the body of a loop. Each call builds it again, on the same weights."""

    def __init__(self, importer: Importer, proto: Any, scope: Scope) -> None:
        self._importer, self._proto, self._scope = importer, proto, scope
        self._initializers: dict[str, Tensor | None] | None = None
        self.nodes = len(proto.node)

    def __call__(self, *inputs: Any) -> list[Any]:
        proto, outer = self._proto, self._scope
        if self._initializers is None:
            self._initializers = self._importer.weights.initializers(proto)
        if len(inputs) != len(proto.input):
            raise FormatError(f"its subgraph takes {len(proto.input)} inputs, not {len(inputs)}")
        own = {value.name: x for value, x in zip(proto.input, inputs, strict=True)}
        values = ChainMap[str, Any](dict(own), self._initializers, outer.values)
        scope = replace(outer, values=values, depth=outer.depth + 1)
        self._importer.run(proto.node, scope)
        return [scope.result(value.name) for value in proto.output]


def _attributes(node: Any, scope: Scope) -> dict[str, Any]:
    """Returns a node's attributes, with references to its function's resolved or left out."""
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            copy = found[attribute.name] = AttributeProto()
            copy.CopyFrom(scope.attributes[attribute.ref_attr_name])
            copy.name = attribute.name
    return found
