"""Follows a schedule's loops and branches on the host, which waits for the GPU only if it must."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Protocol

from graphcore.backends.cuda.call_plan import Addresses, CallPlan, Generated
from graphcore.backends.steps import with_steps
from graphcore.compilers.schedule.steps import Block, Jump
from graphcore.errors import GraphError
from graphcore.ir import dims
from graphcore.ir.stepping import position
from graphcore.runtime.interrupts import run_deferred


class Fetch(Protocol):
    def __call__(self, address: int | None = None, /) -> bool:
        """Waits for the GPU, raises if a check has failed, and returns the flag at `address`."""


def walk(generated: Generated, plan: CallPlan, address: Addresses, fetch: Fetch) -> Iterator[int]:
    """Yields each step that is to run next, with `address` set for the rows that it sees."""
    steps, table, sizes = generated.schedule.steps, generated.table, plan.sizes
    counts: dict[Block, int] = {}
    at = 0
    while at < len(steps):
        if not isinstance(step := steps[at], Jump):
            yield at
            if counts and step.failures:
                _naming_steps(fetch, counts, plan)
            at += 1
            continue
        block, (first, last) = step.block, generated.schedule.blocks[step.block]
        if not counts and generated.failures:
            fetch()  # After a failure kernels do nothing, so a flag would never change.
        run_deferred()
        count = counts[block] = 0 if step.opens else counts[block] + 1
        goes = count < dims.evaluate(block.limit, sizes)
        if goes and block.flag:
            goes = fetch(address(table.place_of(block.flag))) == block.runs_if
        for row, whole in block.windows if goes else ():
            offset = position(block.node, count, sizes) * dims.evaluate(row.spec.nbytes, sizes)
            address.bases[table.places[row].base] = address(table.place_of(whole)) + offset
        if not goes:
            del counts[block]
        at = (first if goes else last) + 1


def _naming_steps(check: Callable[[], object], counts: dict[Block, int], plan: CallPlan) -> None:
    try:
        check()
    except GraphError as error:
        raise with_steps(error, list(counts.items()), plan.sizes) from None
