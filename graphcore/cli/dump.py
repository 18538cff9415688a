"""`graphc dump`: shows a graph at one stage of its compilation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Annotated

import typer

from graphcore.backend import (
    DEFAULT_BACKEND,
    DeviceBackend,
    KernelInfo,
    composites_of,
    find_backend,
)
from graphcore.cli import sources
from graphcore.cli.model import Model
from graphcore.cli.options import (
    BackendOption,
    OutputOption,
    PassesOption,
    SourceArgument,
    find_passes,
)
from graphcore.cli.streams import is_terminal, write_result
from graphcore.ir import Module
from graphcore.ir.printer import format_module
from graphcore.passes import optimize

MAX_SHOWN_ELEMENTS = 16
"""On a screen, a larger constant is elided: more would not fit on its line."""


class Stage(StrEnum):
    GRAPH = "graph"
    OPTIMIZED = "optimized"
    KERNELS = "kernels"
    CODE = "code"


class Format(StrEnum):
    TEXT = "text"


def dump(
    source: SourceArgument,
    stage: Annotated[Stage, typer.Option(help="How far to compile.")] = Stage.GRAPH,
    form: Annotated[Format, typer.Option("--format", help="How to write it.")] = Format.TEXT,
    passes: PassesOption = "default",
    backend: BackendOption = DEFAULT_BACKEND,
    output: OutputOption = None,
) -> None:
    """Print a graph as built or as optimised, its kernels' loops, or their generated code."""
    model = sources.load(source)
    if stage is Stage.GRAPH:
        text = FORMATTERS[form](model.module(), is_terminal(output))
    elif stage is Stage.OPTIMIZED:
        text = FORMATTERS[form](_optimized(model, passes, backend), is_terminal(output))
    elif isinstance(chosen := find_backend(backend), DeviceBackend):
        text = _format_kernels(chosen.kernels(_optimized(model, passes, backend)), stage)
    else:
        text = _format_kernels(model.compile(backend, find_passes(passes, backend)).kernels, stage)
    write_result(text, output, model.protected)


def format_text(module: Module, on_screen: bool) -> str:
    return format_module(module, MAX_SHOWN_ELEMENTS if on_screen else None)


FORMATTERS: dict[Format, Callable[[Module, bool], str]] = {Format.TEXT: format_text}


def _optimized(model: Model, passes: str, backend: str) -> Module:
    composites = composites_of(find_backend(backend))
    return optimize(model.module(), find_passes(passes, backend), composites)


def _format_kernels(kernels: Sequence[KernelInfo], stage: Stage) -> str:
    sections = []
    for number, kernel in enumerate(kernels):
        body = kernel.loops if stage is Stage.KERNELS else kernel.code
        sections.append(f"# kernel {number}: {', '.join(kernel.ops)}\n{body.rstrip()}\n")
    return "\n".join(sections)
