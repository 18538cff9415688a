"""Several results of one node: the node is a tuple, and a `result` reads each part."""

from __future__ import annotations

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir.node import Node
from graphcore.ir.op import Kind, primitive
from graphcore.ir.spec import TensorSpec, TupleSpec


@primitive(Kind.PLACEHOLDER)
def tuple_(*parts: TensorSpec) -> TensorSpec:
    """Its operands together: what a decomposition with several results returns."""
    return TupleSpec(parts)


tuple_.derivative(lambda gradients, y, *parts: gradients)


@primitive(Kind.RESULT)
def result(whole: TensorSpec, *, index: int) -> TensorSpec:
    """The part of a tuple at `index`."""
    if not isinstance(whole, TupleSpec):
        raise DTypeError(f"result: needs a tuple, not {whole}")
    if not 0 <= index < len(whole.parts):
        raise ShapeError(f"result: there is no index {index} among {len(whole.parts)} results")
    return whole.parts[index]


result.derivative(lambda g, y, whole, index: g)


def producer(node: Node) -> Node:
    """The node whose op gives the value of `node`: itself, or the tuple that it is a result of."""
    return node.operands[0] if node.op is result else node


def unpacked(node: Node) -> list[Node]:
    """Each result of `node`: itself, unless it is a tuple."""
    if not isinstance(node.spec, TupleSpec):
        return [node]
    return [result(node, index=at) for at in range(len(node.spec.parts))]
