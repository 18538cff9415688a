"""The intermediate representation: immutable nodes, their types, and the ops that make them."""

from graphcore.ir import ops
from graphcore.ir.dims import Dim, Size
from graphcore.ir.module import Group, Member, Module
from graphcore.ir.node import Node
from graphcore.ir.op import Composite, Kind, Op
from graphcore.ir.region import Region
from graphcore.ir.spec import Literal, Shape, TensorSpec, TupleSpec

__all__ = [
    "Composite",
    "Dim",
    "Group",
    "Kind",
    "Literal",
    "Member",
    "Module",
    "Node",
    "Op",
    "Region",
    "Shape",
    "Size",
    "TensorSpec",
    "TupleSpec",
    "ops",
]
