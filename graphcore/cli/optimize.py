"""`graphc optimize`: runs a pipeline of passes, and reports what each one changed."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Annotated

import typer
from rich.table import Column

from graphcore.backend import DEFAULT_BACKEND
from graphcore.cli import sources
from graphcore.cli.dump import format_text
from graphcore.cli.options import (
    BackendOption,
    OutputOption,
    PassesOption,
    SourceArgument,
    find_passes,
)
from graphcore.cli.streams import format_table, is_terminal, report, write_result
from graphcore.ir import Module
from graphcore.passes import Step, steps

MAX_LISTED_OPS = 6
"""How many ops a row names, largest change first, so that it stays a line or two long."""


def optimize(
    source: SourceArgument,
    passes: PassesOption = "default",
    print_after_each: Annotated[
        bool, typer.Option("--print-after-each", help="Also report the graph after each pass.")
    ] = False,
    backend: BackendOption = DEFAULT_BACKEND,
    output: OutputOption = None,
) -> None:
    """Run passes on a graph, print the result, and report what each pass changed."""
    model = sources.load(source)
    module = model.module()
    rows = [["(source)", *_counts(module), "", ""]]
    for step in steps(module, find_passes(passes, backend)):
        module = step.after
        rows.append([step.name, *_counts(module), f"{step.seconds * 1e3:.1f}", changes(step)])
        if print_after_each:
            report(f"# after {step.name}\n{format_text(module, on_screen=True)}\n")
    write_result(format_text(module, is_terminal(output)), output, model.protected)

    numbers = [Column(name, justify="right") for name in ("nodes", "ops", "kernels", "ms")]
    report(format_table([Column("pass"), *numbers, Column("changes")], rows, sys.stderr))


def _counts(module: Module) -> list[str]:
    """The nodes; those that compute, unlike inputs, variables and constants; and the kernels."""
    computing = sum(bool(node.operands) for node in module.nodes)
    kernels = "-" if module.groups is None else str(len(module.groups))
    return [str(len(module.nodes)), str(computing), kernels]


def changes(step: Step) -> str:
    """What a pass did, in a few words: mostly, how many of each op it added or removed."""
    before, after = step.before, step.after
    gains = Counter(node.op.name for node in after.nodes)
    gains.subtract(node.op.name for node in before.nodes)
    changed = sorted((op for op in gains if gains[op]), key=lambda op: (-abs(gains[op]), op))
    notes = [f"{gains[op]:+} {op}" for op in changed[:MAX_LISTED_OPS]]
    if len(changed) > MAX_LISTED_OPS:
        notes.append(f"{len(changed) - MAX_LISTED_OPS} more")
    if not changed and (before.nodes, before.results) != (after.nodes, after.results):
        same = set(before.nodes) == set(after.nodes) and before.results == after.results
        notes.append("reordered" if same else "rewired")
    if after.groups is not None and after.groups != before.groups:
        notes.append("grouped into kernels")
    return ", ".join(notes) or "none"
