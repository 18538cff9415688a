"""`graphc dump`: shows a graph at one stage of its compilation."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from graphcore.backend import (
    DEFAULT_BACKEND,
    KernelInfo,
    find_backend,
)
from graphcore.cli import history, options, sources
from graphcore.cli.page import format_page
from graphcore.cli.profile import timed
from graphcore.cli.streams import is_terminal, printable, write_result
from graphcore.drawing.description import MAX_SHOWN_ELEMENTS, describe
from graphcore.drawing.dot import format_dot
from graphcore.ir.text.printer import format_module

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
    profile: Annotated[
        bool, typer.Option("--profile", help="Time the kernels, and colour them on the page.")
    ] = False,
    dim: options.Dim = None,
    fix_dim: options.FixDim = None,
    constant: options.Constant = None,
    output: options.Output = None,
) -> None:
    """Print or draw a graph as built or as optimised, its kernels, or their generated code."""
    form = form or FORMATS_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    if form == "html" and is_terminal(output):
        raise typer.BadParameter("a page needs a file, as in -o graph.html", param_hint="--format")
    stage = stage or ("code" if form == "html" else "kernels" if profile else "graph")
    compiled, with_code = stage in ("kernels", "code"), stage == "code"
    if profile and not (compiled and form in ("html", "json")):
        message = "times go in html or json, at the stage kernels or code"
        raise typer.BadParameter(message, param_hint="--profile")
    if dim and not (profile or form == "html"):
        message = "it needs --profile or a page; --fix-dim fixes a dim of an ONNX model"
        raise typer.BadParameter(message, param_hint="--dim")
    sizes, pipeline = options.parse_dims(dim), options.find_passes(passes, backend)
    model = sources.load(source, options.parse_fixed(fix_dim, constant), sizes)
    times = timed(model, sizes, pipeline, backend) if profile else ()
    chosen = find_backend(backend)
    steps = [] if stage == "graph" else history.rewrites(model.module, pipeline, chosen)
    module = steps[-1].after if steps else model.module
    kernels = history.kernels(module, chosen) if compiled else None

    match form:
        case "text" if kernels is None:
            text = format_module(module, MAX_SHOWN_ELEMENTS if is_terminal(output) else None)
        case "text":
            text = _format_kernels(kernels or (), with_code)
        case "json":
            heading = {"version": JSON_VERSION, "stage": stage}
            described = describe(module, kernels, with_code, times)
            text = json.dumps(heading | described, indent=1) + "\n"
        case "dot":
            text = format_dot(describe(module, kernels))
        case "html":
            last = None if kernels is None else describe(module, kernels, with_code, times)
            text = format_page(os.path.basename(source), model, steps, last, sizes)
    write_result(text, output, model.file)


def _format_kernels(kernels: Sequence[KernelInfo], with_code: bool) -> str:
    sections = []
    for number, kernel in enumerate(kernels):
        body = kernel.code if with_code else kernel.loops
        remark = "//" if body.startswith("#include") else "#"
        sections.append(
            f"{remark} kernel {number}: {kernel.place}{', '.join(kernel.ops)}\n{body.rstrip()}\n"
        )
    return printable("\n".join(sections))
