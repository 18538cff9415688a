"""`quantize_weights`, which rounds a graph's weights once, and lets the originals go."""

from __future__ import annotations

from typing import TypeVar

from graphcore.backend import Backend
from graphcore.compilers.quantize.rounding import Rounded, Scheme, round_weight
from graphcore.compilers.quantize.uses import stored_size, weight_uses, weights_of
from graphcore.ir import Kind, Node, state_updates
from graphcore.ir.binding import with_binders
from graphcore.ir.node import ancestry
from graphcore.language.functions.naming import operation
from graphcore.language.snapshot import Outputs, flatten, snapshot
from graphcore.source import attributed_to
from graphcore.transforms.substitute import new_dims, rebuilt_in

Structure = TypeVar("Structure", bound=Outputs)


@operation
def quantize_weights(
    outputs: Structure,
    backend: str | Backend | None = None,
    *,
    bits: int = 8,
    activations: str | None = None,
) -> Structure:
    """`outputs` as the `quantize` pass leaves them, on new variables that hold the rounded weights.

    The originals stay as they are, and are freed once nothing refers to them. `backend` rounds.
    `bits` is 8 or 4. With `activations`, "int8" or "bfloat16", products round those too.
    """
    scheme = Scheme.checked("quantize_weights", bits, activations)
    tensors, rebuild = flatten(outputs)
    if not tensors:
        return outputs
    graph = tensors[0].graph
    module = snapshot(graph, tensors, None)
    uses = weight_uses(module, scheme)
    parts = {
        weight: [*map(graph.core.tensors.handle, round_weight(weight))]
        for weight in weights_of(uses.values())
    }
    values, held = graph.compile(parts, backend=backend)(), {}
    for weight in parts:
        name = max(ancestry([weight.node]), key=stored_size).attrs.get("name", "constant")
        named = zip([f"{name}.int{weight.bits}", f"{name}.scales"], values.pop(weight), strict=True)
        held[weight] = Rounded(*(graph.state(*each).node for each in named))
        graph.core.variables.release([*ancestry([weight.node]), *held[weight]])

    # Each copy of a state update takes the next sequence number, so they are made in sequence.
    new: dict[Node, Node] = {}
    nodes = with_binders(module.outputs, graph.core.tensors.binders)
    sizes = new_dims(graph, nodes)
    for old in state_updates.in_text_order(nodes):
        with attributed_to(old.source):
            node = old if old.op.kind is Kind.STORED else rebuilt_in(graph, old, new, sizes)
            new[old] = uses[old].applied(node, held) if old in uses else node
    result: Structure = rebuild(graph.core.wrap(new[output]) for output in module.outputs)
    return result
