"""Gathers what the page of `graphc dump` shows of each step of a compilation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from graphcore.cli.history import Rewrite
from graphcore.cli.reports import changes, figures, typical_sizes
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
    module, sizes = model.module, typical_sizes(model.module) | dict(given)
    steps = [Step("source", describe(module), _SOURCE, figures=figures(module, sizes))]
    for name, purpose, after, record in rewrites:
        last = steps[-1]
        step = Step(name, last.graph, purpose, changes(module, after), last.figures)
        if after is not module:
            graph = describe(after)
            found = fates(record, (module, last.graph), (after, graph))
            step = step._replace(graph=graph, figures=figures(after, sizes), fates=found)
        steps.append(step)
        module = after
    if kernels:
        counts = {**steps[-1].figures, "kernels": str(len(kernels["kernels"]))}
        steps.append(Step("kernels", kernels, _KERNELS, figures=counts))
    note = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    return format_html(title, steps, _output_names(model), note)


def _output_names(model: Model) -> list[str]:
    """Returns the keys of the outputs, if they have some that tell them apart."""
    with suppress(UsageError):
        if isinstance(model.outputs, Mapping):
            return list(named_outputs(model.outputs))
    return []
