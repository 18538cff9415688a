"""`Model`, what every kind of SOURCE loads as."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from graphcore.compilers.passes import Pass
from graphcore.ir import Module
from graphcore.language.functions import weak_types
from graphcore.language.graph import Graph
from graphcore.language.snapshot import Outputs, Updates, flatten, snapshot
from graphcore.program.program import Program


@dataclass(frozen=True)
class Model:
    """A graph, with what to compute from it."""

    graph: Graph
    outputs: Outputs
    updates: Updates
    protected: Path | None = None
    """The file that it came from, if a result may never replace that file."""

    def module(self) -> Module:
        """The computation, before any pass."""
        tensors, _ = flatten(self.outputs)
        return weak_types.resolved(snapshot(self.graph, tensors, self.updates))

    def compile(self, backend: str, passes: list[Pass], tune: bool = False) -> Program:
        return self.graph.compile(
            self.outputs, updates=self.updates, backend=backend, passes=passes, tune=tune
        )
