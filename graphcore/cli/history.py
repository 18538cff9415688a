"""Compiles a module as a program does, but keeps each step, and what it made of each node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphcore.backend import Backend, DeviceBackend, KernelInfo, composites_of, thread_count
from graphcore.cli.reports import PREPARE, purpose
from graphcore.compilers.control.unrolling import unrolled
from graphcore.compilers.inline import inline
from graphcore.compilers.passes import Pass, run_passes
from graphcore.compilers.stages import stages
from graphcore.ir import Module, lineage, ops
from graphcore.runtime.pipelines import optimize

_UNROLL = "Writes each scan out step by step, as this backend runs no loops."
_PREPARE = "Removes the copies and the provisional casts that would hide patterns from the passes."


class Rewrite(NamedTuple):
    """A pass, or something that the compiler does before or after the passes."""

    name: str
    purpose: str
    after: Module
    record: lineage.Lineage


def rewrites(module: Module, passes: Sequence[Pass], backend: Backend) -> list[Rewrite]:
    """Runs the passes. The last module is what the backend receives."""
    kept, steps = composites_of(backend), list[Rewrite]()

    def add_if_changed(step: Rewrite) -> None:
        if step.after is not latest():
            steps.append(step)

    def latest() -> Module:
        return steps[-1].after if steps else module

    if ops.scan not in kept:
        with lineage.recorded() as record:
            add_if_changed(Rewrite("unroll", _UNROLL, unrolled(module), record))
    runs = run_passes(latest(), passes)
    for each in passes:
        with lineage.recorded() as record:
            run = next(runs)
        add_if_changed(Rewrite(PREPARE, _PREPARE, run.before, record))
        steps.append(Rewrite(run.name, purpose(each), run.after, record))
    with lineage.recorded() as record:
        add_if_changed(Rewrite("inline", purpose(inline), optimize(latest(), [], kept), record))
    return steps


def kernels(module: Module, backend: Backend) -> list[KernelInfo]:
    """Returns the backend's kernels. Their nodes are those of `module`, and not of its stages."""
    with lineage.recorded() as record:
        parts = [stage.module for stage in stages(module)]
    if isinstance(backend, DeviceBackend):
        found = [kernel for part in parts for kernel in backend.kernels(part)]
    else:
        found = [x for part in parts for x in backend.compile(part, thread_count(None)).kernels]
    own = {new: node for node in module.all_nodes() for new in record.descendants(node)}
    return [replace(kernel, nodes=tuple(own.get(x, x) for x in kernel.nodes)) for kernel in found]
