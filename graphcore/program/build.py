"""`build`, which compiles a module: it runs the passes, and hands their result to a backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphcore.backend import (
    Backend,
    Borrower,
    DeviceBackend,
    Executable,
    composites_of,
    find_backend,
    thread_count,
)
from graphcore.compilers.passes import Pass, run_passes
from graphcore.ir import Module
from graphcore.ir.binding import binders_among
from graphcore.program import finite_check
from graphcore.program.staged import Staged
from graphcore.runtime import progress
from graphcore.runtime.garbage import collector_paused
from graphcore.runtime.pipelines import optimize, pipeline, sharding
from graphcore.runtime.ranks import job


class Options(NamedTuple):
    """The arguments of `Graph.compile` that say how to compile."""

    passes: Sequence[str | Pass] | None = None
    threads: int | None = None
    tune_seconds: float = 0
    check_finite: bool = False
    shard: Sequence[str] = ()


DEFAULTS = Options()


class Built(NamedTuple):
    """A compiled module. It holds no variable's data: `Calls` runs it on some."""

    whole: Module
    """The module as it was given."""
    source: Module
    """What this rank runs of it, before the passes."""
    module: Module
    """The same, after the passes."""
    executable: Executable
    options: Options
    on_ranks: bool
    on_device: bool
    borrower: Borrower | None
    """The backend, if it takes inputs that are on its device."""


@collector_paused()
@progress.of_compile()
def build(whole: Module, backend: str | Backend | None, options: Options = DEFAULTS) -> Built:
    """Compiles `whole`, for every value of its dims."""
    chosen, source = find_backend(backend), whole
    if isinstance(chosen, DeviceBackend):
        chosen.check()
    if options.shard:
        *_, step = run_passes(whole, [sharding(options.shard)])
        source = step.after
    module = optimized(source, chosen, options)
    if on_ranks := bool(options.shard or module.effects):
        job.join()  # Before the threads are counted, as ranks share out their host's cores.
    threads, needs = thread_count(options.threads), (*source.constraints, *module.constraints)

    def compiled(part: Module) -> Executable:
        return chosen.compile(part, threads)

    executable = (
        Staged(module, compiled, needs) if binders_among(module.checks) else compiled(module)
    )
    on_device = isinstance(chosen, DeviceBackend)
    borrower = chosen if on_device and isinstance(chosen, Borrower) else None
    return Built(whole, source, module, executable, options, on_ranks, on_device, borrower)


def optimized(source: Module, backend: Backend, options: Options) -> Module:
    """Returns what `backend` is to compile."""
    checked = finite_check.with_check(source) if options.check_finite else source
    return optimize(checked, pipeline(options.passes, backend.passes), composites_of(backend))
