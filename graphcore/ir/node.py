"""`Node`, one immutable value of a computation, and the walk over a graph of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from graphcore.ir import lineage
from graphcore.ir.dims import Dim
from graphcore.ir.region import Region
from graphcore.ir.spec import Shape, TensorSpec, TupleSpec

if TYPE_CHECKING:
    from graphcore.ir.constraints import Constraint
    from graphcore.ir.dtypes import DType
    from graphcore.ir.op import Op
    from graphcore.source import Source


Vertex = TypeVar("Vertex")

recording: ContextVar[set[Node] | None] = ContextVar("recording", default=None)
"""Gets each node that is made, while a body is being traced."""


def _operator(name: str, swap: bool = False) -> Callable[[Node, Node | float], Node]:
    def method(self: Node, other: Node | float) -> Node:
        from graphcore.ir.ops import BY_NAME  # The ops are themselves written with nodes.

        return BY_NAME[name](other, self) if swap else BY_NAME[name](self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    """An op applied to operands. Calling an `Op` makes one; nodes compare by identity.

    The operators let rules and derivatives read as algebra. Unlike a `Tensor`'s they neither
    broadcast nor promote: the other operand is a node of the same spec, or a Python number.
    """

    op: Op
    operands: tuple[Node, ...]
    attrs: Mapping[str, Any]
    spec: TensorSpec
    source: Source | None
    constraints: tuple[Constraint, ...] = ()
    id: int = field(default_factory=itertools.count().__next__)
    """A label, for people and for `Tensor.id`. Ids have no order."""
    depth: int = field(init=False)
    """The length of the longest path to it from a node with no operands."""

    def __post_init__(self) -> None:
        depth = 0
        for operand in self.operands:  # Every pass makes nodes, and `max` takes thrice as long.
            if operand.depth >= depth:
                depth = operand.depth + 1
        object.__setattr__(self, "depth", depth)
        if (made := recording.get()) is not None:
            made.add(self)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> Node:
        from graphcore.ir.ops import neg

        return neg(self)

    def __repr__(self) -> str:
        return f"<{self.op.name} #{self.id} : {self.spec}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Its copy gets an id of its own. List operands first, or a deep graph overflows."""
        fields = self.op, self.operands, self.op.portable(self.attrs), self.spec, self.source
        return _restored, (*fields, self.constraints)

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def is_tuple(self) -> bool:
        """Whether it has several results, which only `ops.result` may read."""
        return type(self.spec) is TupleSpec

    @property
    def regions(self) -> dict[str, Region]:
        """The bodies among its attributes, by name."""
        return {name: value for name, value in self.attrs.items() if type(value) is Region}

    def with_operands(self, operands: Iterable[Node]) -> Node:
        """The same op on other operands of the same specs, or this node if none differs."""
        operands = tuple(operands)
        if operands == self.operands:
            return self
        return self.copied(operands)

    def copied(self, operands: Iterable[Node]) -> Node:
        """As `with_operands`, but always a new node."""
        copy = Node(self.op, tuple(operands), self.attrs, self.spec, self.source, self.constraints)
        if record := lineage.current.get():
            record.add(self, copy)
        return copy

    def sizes(self) -> Iterator[Dim]:
        """The dim expressions in its shape and its attributes."""
        for value in (self.shape, *self.attrs.values()):
            if type(value) is Region:
                yield from value.sizes
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Dim):
                    yield item

    def key(self) -> tuple[Hashable, ...]:
        """Returns a key that is equal for nodes that must compute the same value."""
        if not self.attrs:
            return self.op, self.operands
        # As keys, 0.0 and -0.0 are equal.
        attrs = [repr(item) if isinstance(item, float) else item for item in self.attrs.values()]
        return self.op, self.operands, *self.attrs, *attrs


def _restored(op: Op, operands: Any, attrs: Any, spec: TensorSpec, *rest: Any) -> Node:
    if type(spec) is TensorSpec:  # A call's fast path needs the very dtype that arrays have.
        spec = TensorSpec(spec.shape, spec.dtype.name)
    return Node(op, operands, attrs, spec, *rest)


def ancestry(
    roots: Iterable[Vertex], operands: Callable[[Vertex], Iterable[Vertex]] = attrgetter("operands")
) -> list[Vertex]:
    """`roots` and all that they depend on, depth first, each node after its operands."""
    order: list[Vertex] = []
    seen: set[Vertex] = set()
    path: list[Vertex] = []
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                pending.append(iter(operands(node)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order
