"""What a notebook shows for a tensor and for a graph. To show one computes nothing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from graphcore.drawing import markup
from graphcore.drawing.description import describe
from graphcore.drawing.html import Step, format_html
from graphcore.ir import Module, Node, dtypes
from graphcore.language.tensor import Tensor, deleted

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

MAX_DRAWN_NODES = 2000
"""A drawing of more would swell the notebook's file, and belongs in a page of its own."""

MAX_ROWS = 30
"""How many inputs and variables a graph lists."""

MAX_SHOWN_VALUES = 100
"""NumPy shows only the corners of a larger array."""


def tensor_html(tensor: Tensor) -> str:
    """Shows the value that a tensor has, if any, and draws what it is computed from."""
    html = markup.heading(repr(tensor))
    if tensor.node.op is deleted:
        return html
    graph, variables = tensor.graph, tensor.graph.core.variables
    slot = variables.slots.get(tensor.node) or variables.kept.get(tensor.node)
    if slot and not slot.is_empty:

        def text() -> str:
            array = slot.array
            shown = array.astype(np.float32) if dtypes.is_half(array.dtype) else array
            return np.array2string(shown, precision=4, threshold=MAX_SHOWN_VALUES)

        html += markup.preformatted(graph.core.lock.reading(text))
    return html + _drawing(graph, [tensor.node])


def graph_html(graph: Graph) -> str:
    """Lists the inputs and variables, and draws the outputs, or else the tensors in use."""
    variables = graph.core.variables
    rows = [[name, "input", str(tensor.spec)] for name, tensor in graph.inputs.items()]
    for node in variables.of_model():
        kind = "parameter" if variables.slots[node].trainable else "state"
        rows.append([node.attrs["name"], kind, str(node.spec)])
    if len(rows) > MAX_ROWS:
        rows[MAX_ROWS:] = [[f"and {len(rows) - MAX_ROWS} more", "", ""]]
    listing = markup.table([["name", "kind", "type"], *rows], "<<<") if rows else ""
    if not (results := [x.node for x in (*graph.outputs.values(), *graph.updates.values())]):
        nodes = graph.core.tensors.in_use()
        read = {operand for node in nodes for operand in node.operands}
        results = [node for node in nodes if node.operands and node not in read]
    return markup.heading(repr(graph)) + listing + _drawing(graph, results)


def _drawing(graph: Graph, results: Iterable[Node]) -> str:
    module = Module.of(results, None, graph.core.tensors.binders)
    if not any(node.operands for node in module.nodes):
        return ""
    if (count := sum(1 for _ in module.all_nodes())) > MAX_DRAWN_NODES:
        return markup.preformatted(
            f"{count:,} nodes are too many to draw here; save the graph with g.save(path, "
            "outputs), and run: graphc dump PATH -o graph.html"
        )
    module = replace(module, nodes=tuple(graph.core.tensors.in_order(module.nodes)))
    return markup.frame(format_html("graph", [Step("as built", describe(module))]))
