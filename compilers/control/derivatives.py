"""The derivatives of loops and branches. Each computes its body again, and so stores little.

A scan's is a scan the other way, over the carries that the first has stacked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

from graphcore.compilers.control import tracing
from graphcore.compilers.control.dependence import Dependence
from graphcore.compilers.control.totals import Totals
from graphcore.compilers.control.tracing import LoopTrace, Trace
from graphcore.errors import UsageError
from graphcore.ir import Kind, Module, Node, Region, ops
from graphcore.ir.ops.control import UNBOUNDED

Gradients: TypeAlias = Sequence[Node | None]


class Autodiff(NamedTuple):
    """What a derivative needs of autodiff, which comes back here for nested regions."""

    backward: Callable[..., Mapping[Node, Node]]
    dependence: Dependence


def pull_back(node: Node, gradients: Gradients, wanted: Sequence[bool], by: Autodiff) -> Gradients:
    """Returns what a node with regions adds to the gradient of each operand that is `wanted`."""
    if node.op is ops.while_:
        node = _as_scan(node)
        gradients = [*gradients, *[None] * len(gradients)]
    rules = {ops.scan: _of_scan, ops.cond: _of_cond, ops.remat: _of_remat}
    return rules[node.op](node, gradients, wanted, by)


class _Body:
    """A region computed again inside a trace, with its gradients."""

    def __init__(self, region: Region, arguments: Sequence[Node]) -> None:
        # Fresh copies keep apart arguments that are the same node, or that depend on each other.
        self.arguments = [ops.copy(x) for x in arguments]
        self.outputs = tracing.called(region, self.arguments)

    def gradients(self, seeds: Gradients, wanted: Sequence[bool], by: Autodiff) -> Gradients:
        pairs = zip(self.outputs, seeds, strict=True)
        found = by.backward(pairs, [*compress(self.arguments, wanted)], self.arguments)
        return [
            found.get(x) if want else None for x, want in zip(self.arguments, wanted, strict=True)
        ]


def _or_zeros(gradient: Node | None, like: Node) -> Node:
    return gradient or ops.filled(like.spec, 0)


def _spread(found: Sequence[Node], among: Sequence[object]) -> Gradients:
    """Puts `found` in the places of `among` that are true."""
    rest = iter(found)
    return [next(rest) if place else None for place in among]


def _of_cond(node: Node, gradients: Gradients, wanted: Sequence[bool], by: Autodiff) -> Gradients:
    (flag, *operands), traces, sides = node.operands, [Trace(), Trace()], []
    for trace, name in zip(traces, ["if_true", "if_false"], strict=True):
        with trace:
            found = _Body(node.attrs[name], operands).gradients(gradients, wanted[1:], by)
            sides.append([*compress(map(_or_zeros, found, operands), wanted[1:])])
    return _spread(tracing.branch(flag, traces, sides), wanted) if any(wanted) else []


def _of_remat(node: Node, gradients: Gradients, wanted: Sequence[bool], by: Autodiff) -> Gradients:
    """Runs in a loop of one step, which no pass can merge with the forward pass."""
    loop = LoopTrace()
    rows = [loop.row_of(ops.reshaped(x, (1, *x.shape))) for x in node.operands]
    with loop:
        found = _Body(node.attrs["body"], rows).gradients(gradients, wanted, by)
    stacks = loop.scan([*filter(None, found)], 1)[1] if any(found) else []
    return _spread([ops.reshaped(x, x.shape[1:]) for x in stacks], found)


def _as_scan(node: Node) -> Node:
    """A `while` as a scan with the same operands, whose steps do nothing once the flag is false."""
    if (length := node.attrs["length"]) == UNBOUNDED:
        raise UsageError(
            "grad: a while_loop has a gradient only if it has a bound; give it max_steps=",
            node.source,
        )
    firsts, _, captured = ops.by_role(node, node.operands)
    loop, traces = LoopTrace(), [Trace(), Trace()]
    carries = list(map(loop.carry, firsts))
    with loop:
        with traces[0]:
            nexts = tracing.called(node.attrs["body"], [*carries, *captured])
        nexts = tracing.branch(carries[0], traces, [nexts, carries])
    body = loop.closed([*nexts, *carries], carry=carries, given=captured)
    options = {"carries": len(carries), "slices": 0, "length": length, "reverse": False}
    return ops.scan(*node.operands, body=body, **options)


def _history(node: Node) -> list[Node]:
    """Each carry of a scan as each step found it."""
    body, count = node.attrs["body"], ops.carry_count(node)
    rows, carries = body.outputs[count:], body.parameters[:count]
    if not set(carries) <= set(rows):  # The `loops` pass has dropped some.
        rows = carries
        module = Module.of([*body.outputs[:count], *rows])
        node = ops.scan(*node.operands, **{**node.attrs, "body": Region(body.parameters, module)})
    return [ops.result(node, index=count + rows.index(carry)) for carry in carries]


def _of_scan(node: Node, gradients: Gradients, wanted: Sequence[bool], by: Autodiff) -> Gradients:
    count, results = ops.carry_count(node), ops.unpacked(node)
    _, wholes, captured = ops.by_role(node, node.operands)
    active, loop = by.dependence.at_any_step(node, wanted), LoopTrace()
    seeds = [
        loop.carry(_or_zeros(gradient, last)) if is_active else None
        for gradient, last, is_active in zip(gradients[:count], results, active, strict=False)
    ]
    seeds += [gradient and loop.row_of(gradient) for gradient in gradients[count:]]
    rows = list(map(loop.row_of, [*_history(node), *wholes]))
    with loop:
        body = _Body(node.attrs["body"], [*rows, *captured])
        found = list(body.gradients(seeds, active, by))
        found[:count] = [
            seed and _or_zeros(x, seed) for x, seed in zip(found[:count], seeds, strict=False)
        ]
    known = _known(loop, body.outputs, results, rows[:count])
    found = list(_spread(loop.replaced([*filter(None, found)], known), found))

    of_carries, of_rows, of_captured = ops.by_role(node, found)
    loop.nexts |= {seed: new for seed, new in zip(seeds, of_carries, strict=False) if seed and new}
    totals = Totals(loop, rows, [*known.values(), *filter(None, of_rows)], of_captured)
    stacked = [*filter(None, of_rows), *totals.factors]
    lasts, stacks = loop.scan(stacked, node.attrs["length"], not node.attrs["reverse"])
    return [
        *(seed and lasts[seed] for seed in seeds[:count]),
        *_spread(stacks, of_rows),
        *totals.finished(lasts, dict(zip(stacked, stacks, strict=True))),
    ]


def _known(
    loop: LoopTrace, outputs: Sequence[Node], results: Sequence[Node], carries: Sequence[Node]
) -> dict[Node, Node]:
    """The body's outputs that need not be computed again, since the forward scan has them."""
    known = {}
    for at, output in reversed(list(enumerate(outputs))):
        while output.op is ops.copy and loop.is_inside(output.operands[0]):
            [output] = output.operands
        is_computed = output.operands and output.op.kind is not Kind.VIEW
        if is_computed and output.op is not ops.copy and output not in known:
            if at >= len(carries):
                known[output] = loop.row_of(results[at])
            else:  # It is the carry that the step before, going back, has read.
                known[output] = loop.carry(results[at])
                loop.nexts[known[output]] = carries[at]
    return known
