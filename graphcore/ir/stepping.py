"""The reference evaluation of loops and branches, given a way to evaluate a region."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from graphcore.errors import GraphError
from graphcore.ir import dims, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.node import Node
from graphcore.ir.region import Region
from graphcore.ir.spec import resolve_shape


def run_control(
    node: Node,
    operands: Sequence[Array],
    sizes: Mapping[str, int],
    call: Callable[[Region, Sequence[Array]], Sequence[Array]],
    unread: Container[int] = (),
) -> Sequence[Array]:
    """Returns each result of a `scan`, a `while` or a `cond`. An `unread` stack stays empty."""
    if node.op is ops.cond:
        taken = node.attrs["if_true" if operands[0] else "if_false"]
        for need in taken.module.constraints:
            need.check(sizes)
        return call(taken, operands[1:])
    body, length = node.attrs["body"], dims.evaluate(node.attrs["length"], sizes)
    carries, wholes, captured = ops.by_role(node, operands)
    stacks = [
        np.empty((0 if at in unread else length, *resolve_shape(y.shape, sizes)), y.dtype)
        for at, y in enumerate(body.outputs[len(carries) :], len(carries))
    ]
    for count in range(length):
        if node.op is ops.while_ and not carries[0]:
            break
        at = position(node, count, sizes)
        try:
            outputs = call(body, [*carries, *(whole[at, ...] for whole in wholes), *captured])
        except GraphError as error:
            raise in_step(error, node, at) from error.__cause__
        carries = outputs[: len(carries)]
        for stack, row in zip(stacks, outputs[len(carries) :], strict=True):
            stack[at : at + 1] = row
    return [*carries, *stacks]


def position(loop: Node, count: int, sizes: Mapping[str, int]) -> int:
    """The row that a loop is at once `count` steps are done. It is also the step's name."""
    if loop.attrs.get("reverse"):
        return dims.evaluate(loop.attrs["length"], sizes) - 1 - count
    return count


def in_step(error: GraphError, loop: Node, at: int) -> GraphError:
    """Returns `error`, with the step of `loop` in which it was raised."""
    if loop.attrs.get("length", 1) != 1:
        name = "scan" if loop.op is ops.scan else "while_loop"
        error.args = (f"{error.message}, in step {at} of {name}",)
    return error
