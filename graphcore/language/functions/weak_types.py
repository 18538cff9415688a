"""Weak dtypes: a tensor that is float32 only by default adapts to the floats that it meets.

`x * gx.where(c, 0.1, 0.2)` has to be as exact as `x * 0.1`, though the `where` is built before
anything is known of `x`. So a weak tensor that meets float64 is `promoted`, and a program computes
it again in float64, from the numbers as they were written. Until then the graph holds only the
float32 tensor, so `grad` and `substitute` find it on the way to the result.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from graphcore.compilers.dead_code import dead_code
from graphcore.ir import Composite, Kind, Literal, Module, Node, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, Array
from graphcore.ir.node import ancestry
from graphcore.language.tensor import Tensor


class Weakness(IntEnum):
    NONE = 0
    """The user chose the dtype, of this tensor or of a float that it comes from."""
    DEFAULT = 1
    """No float has a chosen dtype, as in `ids / 3` or `g.ones(3)`. It widens to float64."""
    NUMBERS = 2
    """It is made of dims and of single numbers that float16 holds. As a factor or a divisor, it
    also leaves a 16-bit float its dtype. As a term it may be an epsilon or the start of a sum."""


_FLOAT16_RANGE = 2.0**-14, 65504.0


LEVELS: WeakKeyDictionary[Node, Weakness] = WeakKeyDictionary()
"""The nodes that are weak."""


def weakness(operand: Any) -> Weakness:
    """Returns how weak a tensor's dtype is. Anything else has no weakness."""
    if not isinstance(operand, Tensor):
        return Weakness.NONE
    return LEVELS.get(operand.node, Weakness.NONE)


def infer(result: Tensor, operands: Sequence[Any], call: partial[Any]) -> None:
    """Records the weakness of what `call` made of `operands`."""
    level = _least_weakness(operands[1:] if call.func.__name__ == "where" else operands)
    is_count = level is Weakness.NUMBERS and not dtypes.is_float(result.dtype)
    if result.dtype != FLOAT32 and not is_count:
        return
    if level and not any(isinstance(operand, Tensor) for operand in operands):
        level = min(level, *map(_weakness_of_source, ancestry([result.node])))
    if level:
        level = min(level, _weakness_of_dtype(call))
    if level:
        LEVELS[result.node] = level
    else:  # An inner call may have found it weak.
        LEVELS.pop(result.node, None)


def _least_weakness(operands: Sequence[Any]) -> Weakness:
    level = Weakness.NUMBERS
    for operand in operands:
        if isinstance(operand, Tensor | np.ndarray | np.generic) and operand.dtype.kind in "biu":
            level = min(level, max(weakness(operand), Weakness.DEFAULT))
        elif _is_array(operand) and not (level := min(level, weakness(operand))):
            break
        elif type(operand) is list or (type(operand) in (int, float) and not _fits(operand)):
            level = min(level, Weakness.DEFAULT)
    return level


def _is_array(operand: Any) -> bool:
    return hasattr(type(operand), "dtype") and hasattr(type(operand), "shape")


def _weakness_of_source(node: Node) -> Weakness:
    if node.op.external:
        return Weakness.NONE
    needs_digits = node.op.kind is Kind.STORED or node.op is ops.iota  # Data and positions do.
    return Weakness.DEFAULT if needs_digits else Weakness.NUMBERS


def _fits(number: float) -> bool:
    return not number or _FLOAT16_RANGE[0] <= abs(number) <= _FLOAT16_RANGE[1]


_signature = cache(inspect.signature)


def _weakness_of_dtype(call: partial[Any]) -> Weakness:
    signature = _signature(call.func)
    if "dtype" not in signature.parameters:
        return Weakness.NUMBERS
    if signature.bind(*call.args, **call.keywords).arguments.get("dtype") is not None:
        return Weakness.NONE
    is_buffer = call.func.__name__ in ("zeros", "ones")  # Sums start from these.
    follows_operands = signature.parameters["dtype"].default is None and not is_buffer
    return Weakness.NUMBERS if follows_operands else Weakness.DEFAULT


class Rounded(Literal):
    """Python's numbers in float32, with the values that they were written with."""

    def __init__(self, array: Array, exact: Any) -> None:
        super().__init__(array)
        self.exact = Literal(np.asarray(exact, FLOAT64))


def literal(array: Array, source: Any) -> Literal:
    """Returns `array` as a literal. In float32 it keeps `source`, the numbers as written."""
    return Rounded(array, source) if array.dtype == FLOAT32 else Literal(array)


@Composite
def promoted(x: Node) -> Node:
    """A weak float32 tensor in float64. `resolved` replaces it, so no pass or file has one."""
    return ops.cast(x, dtype=FLOAT64)


def resolved(module: Module) -> Module:
    """`module`, with each promoted tensor computed in float64."""
    wide: dict[Node, Node] = {}

    def pending(nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if node.dtype == FLOAT32 and node not in wide]

    def recomputed(node: Node) -> Node:
        [x] = node.operands
        # The float32 nodes that `x` comes from, with no other dtype between.
        for part in ancestry(pending([x]), lambda node: pending(node.operands)):
            wide[part] = _widened(part, [wide.get(operand, operand) for operand in part.operands])
        return wide[x]

    if not (found := {node for node in module.nodes if node.op is promoted}):
        return module
    return dead_code(module.rewrite(recomputed, only=found))


def widened_inside(x: Node, is_inside: Callable[[Node], bool]) -> Node:
    """`promoted(x)` for a body that is being closed. What it reads from outside stays promoted."""
    wide: dict[Node, Node] = {}

    def floats(node: Node) -> list[Node]:
        return [x for x in node.operands if x.dtype == FLOAT32 and is_inside(node)]

    for part in ancestry([x], floats):
        operands = [wide.get(operand, operand) for operand in part.operands]
        wide[part] = _widened(part, operands) if is_inside(part) else promoted(part)
    return wide[x]


def _widened(node: Node, operands: Sequence[Node]) -> Node:
    if node.op is ops.cast:
        return ops.converted(operands[0], FLOAT64)
    if node.op.literal:
        value = node.attrs["value"]
        exact = value.exact if isinstance(value, Rounded) else Literal(value.array.astype(FLOAT64))
        return node.op(**{**node.attrs, "value": exact})
    if not operands or node.op is ops.with_update:  # `substitute` can put these in a weak tensor.
        return ops.cast(node, dtype=FLOAT64)
    return node.op(*operands, **node.attrs)
