"""Weak dtypes: a tensor that is float32 only by default adapts to the floats that it meets.

`x * gx.where(c, 0.1, 0.2)` has to be as exact as `x * 0.1`, though the `where` is built before
anything is known of `x`. So a weak tensor that meets float64 is `promoted`, and a program computes
it again in float64, from the numbers as they were written. Until then the graph holds only the
float32 tensor, so `grad` and `substitute` find it on the way to the result.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from graphcore.ir import Composite, Literal, Module, Node, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from graphcore.ir.node import ancestry
from graphcore.language.tensor import Tensor


class Weakness(IntEnum):
    NONE = 0
    """The user chose the dtype, of this tensor or of a float that it comes from."""
    DEFAULT = 1
    """No float has a chosen dtype, as in `ids / 3` or `g.ones(3)`. It widens to float64."""
    NUMBERS = 2
    """It is made of Python's numbers and of dims alone. It also narrows to a 16-bit float."""


_weakness: WeakKeyDictionary[Node, Weakness] = WeakKeyDictionary()


def weakness(operand: Any) -> Weakness:
    """That of a tensor. Anything else has none."""
    if not isinstance(operand, Tensor):
        return Weakness.NONE
    return _weakness.get(operand.node, Weakness.NONE)


def infer(
    result: Tensor,
    operands: Sequence[Any],
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> None:
    """Records the weakness of what a call of `function` made of `operands`."""
    level = _least_weakness(operands[1:] if function.__name__ == "where" else operands)
    if (
        level
        and result.dtype != FLOAT32
        and (dtypes.is_float(result.dtype) or level < Weakness.NUMBERS)
    ):
        return
    if level and not any(isinstance(operand, Tensor) for operand in operands):
        fed = any(node.op in (ops.input_, ops.variable) for node in ancestry([result.node]))
        level = Weakness.NONE if fed else level
    if level:
        level = min(level, _weakness_of_dtype(function, arguments, keywords))
    if level:
        _weakness[result.node] = level
    else:  # An inner call may have found it weak.
        _weakness.pop(result.node, None)


def _least_weakness(operands: Sequence[Any]) -> Weakness:
    level = Weakness.NUMBERS
    for operand in operands:
        if isinstance(operand, Tensor | np.ndarray | np.generic) and operand.dtype.kind in "biu":
            level = min(level, max(weakness(operand), Weakness.DEFAULT))
        elif hasattr(type(operand), "dtype") and not (level := min(level, weakness(operand))):
            break
    return level


def _weakness_of_dtype(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Weakness:
    signature = inspect.signature(function)
    if "dtype" not in signature.parameters:
        return Weakness.NUMBERS
    if signature.bind(*arguments, **keywords).arguments.get("dtype") is not None:
        return Weakness.NONE
    return Weakness.NUMBERS if signature.parameters["dtype"].default is None else Weakness.DEFAULT


def narrows(operand: Any, dtype: DType) -> bool:
    """Whether a float32 tensor takes the 16-bit `dtype`: it is made of numbers which that holds.

    A list is data, and keeps its digits.
    """
    if weakness(operand) < Weakness.NUMBERS:
        return False
    nodes = _float32_part(operand.node)
    numbers = np.array([node.attrs["value"].array for node in nodes if node.op is ops.full])
    fit = np.isinf(dtypes.convert(numbers, dtype)) == np.isinf(numbers)
    return fit.all() and not any(node.op is ops.constant for node in nodes)


class Rounded(Literal):
    """Python's numbers in float32, with the values that they were written with."""

    def __init__(self, array: Array, exact: Any) -> None:
        super().__init__(array)
        self.exact = Literal(np.asarray(exact, FLOAT64))


def literal(array: Array, source: Any) -> Literal:
    """`array`, which is what the user's numbers `source` became."""
    return Rounded(array, source) if array.dtype == FLOAT32 else Literal(array)


@Composite
def promoted(x: Node) -> Node:
    """A weak float32 tensor in float64. `resolved` replaces it, so no pass or file has one."""
    return ops.cast(x, dtype=FLOAT64)


def resolved(module: Module) -> Module:
    """`module`, with each promoted tensor computed in float64."""
    wide: dict[Node, Node] = {}

    def recomputed(node: Node) -> Node:
        [x] = node.operands
        for part in _float32_part(x, skip=wide):
            wide[part] = _widened(part, [wide.get(operand, operand) for operand in part.operands])
        return wide[x]

    if not (found := {node for node in module.nodes if node.op is promoted}):
        return module
    module = module.rewrite(recomputed, only=found)
    live = {*module.live_nodes(), *module.inputs}
    return replace(module, nodes=tuple(node for node in module.nodes if node in live))


def _float32_part(root: Node, skip: Mapping[Node, Node] = {}) -> list[Node]:
    """The float32 nodes that `root` comes from with no other dtype between, in order."""

    def wanted(nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if node.dtype == FLOAT32 and node not in skip]

    return ancestry(wanted([root]), lambda node: wanted(node.operands))


def _widened(node: Node, operands: Sequence[Node]) -> Node:
    if node.op is ops.cast:
        return ops.converted(operands[0], FLOAT64)
    if node.op in (ops.full, ops.constant):
        value = node.attrs["value"]
        exact = value.exact if isinstance(value, Rounded) else Literal(value.array.astype(FLOAT64))
        return node.op(**{**node.attrs, "value": exact})
    if not operands or node.op is ops.with_update:  # `substitute` can put these in a weak tensor.
        return ops.cast(node, dtype=FLOAT64)
    return node.op(*operands, **node.attrs)
