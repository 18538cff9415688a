"""Turns the names that users give into passes, and readies a module for a backend."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial

from graphcore.compilers import pipeline as compiled
from graphcore.compilers.control.unrolling import unrolled
from graphcore.compilers.inline import inline_except, is_inlined
from graphcore.compilers.passes import Pass, PassRun, run_passes
from graphcore.errors import DTypeError
from graphcore.ir import Module, Op, ops
from graphcore.runtime import module_cache, plugins, progress
from graphcore.runtime.locks import importing


def pipeline(passes: Sequence[str | Pass] | None, default: Sequence[str | Pass]) -> list[Pass]:
    """Looks up the passes that are given by name. `"default"`, or None, stands for `default`."""
    if isinstance(passes, str | Pass):
        passes = [passes]
    if not isinstance(passes, Iterable | None):
        raise DTypeError(f"passes must list names or Pass objects, not {passes!r}")
    found: list[Pass] = []
    for item in default if passes is None else passes:
        if isinstance(item, str):
            found += pipeline(default, ()) if item == "default" else [_installed(item)]
        elif isinstance(item, Pass):
            found.append(item)
        else:
            raise DTypeError(f"a pass is a name or a Pass, not {item!r}")
    return found


def sharding(names: Sequence[str]) -> Pass:
    """The pass that splits these dims over the ranks of a job."""
    with importing:
        from graphcore.compilers.data_parallel import split_over  # Few programs need it loaded.

    return Pass(partial(split_over, names), "data_parallel", whole=True)


def _installed(name: str) -> Pass:
    found = plugins.load("passes", name)
    if not isinstance(found, Pass):
        raise DTypeError(f"the plug-in pass {name!r} must be a Pass, but is {found!r}")
    return found


def optimize(module: Module, passes: Sequence[Pass], kept: Container[Op] = ()) -> Module:
    """Runs `passes`, and leaves the module ready for a backend: with no composite but `kept`.

    What graphcore's own passes make of a module is kept for the next start.
    """
    names = list(map(_built_in_name, passes))
    if not (names and all(names)):
        return _optimized(module, passes, kept)
    whole = [name for name, op in ops.BY_NAME.items() if op in kept]
    entry = module_cache.Cached[Module](module, f"passes {names} {whole}")
    if (result := entry.load()) is None:
        entry.save(result := _optimized(module, passes, kept))
    return result


def _built_in_name(given: Pass) -> str | None:
    """Names a pass whose result depends on the module and on graphcore's source alone."""
    if given in compiled.PASSES:
        return f"default {compiled.PASSES.index(given)}"
    is_listed = given.name in plugins.BUILT_IN["passes"] and given is _installed(given.name)
    return given.name if is_listed else None


def _optimized(module: Module, passes: Sequence[Pass], kept: Container[Op]) -> Module:
    progress.report("passes")
    for done, step in enumerate(steps(module, passes, kept), 1):
        progress.report("passes", done / max(len(passes), done))
        module = step.after
    return module


def steps(module: Module, passes: Sequence[Pass], kept: Container[Op]) -> Iterator[PassRun]:
    """Runs the passes, and what a backend with only the `kept` composites needs around them."""
    if ops.scan not in kept and (straight := unrolled(module)) is not module:
        yield PassRun(Pass(unrolled, "unroll"), module, straight, 0.0)
        module = straight
    for step in run_passes(module, passes):
        yield step
        module = step.after
    if any(is_inlined(node, kept) for node in module.all_nodes()):
        yield from run_passes(module, [inline_except(kept)])
