"""Loops and branches. Each op runs regions on its operands, and gives a tuple."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir.constraints import Constraint, valid_shape
from graphcore.ir.dims import Size
from graphcore.ir.dtypes import BOOL
from graphcore.ir.node import Node
from graphcore.ir.op import Composite, Kind, primitive
from graphcore.ir.ops.tuples import tuple_
from graphcore.ir.region import Region
from graphcore.ir.spec import TensorSpec, TupleSpec

Each = TypeVar("Each")

FLAG = TensorSpec((), BOOL)
UNBOUNDED = 2**63 - 1
"""The length of a `while` that has no limit of its own."""


class Roles(NamedTuple, Generic[Each]):
    """A loop's operands, or the parameters of its body, by what they are for."""

    carries: Sequence[Each]
    slices: Sequence[Each]
    captured: Sequence[Each]


def carry_count(loop: Node) -> int:
    return int(loop.attrs["carries"]) if loop.op is scan else len(loop.attrs["body"].outputs)


def by_role(loop: Node, items: Sequence[Each]) -> Roles[Each]:
    """Parts `items`, of which there is one for each of a loop's operands."""
    end = (carries := carry_count(loop)) + loop.attrs.get("slices", 0)
    return Roles(items[:carries], items[carries:end], items[end:])


@primitive(Kind.CONTROL)
def scan(
    *operands: TensorSpec, body: Region, carries: int, slices: int, length: Size, reverse: bool
) -> TensorSpec:
    """Runs `body` for `length` steps. It gives the last carries, then the other outputs stacked.

    The operands are the first `carries`, `slices` tensors of which each step sees one row, and
    what the body captures. The body gives the next carries first.
    """
    rows = operands[carries : carries + slices]
    if min(carries, slices) < 0 or carries + slices > len(operands):
        raise ShapeError(
            f"scan: {len(operands)} operands are not {carries} carries, {slices} slices"
        )
    if any(x.shape[:1] != (length,) for x in rows):
        raise ShapeError(f"scan: each of {list(rows)} must have {length} rows")
    seen = [TensorSpec(x.shape[1:], x.dtype) for x in rows]
    outputs = _outputs("scan", body, [*operands[:carries], *seen, *operands[carries + slices :]])
    _check_same("scan", "the next carries", outputs[:carries], operands[:carries])
    stacked = (TensorSpec((length, *y.shape), y.dtype) for y in outputs[carries:])
    return TupleSpec([*outputs[:carries], *stacked])


@primitive(Kind.CONTROL)
def while_(*operands: TensorSpec, body: Region, length: Size) -> TensorSpec:
    """Runs `body` while the first carry is true, for at most `length` steps. It gives the carries.

    The operands are a carry for each output of the body, and then what that captures.
    """
    outputs = _outputs("while", body, operands)
    _check_same("while", "the next carries", outputs, operands[: len(outputs)])
    _check_same("while", "the first carry", outputs[:1], [FLAG])
    return TupleSpec(outputs)


@primitive(Kind.CONTROL)
def cond(flag: TensorSpec, *operands: TensorSpec, if_true: Region, if_false: Region) -> TensorSpec:
    """The outputs of the region that `flag` chooses. The other does not run."""
    _check_same("cond", "the predicate", [flag], [FLAG])
    outputs = _outputs("cond", if_true, operands)
    _check_same("cond", "the outputs", _outputs("cond", if_false, operands), outputs)
    return TupleSpec(outputs)


@Composite
def remat(*operands: Node, body: Region) -> Node:
    """The outputs of `body`. Its gradient computes the body again, and so keeps none of it."""
    _outputs("remat", body, [x.spec for x in operands])
    return tuple_(*map(inlined(body, operands).__getitem__, body.outputs))


@scan.requires
@while_.requires
def _(*operands: TensorSpec, body: Region, length: Size, **others: Any) -> Iterator[Constraint]:
    yield Constraint(0, "<=", length, "a loop's length is negative")
    yield from body.module.constraints


@cond.requires
def _(*operands: TensorSpec, **regions: Region) -> Iterator[Constraint]:
    """A branch's constraints are checked only if it is taken. Its memory is planned either way."""
    for module in (region.module for region in regions.values()):
        specs = (
            spec for node in module.all_nodes() for spec in getattr(node.spec, "parts", [node.spec])
        )
        yield from valid_shape("cond", dict.fromkeys(size for spec in specs for size in spec.shape))


def arguments_of(node: Node, items: Sequence[Each]) -> Sequence[Each]:
    """Those of `items`, one for each operand of `node`, that its regions have parameters for."""
    return items[1:] if node.op is cond else items


def inlined(region: Region, arguments: Sequence[Node]) -> dict[Node, Node]:
    """Makes the nodes of `region` anew on `arguments`, and returns the new one for each."""
    new = dict(zip(region.parameters, arguments, strict=True))
    for node in region.module.nodes:
        if node not in new:
            new[node] = node.copied(map(new.__getitem__, node.operands))
    return new


def _outputs(op: str, region: Region, arguments: Sequence[TensorSpec]) -> list[TensorSpec]:
    _check_same(op, "the arguments", arguments, [x.spec for x in region.parameters])
    return [y.spec for y in region.outputs]


def _check_same(op: str, what: str, has: Sequence[TensorSpec], needs: Sequence[TensorSpec]) -> None:
    if list(has) != list(needs):
        raise DTypeError(f"{op}: {what} must be {list(needs)}, not {list(has)}")
