"""Compiles a module as a program does, but keeps each step, and what it made of each node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphcore.backend import Backend, DeviceBackend, KernelInfo, composites_of, thread_count
from graphcore.cli.reports import purpose
from graphcore.compilers.passes import Pass
from graphcore.compilers.stages import stages
from graphcore.ir import Module, lineage
from graphcore.runtime.pipelines import steps


class Rewrite(NamedTuple):
    """A pass, or something that the compiler does before or after the passes."""

    name: str
    purpose: str
    after: Module
    record: lineage.Lineage


def rewrites(module: Module, passes: Sequence[Pass], backend: Backend) -> list[Rewrite]:
    """Runs the passes. The last module is what the backend receives."""
    remaining, found = steps(module, passes, composites_of(backend)), list[Rewrite]()
    while True:
        with lineage.recorded() as record:
            if not (step := next(remaining, None)):
                return found
        # Whatever way a pass is written, its results stand for those that it was given.
        for pair in zip(step.before.results, step.after.results, strict=True):
            record.add(*pair)
        found.append(Rewrite(step.by.name, purpose(step.by), step.after, record))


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
