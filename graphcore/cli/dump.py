"""`graphc dump`: shows a graph at one stage of its compilation."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal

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
from graphcore.cli import options, sources
from graphcore.cli.streams import is_terminal, printable, write_result
from graphcore.compilers.passes import run_passes
from graphcore.compilers.stages import stages
from graphcore.drawing.description import MAX_SHOWN_ELEMENTS, describe
from graphcore.drawing.dot import format_dot
from graphcore.drawing.html import format_html
from graphcore.ir import Module
from graphcore.ir.text.printer import format_module
from graphcore.runtime.pipelines import optimize

JSON_VERSION = 1
"""It goes up when a field of the JSON is removed, or changes its meaning."""

Stage = Literal["graph", "optimized", "kernels", "code"]
Format = Literal["text", "json", "dot", "html"]

FORMATS_BY_SUFFIX: dict[str, Format] = {".json": "json", ".dot": "dot", ".html": "html"}


def dump(
    source: options.Source,
    stage: Annotated[
        Stage | None, typer.Option(help="How far to compile.", show_default="graph; code for html")
    ] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", help="How to write it.", show_default="by -o's suffix, or text"),
    ] = None,
    passes: options.Passes = "default",
    backend: options.Backend = DEFAULT_BACKEND,
    fix_dim: options.FixDim = None,
    constant: options.Constant = None,
    output: options.Output = None,
) -> None:
    """Print or draw a graph as built or as optimised, its kernels, or their generated code."""
    form = form or FORMATS_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    if form == "html" and is_terminal(output):
        raise typer.BadParameter("a page needs a file, as in -o graph.html", param_hint="--format")
    stage = stage or ("code" if form == "html" else "graph")
    model = sources.load(source, options.parse_fixed(fix_dim, constant))
    history = [("source", model.module)]
    if stage != "graph":
        history += _after_each(model.module, passes, backend)
    module, with_code = history[-1][1], stage == "code"
    compiled = stage in ("kernels", "code")
    kernels = _kernels(module, find_backend(backend)) if compiled else None

    match form:
        case "text" if kernels is None:
            text = format_module(module, MAX_SHOWN_ELEMENTS if is_terminal(output) else None)
        case "text":
            text = _format_kernels(kernels or (), with_code)
        case "json":
            heading = {"version": JSON_VERSION, "stage": stage}
            text = json.dumps(heading | describe(module, kernels, with_code), indent=1) + "\n"
        case "dot":
            text = format_dot(describe(module, kernels))
        case "html":
            once = cache(describe)  # A pass that changes nothing returns the same module.
            shown = [(name, once(each)) for name, each in history]
            shown += [("kernels", describe(module, kernels, with_code))] if compiled else []
            text = format_html(os.path.basename(source), shown)
    write_result(text, output, model.file)


def _after_each(module: Module, passes: str, backend: str) -> list[tuple[str, Module]]:
    """Returns the module after each pass. The last is what the backend receives."""
    steps = run_passes(module, options.find_passes(passes, backend))
    history = [(step.name, step.after) for step in steps]
    last = history[-1][1] if history else module
    ready = optimize(last, [], composites_of(find_backend(backend)))
    return history if ready is last else [*history, ("inline", ready)]


def _kernels(module: Module, backend: Backend) -> Sequence[KernelInfo]:
    parts = [stage.module for stage in stages(module)]
    if isinstance(backend, DeviceBackend):
        return [kernel for part in parts for kernel in backend.kernels(part)]
    return [x for part in parts for x in backend.compile(part, thread_count(None)).kernels]


def _format_kernels(kernels: Sequence[KernelInfo], with_code: bool) -> str:
    sections = []
    for number, kernel in enumerate(kernels):
        body = kernel.code if with_code else kernel.loops
        remark = "//" if body.startswith("#include") else "#"
        sections.append(
            f"{remark} kernel {number}: {kernel.place}{', '.join(kernel.ops)}\n{body.rstrip()}\n"
        )
    return printable("\n".join(sections))
