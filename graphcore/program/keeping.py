"""`keep=`: a kept tensor is the update of a variable that the program writes and never reads.

So its value stays wherever the backend holds variables, and a call that raises leaves it alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from graphcore.backend import Runner
from graphcore.ir import Module, Node, dims, ops
from graphcore.ir.dtypes import Array
from graphcore.runtime.variables import Slot

Result = TypeVar("Result")


def with_keepers(
    module: Module, count: int, slot_of: Callable[[Node], Slot]
) -> tuple[Module, dict[Node, Slot]]:
    """Turns the outputs after the first `count` into updates. Returns that, and their slots."""
    taken = {variable.attrs["name"] for variable in module.variables}
    updates: dict[Node, Node] = {}
    slots: dict[Node, Slot] = {}
    for node in dict.fromkeys(module.outputs[count:]):
        if node.op is ops.variable:
            continue
        name = f"kept {len(slots)}"
        while name in taken:
            name += "'"
        # With a shape unlike its value's it gets a new array at each call, and fixes no dim.
        shape = (0,) * node.ndim if dims.symbols(node.shape) else node.shape
        keeper = ops.variable(name=name, shape=shape, dtype=node.dtype)
        updates[keeper], slots[keeper] = node, slot_of(node)
    kept = replace(
        module,
        nodes=(*module.nodes, *updates),
        outputs=module.outputs[:count],
        updates={**module.updates, **updates},
    )
    return kept, slots


def noting_dims(runner: Runner, kept: Sequence[Slot], sizes: Mapping[str, int]) -> Runner:
    """Returns `runner`, made to record its dims in the `kept` slots."""
    noted = tuple(sizes.items())

    def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[Array]:
        outputs = runner(inputs, slots)
        for slot in kept:
            slot.dims = noted
        return outputs

    return run


def filling(
    targets: Mapping[Slot, Node], call: Callable[[], Result], writes: bool = True
) -> Result:
    """Runs `call` with memory in the empty ones of `targets`. They keep it only if it `writes`."""
    empty = [slot for slot in targets if slot.is_empty]
    try:
        for slot in empty:
            slot.blank(targets[slot].spec)
        result = call()
        if writes:
            empty = []
        return result
    finally:
        for slot in empty:
            slot.clear()
