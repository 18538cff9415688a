"""Says which loops and branches each rank can run by itself, on its own rows.

No rank communicates inside one. A sum over the rows may still be carried from step to step: the
result is then this rank's term, to be added to the others' afterwards. Any other scan is unrolled.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress

from graphcore.compilers.control.dependence import Dependence
from graphcore.compilers.control.unrolling import can_unroll, picked, written_out
from graphcore.compilers.data_parallel.row_order import check_row_order
from graphcore.compilers.data_parallel.shards import Shards
from graphcore.errors import UsageError
from graphcore.ir import Kind, Node, Region, ops

_SHARED = "needs other ranks' rows inside a branch, or inside a loop that has no fixed length"


def unrolled_if_shared(node: Node, shards: Shards) -> Node | None:
    """Returns the steps of a scan in which ranks have to communicate. It refuses other such ops."""
    if node.op.kind is not Kind.CONTROL:
        return picked(node)
    try:
        partial_results(node, shards)
    except UsageError:
        if not can_unroll(node):
            raise
        return written_out(node)
    return None


def partial_results(node: Node, shards: Shards, given: Sequence[bool] = ()) -> list[bool]:
    """Says which results are this rank's terms of a sum, as the operands that are `given` are."""
    given = list(given) or [False] * len(node.operands)
    if node.op is ops.cond:
        regions = node.regions.values()
        sides = [(x.outputs, _partial_outputs(x, shards, given[1:])) for x in regions]
        found = list(map(any, zip(*(own for _, own in sides), strict=True)))
    else:
        body, count, partial = node.attrs["body"], ops.carry_count(node), list(given)
        if shards.mentioned(node.attrs["length"]):
            return _over_own_rows(node, shards, given)
        for at in range(count):  # Only a carry that starts at 0 can be shared out between ranks.
            partial[at] |= ops.is_zero(node.operands[at]) and _sums_rows(body, at, shards)
        nexts = _partial_outputs(body, shards, partial)
        if nexts[:count] != partial[:count]:
            raise shards.refusal(node, _SHARED)
        sides, found = [], nexts
    for outputs, own in sides:
        _check_terms(node, shards, compress(zip(outputs, own, strict=True), found))
    if node.op is not ops.scan and (given[0] or (node.op is ops.while_ and found[0])):
        raise shards.refusal(node, _SHARED)
    return found


def _over_own_rows(loop: Node, shards: Shards, given: Sequence[bool]) -> list[bool]:
    """As `partial_results`, for a scan along the rows. Its carries can only be sums over them."""
    body, count = loop.attrs["body"], ops.carry_count(loop)
    if any(given) or any(map(shards.holds_rows, body.module.all_nodes())):
        raise shards.refusal(loop, "pairs rows with other rows")
    carries = body.parameters[:count]
    carried = Dependence().dependents(body.module.nodes, carries)

    def only_adds_to(carry: Node, total: Node) -> bool:
        while total.op in (ops.add, ops.scatter_add) and carried.isdisjoint(total.operands[1:]):
            total = total.operands[0]
        return total is carry

    sums = all(map(only_adds_to, carries, body.outputs)) and all(
        map(ops.is_zero, loop.operands[:count])
    )
    if not sums or not carried.isdisjoint([*body.outputs[count:], *body.module.checks]):
        raise shards.refusal(loop, "runs from row to row")
    return [at < count for at in range(len(body.outputs))]


def _sums_rows(body: Region, at: int, shards: Shards) -> bool:
    """Whether the carry `at` holds no rows, though its next value depends on some."""
    sources = filter(shards.holds_rows, body.module.nodes)
    output = body.outputs[at]
    return not shards.holds_rows(output) and output in Dependence().dependents(
        body.module.nodes, sources
    )


def _partial_outputs(region: Region, shards: Shards, given: Sequence[bool]) -> list[bool]:
    partial = set(compress(region.parameters, given))
    results: dict[Node, Sequence[bool]] = {}
    for node in region.module.live_nodes():
        fed = [x in partial for x in node.operands]
        if node.op.kind is Kind.CONTROL:
            results[node] = partial_results(node, shards, fed)
        elif (whole := ops.producer(node)) in results:
            partial.update([node] * results[whole][node.attrs["index"]])
        elif not whole.is_tuple or any(fed):
            shards.check(node)
            if any(fed) or shards.needs_other_ranks(node):
                _check_linear(node, fed, shards)
                partial.add(node)
    check_row_order(region.module, shards)
    return [output in partial for output in region.outputs]


def _check_linear(node: Node, fed: Sequence[bool], shards: Shards) -> None:
    """Refuses `node` unless its values on the ranks add up to the whole batch's."""
    if node.op in (ops.mul, ops.contract):
        is_linear = sum(fed) <= 1
    elif node.op is ops.div:
        is_linear = not fed[1]
    else:
        is_linear = node.op.linear and not any(fed[2:])
        if is_linear and node.op is not ops.sum_:
            terms = zip(node.operands[:2], fed, strict=False)
            _check_terms(node, shards, (term for term in terms if not shards.holds_rows(term[0])))
    if not is_linear or shards.holds_rows(node) or (any(fed) and _mixes(node, shards)):
        raise shards.refusal(node, _SHARED)


def _mixes(node: Node, shards: Shards) -> bool:
    """Whether it multiplies rows by a partial sum."""
    return node.op is not ops.scatter_add and any(map(shards.holds_rows, node.operands))


def _check_terms(node: Node, shards: Shards, terms: Iterable[tuple[Node, bool]]) -> None:
    if not all(is_partial or ops.is_zero(x) for x, is_partial in terms):
        raise shards.refusal(node, _SHARED)
