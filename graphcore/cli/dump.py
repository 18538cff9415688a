"""`graphc dump`: shows a graph at one stage of its compilation."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from typing import Annotated

import typer

from graphcore.backend import (
    DEFAULT_BACKEND,
    Backend,
    DeviceBackend,
    KernelInfo,
    composites_of,
    find_backend,
    thread_count,
)
from graphcore.cli import sources
from graphcore.cli.drawing.description import MAX_SHOWN_ELEMENTS, describe
from graphcore.cli.drawing.dot import format_dot
from graphcore.cli.drawing.html import format_html
from graphcore.cli.options import (
    BackendOption,
    OutputOption,
    PassesOption,
    SourceArgument,
    find_passes,
)
from graphcore.cli.streams import is_terminal, printable, write_result
from graphcore.compilers.passes import Pass, run_passes
from graphcore.ir import Module
from graphcore.ir.printer import format_module
from graphcore.runtime.pipelines import optimize

JSON_VERSION = 1
"""It goes up when a field of the JSON is removed, or changes its meaning."""


class Stage(StrEnum):
    GRAPH = "graph"
    OPTIMIZED = "optimized"
    KERNELS = "kernels"
    CODE = "code"


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    DOT = "dot"
    HTML = "html"


FORMATS_BY_SUFFIX = {".json": Format.JSON, ".dot": Format.DOT, ".html": Format.HTML}


def dump(
    source: SourceArgument,
    stage: Annotated[
        Stage | None, typer.Option(help="How far to compile.", show_default="graph; code for html")
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", help="How to write it.", show_default="by -o's suffix, or text"),
    ] = None,
    passes: PassesOption = "default",
    backend: BackendOption = DEFAULT_BACKEND,
    output: OutputOption = None,
) -> None:
    """Print or draw a graph as built or as optimised, its kernels, or their generated code."""
    form = form or FORMATS_BY_SUFFIX.get(output.suffix.lower() if output else "", Format.TEXT)
    if form is Format.HTML and is_terminal(output):
        raise typer.BadParameter("a page needs a file, as in -o graph.html", param_hint="--format")
    stage = stage or (Stage.CODE if form is Format.HTML else Stage.GRAPH)
    model = sources.load(source)
    history = [("source", model.module())]
    if stage is not Stage.GRAPH:
        history += _after_each(history[0][1], find_passes(passes, backend), find_backend(backend))
    module, with_code = history[-1][1], stage is Stage.CODE
    compiled = stage in (Stage.KERNELS, Stage.CODE)
    kernels = _kernels(module, find_backend(backend)) if compiled else None

    match form:
        case Format.TEXT if kernels is None:
            text = format_module(module, MAX_SHOWN_ELEMENTS if is_terminal(output) else None)
        case Format.TEXT:
            text = _format_kernels(kernels or (), with_code)
        case Format.JSON:
            heading = {"version": JSON_VERSION, "stage": stage}
            text = json.dumps(heading | describe(module, kernels, with_code), indent=1) + "\n"
        case Format.DOT:
            text = format_dot(describe(module, kernels))
        case Format.HTML:
            once = cache(describe)  # A pass that changes nothing returns the same module.
            shown = [(name, once(each)) for name, each in history]
            shown += [("kernels", describe(module, kernels, with_code))] if compiled else []
            text = format_html(os.path.basename(source), shown)
    write_result(text, output, model.protected)


def _after_each(module: Module, passes: list[Pass], backend: Backend) -> list[tuple[str, Module]]:
    """The module after each pass. The last is what the backend receives."""
    history = [(step.name, step.after) for step in run_passes(module, passes)]
    last = history[-1][1] if history else module
    ready = optimize(last, [], composites_of(backend))
    return history if ready is last else [*history, ("inline", ready)]


def _kernels(module: Module, backend: Backend) -> Sequence[KernelInfo]:
    if isinstance(backend, DeviceBackend):
        return backend.kernels(module)
    return backend.compile(module, thread_count(None)).kernels


def _format_kernels(kernels: Sequence[KernelInfo], with_code: bool) -> str:
    sections = []
    for number, kernel in enumerate(kernels):
        body = kernel.code if with_code else kernel.loops
        remark = "//" if body.startswith("#include") else "#"
        sections.append(f"{remark} kernel {number}: {', '.join(kernel.ops)}\n{body.rstrip()}\n")
    return printable("\n".join(sections))
