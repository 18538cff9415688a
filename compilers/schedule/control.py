"""Lowers a loop or a branch to the steps of its bodies, each between two jumps.

A body is scheduled as a module is, with the carries as its variables. So they change in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from graphcore.compilers.fusion.accesses import in_memory_order
from graphcore.compilers.kernels import copies
from graphcore.compilers.kernels.axes import simplify_axes
from graphcore.compilers.kernels.kir import Buffer
from graphcore.compilers.kernels.scalar_loops import is_scalar_loop, lower_scalar_loop
from graphcore.compilers.schedule.flow import Flow, Nested
from graphcore.compilers.schedule.steps import Block, Jump, Step, Window
from graphcore.ir import Module, Node, ops
from graphcore.ir.constraints import Constraint
from graphcore.source import attributed_to

if TYPE_CHECKING:
    from graphcore.compilers.schedule.schedule import Schedule


class ControlLowering:
    """Adds the control ops of one module to its flow."""

    def __init__(
        self,
        flow: Flow,
        buffers: Mapping[Node, Buffer],
        schedule_body: Callable[[Module, Mapping[Node, Buffer]], Schedule],
        fuses: bool,
    ) -> None:
        self._flow, self._buffers = flow, buffers
        self._schedule_body, self._fuses = schedule_body, fuses

    def add(self, node: Node, results: Sequence[Buffer]) -> None:
        if node.op is ops.cond:
            self._add_branch(node, results)
            return
        firsts = ops.by_role(node, node.operands).carries
        for first, carry, x in zip(firsts, results, node.attrs["body"].parameters, strict=False):
            copy = simplify_axes(copies.copy(first, carry, self._buffers))
            self._flow.add(replace(copy, nodes=(*copy.nodes, x)))
        (self._add_fused if self._fuses and is_scalar_loop(node) else self._add_loop)(node, results)

    def _buffer(self, operand: Node) -> Buffer:
        return self._buffers[in_memory_order(operand)]

    def _captured(self, parameters: Sequence[Node], operands: Sequence[Node]) -> dict[Node, Buffer]:
        """Returns the buffer by which a body knows each operand: its own, if the shapes agree."""
        given = {}
        for parameter, buffer in zip(parameters, map(self._buffer, operands), strict=True):
            given[parameter] = buffer if buffer.spec == parameter.spec else Buffer(parameter.spec)
            if given[parameter] is not buffer:
                self._flow.alias(given[parameter], buffer)
        return given

    def _add_fused(self, node: Node, results: Sequence[Buffer]) -> None:
        body, count = node.attrs["body"], ops.carry_count(node)
        given = [*results[:count], *map(self._buffer, node.operands[count:])]
        constants = {x: Buffer(x.spec) for x in body.module.nodes if x.op is ops.constant}
        self._flow.constants |= {buffer: x.attrs["value"].array for x, buffer in constants.items()}
        buffers = dict(zip(body.parameters, given, strict=True)) | constants
        self._flow.add(lower_scalar_loop(node, buffers, results))

    def _add_loop(self, node: Node, results: Sequence[Buffer]) -> None:
        body, count = node.attrs["body"], ops.carry_count(node)
        carries, rows, captured = ops.by_role(node, body.parameters)
        _, wholes, operands = ops.by_role(node, node.operands)
        windows = [
            Window(Buffer(x.spec), self._buffer(whole))
            for x, whole in zip(rows, wholes, strict=True)
        ]
        given = dict(zip(carries, results, strict=False)) | self._captured(captured, operands)
        given |= {x: window.row for x, window in zip(rows, windows, strict=True)}
        updates = dict(zip(carries, body.outputs, strict=False))
        inner = self._body(
            replace(body.module, outputs=body.outputs[count:], updates=updates), given
        )
        windows += map(Window, inner.outputs, results[count:])
        block = Block(
            node,
            node.attrs["length"],
            flag=results[0] if node.op is ops.while_ else None,
            windows=tuple(windows),
            captured=tuple(given[x] for x in captured),
            written=tuple(results[count:]),
        )
        self._add_nested(node.operands[count:], results, _enclosed(block, inner))

    def _add_branch(self, node: Node, results: Sequence[Buffer]) -> None:
        (flag, *operands), steps = node.operands, list[Step]()
        for name, runs_if in ("if_true", True), ("if_false", False):
            region = node.attrs[name]
            inner = self._body(region.module, self._captured(region.parameters, operands))
            for output, result in zip(inner.outputs, results, strict=True):
                self._flow.alias(output, result)
            checks = self._body(_checking(region.module.constraints), {})
            steps += _enclosed(Block(node, 1, self._buffer(flag), runs_if), checks, inner)
        self._add_nested(node.operands, results, steps)

    def _body(self, module: Module, given: Mapping[Node, Buffer]) -> Schedule:
        inner = self._schedule_body(module, given)
        self._flow.constants |= inner.constants
        for buffer, target in inner.alias_targets.items():
            if buffer is not target:
                self._flow.alias(buffer, target)
        return inner

    def _add_nested(
        self, read: Sequence[Node], results: Sequence[Buffer], steps: Sequence[Step]
    ) -> None:
        arguments = dict.fromkeys([*map(self._buffer, read), *results], 0)
        self._flow.add(Nested(tuple(steps), arguments, set(results)))


def _checking(constraints: Iterable[Constraint]) -> Module:
    """Returns the module that fails unless the constraints hold that a branch's kernels rely on."""
    checks = []
    for need in constraints:
        error = "IndexError" if issubclass(need.error, IndexError) else "ValueError"
        with attributed_to(need.source):
            compare = ops.equal if need.relation == "==" else ops.less_equal
            holds = compare(ops.dim(size=need.left), ops.dim(size=need.right))
            checks.append(
                ops.check(holds, error=error, message=f"{need.complaint}: it needs {need}")
            )
    return replace(Module.of(checks), outputs=())


def _enclosed(block: Block, *bodies: Schedule) -> list[Step]:
    steps = (step for body in bodies for step in body.steps)
    return [Jump(block, opens=True), *steps, Jump(block, opens=False)]
