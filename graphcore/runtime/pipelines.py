"""Turns the names that users give into passes, and readies a module for a backend."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from functools import partial

from graphcore.compilers.inline import inline_except, is_inlined
from graphcore.compilers.passes import Pass, run_passes
from graphcore.errors import DTypeError
from graphcore.ir import Module, Op
from graphcore.runtime import plugins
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

    return Pass(partial(split_over, names), "data_parallel")


def _installed(name: str) -> Pass:
    found = plugins.load("passes", name)
    if not isinstance(found, Pass):
        raise DTypeError(f"the plug-in pass {name!r} must be a Pass, but is {found!r}")
    return found


def optimize(module: Module, passes: Sequence[Pass], kept: Container[Op] = ()) -> Module:
    """Runs `passes`, and leaves the module ready for a backend: with no composite but `kept`."""
    for step in run_passes(module, passes):
        module = step.after
    if any(is_inlined(node, kept) for node in module.nodes):
        [step] = run_passes(module, [inline_except(kept)])
        return step.after
    return module
