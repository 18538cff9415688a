"""`Recipe`, what a program was compiled from. A copy of the program is compiled from it again."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

from graphcore.backend import Backend
from graphcore.language import cloning
from graphcore.language.copying import Bundle, Reduced
from graphcore.language.snapshot import Outputs
from graphcore.language.tensor import Tensor
from graphcore.program.build import Options

if TYPE_CHECKING:
    from graphcore.language.graph import Graph
    from graphcore.program.program import Program


class Settings(NamedTuple):
    """The arguments that are no part of a graph."""

    backend: str | Backend | None
    options: Options
    inputs: Sequence[str]
    read_only: bool


class Recipe(NamedTuple):
    outputs: Outputs
    kept: Sequence[Tensor]
    updates: dict[Tensor, Tensor]
    """Those that were stated, unlike the state updates."""
    settings: Settings

    def reduced(self, graph: Graph) -> Reduced:
        import cloudpickle  # A user's pass is named by its decorator's result, so `pickle` fails.

        updates = Bundle(graph, (x.node for pair in self.updates.items() for x in pair))
        settings = cloudpickle.dumps(self.settings)
        return _unpickled, (graph, self.outputs, self.kept, updates, settings)

    def copied(self, graph: Graph, memo: cloning.Memo) -> Program:
        nodes = [x.node for pair in self.updates.items() for x in pair]
        if cloning.stays_in(graph, memo):
            parts: Any = graph, *deepcopy((self.outputs, self.kept), memo)
            parts = *parts, cloning.clones(graph, nodes, memo)
        else:
            parts = graph, self.outputs, self.kept, Bundle(graph, nodes)
            parts = graph.core.lock.reading(deepcopy, parts, memo)
        return _compiled(self.settings, *parts)


def _unpickled(*parts: Any) -> Program:
    return _compiled(pickle.loads(parts[-1]), *parts[:-1])


def _compiled(
    settings: Settings,
    graph: Graph,
    outputs: Outputs,
    kept: Sequence[Tensor],
    updates: Sequence[Tensor],
) -> Program:
    """Compiles a program. In `updates`, each variable is followed by its next value."""
    from graphcore.program.program import Program

    backend, options, names, read_only = settings
    declared = graph.inputs
    return Program(
        graph,
        outputs,
        backend,
        options,
        inputs=[declared[name] for name in names if name in declared],
        updates=dict(zip(updates[::2], updates[1::2], strict=True)),
        keep=kept,
        read_only=read_only,
    )
