"""`graphc optimize`: runs a pipeline of passes, and reports what each one changed."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column

from graphcore.backend import DEFAULT_BACKEND
from graphcore.cli import options, sources, streams
from graphcore.cli.reports import changes, figures
from graphcore.cli.sizes import typical_sizes
from graphcore.compilers.passes import Pass, PassRun, run_passes
from graphcore.compilers.quantize import quantize, quantizer
from graphcore.drawing.description import MAX_SHOWN_ELEMENTS
from graphcore.errors import UsageError
from graphcore.formats import graph_files
from graphcore.formats.serializing import named_outputs, to_document
from graphcore.ir import Composite, Module, dtypes, ops
from graphcore.ir.text.document import Document
from graphcore.ir.text.printer import format_document, format_module


def optimize(
    source: options.Source,
    passes: options.Passes = "default",
    print_after_each: Annotated[
        bool, typer.Option("--print-after-each", help="Also report the graph after each pass.")
    ] = False,
    bits: Annotated[int, typer.Option(help="Those of the weights after `quantize`: 8 or 4.")] = 8,
    activations: Annotated[
        str | None, typer.Option(help="What `quantize` rounds those to: int8 or bfloat16.")
    ] = None,
    dim: options.Dim = None,
    backend: options.Backend = DEFAULT_BACKEND,
    fix_dim: options.FixDim = None,
    constant: options.Constant = None,
    output: options.Output = None,
) -> None:
    """Run passes on a graph, print or save the result, and report what each pass changed."""
    given = options.parse_dims(dim)
    if output and output.suffix.lower() in (".onnx", ".pt2"):
        raise typer.BadParameter(
            "graphc writes .gx and .gxb, not ONNX or PT2", param_hint="--output"
        )
    pipeline = _quantizing(options.find_passes(passes, backend), bits, activations)
    model = sources.load(source, options.parse_fixed(fix_dim, constant), given)
    is_file = model.outputs is model.graph.outputs
    # The result computes all that a graph file did, and so may take its place.
    streams.check_not_source(output, None if is_file else model.file)
    module = model.module
    sizes = typical_sizes(module, given)
    # What a call gave before, it may still give, whatever the passes have stopped reading.
    declared = model.graph.inputs.values() if is_file else ()
    inputs = [*module.inputs, *(tensor.node for tensor in declared)]

    counts = figures(module, sizes)
    rows, trainable = [["(source)", *counts.values(), "", ""]], True
    for step in run_passes(module, pipeline):
        module, trainable = step.after, trainable and _keeps_gradients(step)
        counts = counts if module is step.before else figures(module, sizes)
        took = f"{step.seconds * 1e3:.1f}" if step.seconds else ""
        rows.append([step.by.name, *counts.values(), took, changes(step.before, module)])
        if print_after_each:
            streams.report(f"# after {step.by.name}\n{format_module(module, MAX_SHOWN_ELEMENTS)}\n")
    module = module if trainable else _for_inference(module)
    _write(to_document(model.graph, module, list(named_outputs(model.outputs)), inputs), output)

    numbers = [Column(name, justify="right") for name in (*counts, "ms")]
    columns = [Column("pass"), *numbers, Column("changes")]
    streams.report(streams.format_table(columns, rows, sys.stderr))
    if sizes.keys() - given.keys():
        assumed = ", ".join(f"{name} = {size}" for name, size in sizes.items())
        streams.report(streams.printable(f"memory is for {assumed}; --dim NAME=SIZE sets a size\n"))


def _quantizing(passes: list[Pass], bits: int, activations: str | None) -> list[Pass]:
    """Gives the options to the pass `quantize`."""
    if (bits, activations) != (8, None) and quantize not in passes:
        raise UsageError("--bits and --activations need the pass: add --passes quantize,default")
    return [quantizer(bits, activations) if each is quantize else each for each in passes]


def _keeps_gradients(step: PassRun) -> bool:
    """Whether a pass kept gradients right: it neither inlined a custom derivative nor rounded."""
    if step.by.name == "quantize" and step.after.nodes != step.before.nodes:
        return False
    gone = {x.op for x in step.before.all_nodes()} - {x.op for x in step.after.all_nodes()}
    gone = {op for op in gone if not isinstance(op, ops.Transparent)}
    return not any(isinstance(op, Composite) and op.differentiate for op in gone)


def _for_inference(module: Module) -> Module:
    """Marks the module's outputs, so that differentiating them raises."""
    marked = {x: ops.inference_only(x) for x in module.outputs if dtypes.is_float(x.dtype)}
    outputs = tuple(marked.get(x, x) for x in module.outputs)
    return replace(module, nodes=(*module.nodes, *marked.values()), outputs=outputs)


def _write(document: Document, output: Path | None) -> None:
    """Writes a file that loads again, or prints the graph. Only a screen gets arrays elided."""
    if output and output.suffix.lower() == ".gxb":
        graph_files.write(output, document)
    elif output and output != Path("-"):
        streams.write_result(graph_files.as_text(document), output)
    elif streams.is_terminal(output):
        streams.write_result(format_document(document, MAX_SHOWN_ELEMENTS))
    elif graph_files.count_numbers(document) > graph_files.MAX_TEXT_NUMBERS:
        raise UsageError(
            "the arrays are too large for text; -o FILE.gxb keeps them, "
            "and `graphc dump --stage optimized` prints the graph without its weights"
        )
    else:
        streams.write_result(format_document(document))
