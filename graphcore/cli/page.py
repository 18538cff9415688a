"""Gathers what the page of `graphc dump` shows of each step of a compilation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from graphcore.cli.history import Rewrite
from graphcore.cli.reports import changes, figures, is_regrouped
from graphcore.cli.sizes import typical_sizes
from graphcore.cli.sources import Model
from graphcore.drawing.description import Description, describe
from graphcore.drawing.fates import fates
from graphcore.drawing.html import Step, format_html
from graphcore.errors import UsageError
from graphcore.formats.serializing import named_outputs

_SOURCE = "The graph as it was built, as far as the outputs and the updates need it."
_KERNELS = "The backend orders the work, and gives each kernel its loops and its code."


def format_page(
    title: str,
    model: Model,
    rewrites: Sequence[Rewrite],
    kernels: Description | None,
    given: Mapping[str, int],
) -> str:
    """`kernels` describes the last module with its kernels, and `given` has the user's sizes."""
    module, sizes = model.module, typical_sizes(model.module, given)
    steps = [Step("source", describe(module), _SOURCE, figures=figures(module, sizes))]
    for name, purpose, after, record in rewrites:
        last = steps[-1]
        step = Step(name, last.graph, purpose, changes(module, after), last.figures)
        if after is not module:
            graph = describe(after)
            found = fates(record, (module, last.graph), (after, graph))
            step = step._replace(graph=graph, figures=figures(after, sizes), fates=found)
            step = step._replace(regrouped=is_regrouped(module, after))
        steps.append(step)
        module = after
    if kernels:
        counts = {**steps[-1].figures, "kernels": str(len(kernels["kernels"]))}
        reasons = _kernel_changes(steps[-1].graph, kernels) if counts != steps[-1].figures else ""
        steps.append(Step("kernels", kernels, _KERNELS, reasons, counts))
    note = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    return format_html(title, steps, _output_names(model), note)


def _kernel_changes(before: Description, after: Description) -> str:
    """Says why the backend has more kernels, or fewer, than `fuse` formed groups."""
    if not before["fused"]:
        return "nothing was fused, so the count before was an estimate"
    group_of = {node: at for at, group in enumerate(before["groups"]) for node in group}
    left, gains = set(group_of.values()), Counter[str]()
    # A copy may name the node whose value it moves, so it comes after the kernel that computes it.
    for kernel in sorted(after["kernels"], key=lambda kernel: kernel["ops"] == ["copy"]):
        own = left.intersection(map(group_of.get, kernel["nodes"]))
        if kernel["ops"] == ["pack"]:
            gains["to pack an operand"] += 1
        elif own:
            gains["by joining groups"] -= len(own) - 1
            left -= own
        else:
            gains["to copy a value" if kernel["ops"] == ["copy"] else "by splitting groups"] += 1
    gains["for groups that run only once or need no kernel"] -= len(left)
    return ", ".join(f"{gain:+} {reason}" for reason, gain in gains.most_common() if gain)


def _output_names(model: Model) -> list[str]:
    """Returns the keys of the outputs, if they have some that tell them apart."""
    with suppress(UsageError):
        if isinstance(model.outputs, Mapping):
            return list(named_outputs(model.outputs))
    return []
