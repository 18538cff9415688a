"""The kernel IR: statements that run once for each row, on values that are pure expressions.

A value has no place in the loops. A backend works it out wherever it likes, once all that it
`varies` with is known, and so is free to hoist it, to vectorise it or to pack it into a panel.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from graphcore.ir import Node, Op, Size, TensorSpec, dims, ops
from graphcore.ir.dims import Axis, Symbol, Unknown
from graphcore.ir.dtypes import FLOAT64, DType, compute_dtype, is_float
from graphcore.ir.node import ancestry

ROW = Unknown("%row")
"""What a value varies with if it comes from an earlier statement of its row."""
STEP = Unknown("%step")
"""What a value varies with if it is carried from one step of a loop to the next."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Some elements in memory. A local one lasts for one row of one kernel."""

    spec: TensorSpec
    local: bool = False
    order: tuple[int, ...] | None = None
    """Its axes as they lie in memory, if that is not row-major."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Slice(Buffer):
    """Part of another buffer. No kernel names it: its accesses go to the `whole`."""

    whole: Buffer
    starts: tuple[Size, ...]


class Panels(Buffer):
    """Matrices in the column panels that a backend's tiles read: `[matrix, panel, k, column]`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Words(Buffer):
    """A buffer of narrow numbers, as a backend reads it several at a time. No kernel names it."""

    of: Buffer


class Indirect(Unknown):
    """A value used as an index. What it indexes is guarded, so it may be taken to be in range."""

    __slots__ = ("extent", "number", "value")

    def __init__(self, number: int, value: Value, extent: Size) -> None:
        self.number, self.value, self.extent = number, value, extent
        super().__init__(f"%at{number}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Indirect, (self.number, self.value, self.extent)

    def limits(self, upper: bool) -> tuple[Size, ...]:
        return (self.extent - 1 if upper else 0,)


def indirections(index: Size) -> list[Indirect]:
    return sorted(u for u in dims.unknowns(index) if isinstance(u, Indirect))


@dataclass(frozen=True, eq=False)
class Value:
    dtype: DType
    operands: tuple[Value, ...] = field(default=(), kw_only=True)
    index: Size = field(default=0, kw_only=True)

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """The operands, and the values in the index."""
        return *self.operands, *(at.value for at in indirections(self.index))

    @cached_property
    def varies(self) -> frozenset[Unknown]:
        """The axes that it depends on, and perhaps `ROW` or `STEP`."""
        axes = frozenset(u for u in dims.unknowns(self.index) if isinstance(u, Axis))
        return axes.union(self._marks(), *(x.varies for x in self.inputs))

    def _marks(self) -> Iterable[Unknown]:
        return ()


@dataclass(frozen=True, eq=False)
class Constant(Value):
    number: Any


@dataclass(frozen=True, eq=False)
class Position(Value):
    """`index` as an int64."""


@dataclass(frozen=True, eq=False)
class Within(Value):
    """Whether `0 <= index < extent`."""

    extent: Size


@dataclass(frozen=True, eq=False)
class Load(Value):
    """The element at `index`. With a guard as its operand: 0, and no access, where that fails."""

    buffer: Buffer
    rereads: bool = False
    """Whether an earlier statement of its row stores the element, so it cannot be read sooner."""

    def _marks(self) -> Iterable[Unknown]:
        return (ROW,) if self.rereads or self.buffer.local else ()


@dataclass(frozen=True, eq=False)
class Apply(Value):
    """An elementwise op. A user's op names its `origin`, for when it raises."""

    op: Op
    origin: Node | None = None


@dataclass(frozen=True, eq=False)
class Packed(Value):
    """The bits of some narrow operands, from the lowest up, as a backend makes them one word."""


def _widened(dtype: DType) -> DType:
    return FLOAT64 if is_float(dtype) else dtype


@dataclass(frozen=True, eq=False)
class Reduce(Value):
    """An operand combined over a whole loop, in any order. Two operands are multiplied first."""

    combine: Op
    identity: Any

    @property
    def carried_dtype(self) -> DType:
        """The dtype in which a loop carries it. A product is widened, as its errors pile up."""
        return _widened(self.dtype) if self.combine is ops.mul else compute_dtype(self.dtype)

    @cached_property
    def varies(self) -> frozenset[Unknown]:
        return frozenset([ROW])


@dataclass(frozen=True, eq=False)
class Scan(Value):
    """An operand combined over a loop so far. With two, `(a, b)`, it is `a * previous + b`."""

    combine: Op

    @property
    def carried_dtype(self) -> DType:
        """The dtype in which a loop carries it. What rounds at each step is widened."""
        return compute_dtype(self.dtype) if self.combine.idempotent else _widened(self.dtype)

    def _marks(self) -> Iterable[Unknown]:
        return (STEP,)


@dataclass(frozen=True, eq=False)
class Tiled(Value):
    """An element of a tile that an `Attention` works out."""

    name: str

    def _marks(self) -> Iterable[Unknown]:
        return (STEP,)


@dataclass(frozen=True, eq=False)
class Store:
    """Writes `value`, wherever the guard holds.

    With `combine`, it merges the value into what is there. Rows may then write the same element.
    With `copy`, that is left with any one of their values.
    """

    buffer: Buffer
    index: Size
    value: Value
    guard: Value | None = None
    combine: Op | None = None


@dataclass(frozen=True, eq=False)
class Check:
    """Fails the call unless `holds`. The error is about `origin`, and shows `value`."""

    holds: Value
    value: Value
    origin: Node


@dataclass(frozen=True, eq=False)
class Sort:
    """Fills `order` with the first positions of those that sort `keys`, stably. Both are local."""

    keys: Buffer
    order: Buffer
    descending: bool


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body`, and advances `carried`, for each point of `axes`."""

    axes: tuple[Axis, ...]
    carried: tuple[Reduce | Scan, ...]
    body: tuple[Store | Check, ...]
    ordered: bool = False
    """Whether the steps have to run one by one, in order."""


@dataclass(frozen=True, eq=False)
class Attention:
    """For each query, the sum of the values, weighted by the softmax of its scores; or gradients.

    It names what is computed, and leaves the tiling to the backend, as a contraction does.
    """

    query: Axis
    key: Axis
    head_dim: Axis
    """The features of `q` and `k`."""
    width: Axis
    """The features of `v`."""
    product: Tiled
    """The sum of `q * k` over their features."""
    operands: Mapping[str, Value]
    """`q`, `k`, `v`, `scale`, the `score` as an expression of `product`, and the weight if a row is
    `empty`. Perhaps how many keys are `visible` to a query, and each weight's factor for `dropout`.
    For gradients, `g`, `mean`, `peak` and `total`, as in `attention_gradient`."""
    stores: Mapping[str, Store]
    """Those of some of `result`, `peak` and `total`; or of the gradients of `q`, `k` and `v`."""

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.query, self.key, self.head_dim, self.width

    @property
    def omits_hidden(self) -> bool:
        """Whether a key whose score is `-inf` is left out of every sum, and not multiplied by 0."""
        return isinstance(empty := self.operands["empty"], Constant) and empty.number == 0

    @property
    def body(self) -> tuple[Store, ...]:
        return tuple(self.stores.values())


Statement: TypeAlias = Store | Check | Sort | Loop | Attention
"""Neighbouring stores all read what was in memory before the first of them."""


def needs(statements: Iterable[Statement]) -> Iterator[Value]:
    """The values that statements use directly."""
    for statement in statements:
        match statement:
            case Store(index=index, value=value, guard=guard):
                yield value
                yield from (at.value for at in indirections(index))
                yield from (guard,) if guard else ()
            case Check(holds=holds, value=value):
                yield from (holds, value)
            case Loop(carried=carried, body=body):
                yield from (x for value in carried for x in value.operands)
                yield from needs(body)
            case Attention(operands=operands):
                yield from (*operands.values(), *needs(statement.body))


def reachable(
    values: Iterable[Value], through_reductions: bool = True, known: Container[Value] = ()
) -> list[Value]:
    """`values` and what they are made of, each after its inputs. It stops short of `known`."""

    def unknown_inputs(value: Value) -> Iterable[Value]:
        inputs = value.inputs if through_reductions or not isinstance(value, Reduce) else ()
        return [x for x in inputs if x not in known]

    return ancestry([x for x in values if x not in known], unknown_inputs)


def accesses(statements: Sequence[Statement]) -> list[Load | Store]:
    """Lists the loads and the stores of some statements, with those inside their loops."""
    used = reachable(needs(statements), through_reductions=False)
    inner = [each for loop in statements if isinstance(loop, Loop) for each in loop.body]
    return [x for x in (*used, *statements, *inner) if isinstance(x, Load | Store)]


@dataclass(frozen=True, eq=False)
class Kernel:
    """Runs `body` for each point of `rows`, in any order or at once, unless it is `ordered`."""

    rows: tuple[Axis, ...]
    body: tuple[Statement, ...]
    ops: tuple[str, ...]
    """The names of the graph's ops that it computes."""
    nodes: tuple[Node, ...] = ()
    """The graph's nodes that it computes, views included, or whose work it shares."""
    prepared: tuple[Buffer, ...] = ()
    """Buffers that no statement reads, from which a backend works the same out faster."""
    ordered: bool = False
    """Whether the rows are the steps of a loop, and so have to run one by one, in order."""

    def __getstate__(self) -> dict[str, Any]:
        """Has the values pickled in order, and so with no deep recursion."""
        return {"values": self.values} | vars(self)

    @cached_property
    def plain(self) -> list[Store | Check]:
        """The stores and checks that are in no loop."""
        return [each for each in self.body if isinstance(each, Store | Check)]

    @cached_property
    def loops(self) -> list[Loop]:
        return [statement for statement in self.body if isinstance(statement, Loop)]

    @cached_property
    def nests(self) -> list[Loop | Attention]:
        return [statement for statement in self.body if isinstance(statement, Loop | Attention)]

    @cached_property
    def statements(self) -> list[Statement]:
        """The statements of the body, and those inside its loops."""
        return [*self.body, *(statement for nest in self.nests for statement in nest.body)]

    @cached_property
    def values(self) -> list[Value]:
        return reachable([*needs(self.body), *(x for loop in self.loops for x in loop.carried)])

    @cached_property
    def loads(self) -> list[Load]:
        return [value for value in self.values if isinstance(value, Load)]

    @cached_property
    def stores(self) -> list[Store]:
        return [statement for statement in self.statements if isinstance(statement, Store)]

    @cached_property
    def read(self) -> set[Buffer]:
        """The arguments whose elements it uses."""
        used = [x.buffer for x in self.loads] + [x.buffer for x in self.stores if x.combine]
        return {buffer for buffer in (*used, *self.prepared) if not buffer.local}

    @cached_property
    def written(self) -> set[Buffer]:
        """The arguments that it stores to."""
        return {store.buffer for store in self.stores if not store.buffer.local}

    @cached_property
    def indices(self) -> list[Size]:
        """Every index expression that is not a constant."""
        found = [value.index for value in self.values] + [store.index for store in self.stores]
        return [index for index in dict.fromkeys(found) if not isinstance(index, int)]

    @cached_property
    def arguments(self) -> dict[Buffer, int]:
        """The buffers that it is given, each with the offset that all its accesses share.

        A backend adds that to the address that it passes, so that kernels which differ in nothing
        else, such as the steps of an unrolled loop, share their code.
        """
        offsets: dict[Buffer, int] = {}
        accesses: list[Load | Store] = [*self.loads, *self.stores]
        for access in accesses:
            if not access.buffer.local:
                offsets.setdefault(access.buffer, dims.terms(access.index).get((), 0))
        return offsets | dict.fromkeys(self.prepared, 0)

    @cached_property
    def locals(self) -> list[Buffer]:
        used = [store.buffer for store in self.stores]
        used += [statement.order for statement in self.body if isinstance(statement, Sort)]
        return [buffer for buffer in dict.fromkeys(used) if buffer.local]

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The named dims that it is given."""
        sizes = [*self.indices, *(buffer.spec.size for buffer in self.locals)]
        sizes += [value.extent for value in self.values if isinstance(value, Within)]
        sizes += [axis.extent for nest in self.nests for axis in nest.axes]
        sizes += [axis.extent for axis in self.rows]
        return [Symbol(name) for name in sorted(dims.symbols(sizes))]

    @cached_property
    def failures(self) -> list[Node]:
        """The nodes at which it can fail."""
        origins = [each.origin for each in self.statements if isinstance(each, Check)]
        return origins + [x.origin for x in self.values if isinstance(x, Apply) and x.origin]


def stride(index: Size, axis: Axis) -> Size | None:
    """How far `index` moves for each step of `axis`, or None if that is not the same throughout."""
    if axis not in dims.unknowns(index) and not indirections(index):
        return 0
    step, rest = dims.split_multiple(index, axis.dim)
    if axis in dims.unknowns(rest) or any(not isinstance(u, Symbol) for u in dims.unknowns(step)):
        return None
    return None if any(axis in at.value.varies for at in indirections(rest)) else step
