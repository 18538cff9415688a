"""The `loops` pass: it leaves in each loop and branch just what is needed, and belongs there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphcore.compilers.control import tracing
from graphcore.compilers.control.liveness import Liveness
from graphcore.compilers.control.tracing import LoopTrace, Trace
from graphcore.compilers.passes import Pass
from graphcore.ir import Kind, Module, Node, Region, lineage, ops
from graphcore.ir.node import ancestry
from graphcore.source import attributed_to


@partial(Pass, whole=True)
def loops(module: Module) -> Module:
    """Drops the results and carries that nothing needs, and hoists what all steps share."""
    return tidied(module)


def tidied(module: Module, hoists_all: bool = False) -> Module:
    """With `hoists_all`, not even what is free to repeat stays in a loop."""
    if not any(node.op.kind is Kind.CONTROL for node in module.nodes):
        return module
    live = Liveness(module, [*module.results, *module.updates, *module.inputs])
    new: dict[Node, Node] = {}
    results: dict[Node, Mapping[int, Node]] = {}
    for node in filter(live.nodes.__contains__, module.nodes):
        with attributed_to(node.source):
            if node.op.kind is Kind.CONTROL:
                rebuild = _Rebuilder([new.get(x) for x in node.operands], hoists_all)
                results[node], new[node] = rebuild(node, sorted(live.outputs[node]))
            elif ops.producer(node) in results:
                new[node] = results[node.operands[0]][node.attrs["index"]]
            else:
                new[node] = node.with_operands(map(new.__getitem__, node.operands))
    lineage.note(new.items())
    kept = [*module.inputs, *module.checks, *module.results, *module.updates]
    return module.rebuilt(map(new.__getitem__, kept), new.__getitem__)


def _is_free(node: Node) -> bool:
    """Whether a kernel that reads it gains nothing from finding it in memory."""
    return node.op.kind in (Kind.VIEW, Kind.GENERATED) or ops.is_widening(node)


class _Rebuilder:
    """Builds a control op again, from its new operands. Those that it no longer needs are None."""

    def __init__(self, operands: Sequence[Node | None], hoists_all: bool) -> None:
        self._operands, self._hoists_all = operands, hoists_all

    def __call__(self, node: Node, kept: Sequence[int]) -> tuple[dict[int, Node], Node]:
        """Returns the `kept` results, and the node that has to run for the sake of its checks."""
        bodies = {name: self._with_outputs(region, kept) for name, region in node.regions.items()}
        if node.op is not ops.cond:
            return self._loop(node, bodies["body"], kept)
        (flag, *arguments), traces, sides = self._operands, [Trace(), Trace()], []
        for trace, body in zip(traces, [bodies["if_true"], bodies["if_false"]], strict=True):
            given = {x: new for x, new in zip(body.parameters, arguments, strict=True) if new}
            if self._hoists_all:
                given |= self._hoisted(body, {})
            sides.append(self._outputs(trace, body, given))
        assert flag
        results = tracing.branch(flag, traces, sides)
        return dict(zip(kept, results, strict=True)), ops.producer(results[0])

    def _with_outputs(self, region: Region, kept: Sequence[int]) -> Region:
        module = replace(region.module, outputs=tuple(region.outputs[at] for at in kept))
        return replace(region, module=tidied(module, self._hoists_all))

    def _loop(self, node: Node, body: Region, kept: Sequence[int]) -> tuple[dict[int, Node], Node]:
        loop, count = LoopTrace(), ops.carry_count(node)
        operands = dict(zip(body.parameters, self._operands, strict=True))
        carries, rows, captured = ops.by_role(node, body.parameters)
        live = set(body.module.live_nodes())
        wholes = {x: whole for x in rows if x in live and (whole := operands[x])}
        given = {x: operand for x in captured if x in live and (operand := operands[x])}
        given |= self._hoisted(body, given)
        carried = {
            at: loop.carry(first) for at in kept if at < count and (first := operands[carries[at]])
        }
        given |= {carries[at]: carry for at, carry in carried.items()}
        given |= {x: loop.row_of(whole) for x, whole in wholes.items()}
        outputs = dict(zip(kept, self._outputs(loop, body, given), strict=True))
        loop.nexts = {carry: outputs.pop(at) for at, carry in carried.items()}

        # Rows that the body only hands on are stacked already.
        stacks = {given[x]: whole for x, whole in wholes.items()}
        stacked = [y for y in dict.fromkeys(outputs.values()) if y not in stacks]
        if node.op is ops.while_:
            lasts = loop.while_(node.attrs["length"])
            made = list(lasts.values())
        elif carried or stacked:
            lasts, found = loop.scan(stacked, node.attrs["length"], node.attrs["reverse"], False)
            stacks |= zip(stacked, found, strict=True)
            made = [*lasts.values(), *found]
        else:
            made, lasts = list(stacks.values()), {}
        results = {at: lasts[carry] for at, carry in carried.items()}
        results |= {at: stacks[y] for at, y in outputs.items()}
        return results, ops.producer(made[0])

    def _hoisted(self, body: Region, captured: Mapping[Node, Node]) -> dict[Node, Node]:
        """Makes, before the loop, each node that is the same in every step and cannot fail."""
        new, fed = dict(captured), set(captured)
        for node in body.module.live_nodes():
            may_move = node.op is not ops.input_ and not node.op.can_fail and not node.is_tuple
            if may_move and all(x in new for x in node.operands):
                new[node] = node.with_operands(map(new.__getitem__, node.operands))
                if not fed.isdisjoint(node.operands):
                    fed.add(node)
        stays = {x for x in new if x.op is ops.full or not (self._hoists_all or x in fed)}
        return {old: node for old, node in new.items() if old not in stays}

    def _outputs(self, trace: Trace, body: Region, given: Mapping[Node, Node]) -> list[Node]:
        """Makes the rest of `body` inside `trace`. The first output brings its checks along."""
        new: dict[Node, Node] = {}
        trace.constraints = body.module.constraints
        roots = [*body.module.checks, *body.outputs]
        with trace:
            for node in ancestry(roots, lambda x: () if x in given else x.operands):
                if node in given:
                    new[node] = self._inside(given[node])
                else:
                    new[node] = node.copied(map(new.__getitem__, node.operands))
            lineage.note(new.items())
            first, *others = map(new.__getitem__, body.outputs)
            checks = [new[check] for check in body.module.checks]
            parts = [ops.unpacked(check)[0] for check in checks]
            return [ops.along_with(first, *parts) if checks else first, *others]

    def _inside(self, operand: Node) -> Node:
        """Makes a captured view or number again in the body, whose kernels can then see it."""
        views = []
        while not self._hoists_all and _is_free(operand) and operand.operands:
            views.append(operand)
            [operand] = operand.operands
        if operand.op is ops.full or (not self._hoists_all and _is_free(operand)):
            operand = operand.copied(())
        for view in reversed(views):
            operand = view.copied([operand])
        return operand
