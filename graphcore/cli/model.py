"""`Model`, what every kind of SOURCE loads as."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from graphcore.functions import weak_types
from graphcore.graph import Graph
from graphcore.ir import Module
from graphcore.passes import Pass
from graphcore.program import Program
from graphcore.snapshot import Outputs, Updates, flatten, snapshot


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
