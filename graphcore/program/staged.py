"""`Staged`, the executable of a module that binds dims: one of any backend's for each stage."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from graphcore.backend import MAX_PREPARED, Executable, KernelInfo, Runner, Timed, Timer
from graphcore.compilers.stages import Stage, stages
from graphcore.errors import BackendError, GraphError, InputError
from graphcore.ir import Module, Node, binding, ops
from graphcore.ir.constraints import Constraint
from graphcore.ir.dtypes import Array
from graphcore.ir.op import evaluate
from graphcore.runtime.variables import Slot


class _Compiled(NamedTuple):
    stage: Stage
    executable: Executable
    variables: list[int]
    """The places of its own among those of the whole module."""
    constraints: list[Constraint]
    """Those that can first be checked as it starts."""
    names: list[str]
    """The dims that it needs."""


class Staged:
    def __init__(
        self, module: Module, compile_: Callable[[Module], Executable], needs: Iterable[Constraint]
    ) -> None:
        self._inputs, self._parts = module.inputs, list[_Compiled]()
        self._bound = unknown = set(binding.binders_among(module.checks))
        places = {node: at for at, node in enumerate(module.variables)}
        waiting = {need: names for need in needs if (names := need.names()) & unknown}
        for stage in stages(module):
            due = [need for need, names in waiting.items() if not names & unknown]
            names = stage.module.dim_names().union(*map(waiting.pop, due))
            own = [places[node] for node in stage.module.variables]
            self._parts.append(_Compiled(stage, compile_(stage.module), own, due, sorted(names)))
            unknown = unknown - binding.binders_among(stage.gives).keys()
        self._runners = [lru_cache(MAX_PREPARED)(partial(_prepared, x)) for x in self._parts]

    @property
    def parts(self) -> list[Executable]:
        return [part.executable for part in self._parts]

    @property
    def kernels(self) -> Sequence[KernelInfo]:
        """Those of each stage. A cost that depends on a bound dim is unknown."""
        return [
            kernel if self._bound.isdisjoint(part.names) else replace(kernel, cost=None)
            for part in self._parts
            for kernel in part.executable.kernels
        ]

    def scratch_bytes(self, sizes: Mapping[str, int], /) -> int:
        raise InputError(f"scratch_bytes: the dim {min(self._bound)!r} depends on a call's data")

    def prepare(self, sizes: Mapping[str, int], /) -> Runner:
        return partial(self._run, dict(sizes), None)

    def timer(self, sizes: Mapping[str, int], /) -> Timer:
        def run(inputs: Sequence[Array], slots: Sequence[Slot]) -> list[float]:
            self._run(sizes, seconds := list[float](), inputs, slots)
            return seconds

        return run

    def _run(
        self,
        given: Mapping[str, int],
        seconds: list[float] | None,
        inputs: Sequence[Array],
        slots: Sequence[Slot],
    ) -> list[Array]:
        sizes, values = dict(given), dict(zip(self._inputs, inputs, strict=True))
        for part, runner_for in zip(self._parts, self._runners, strict=True):
            run = runner_for(*map(sizes.__getitem__, part.names))
            arguments = [values[x] for x in part.stage.reads], [slots[at] for at in part.variables]
            if seconds is not None:
                if not isinstance(part.executable, Timed):
                    raise BackendError("profile: this program's backend cannot time its kernels")
                seconds += part.executable.timer(sizes)(*arguments)
            results = run(*arguments)
            for node, value in zip(part.stage.gives, results, strict=True):
                if node.op is ops.bind_dim:
                    sizes[node.attrs["size"].name] = bound_value(node, value)
                values[node] = value
        return results


def bound_value(binder: Node, count: Array) -> int:
    """Returns the value that a `bind_dim` gives its dim, or raises its error."""
    return int(evaluate(binder, [np.asarray(count)], {binder.attrs["size"].name: 0}))


@GraphError.about_sizes()
def _prepared(part: _Compiled, *values: int) -> Runner:
    sizes = dict(zip(part.names, values, strict=True))
    for need in part.constraints:
        need.check(sizes)
    return part.executable.prepare(sizes)
