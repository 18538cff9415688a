"""`graphc run`: calls a model once, on arrays from files."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer

from graphcore.backend import DEFAULT_BACKEND
from graphcore.cli import options, sources
from graphcore.cli.inputs import InputReader
from graphcore.cli.streams import check_not_source, is_terminal, report, write_result
from graphcore.errors import InputError, UsageError
from graphcore.formats import array_files
from graphcore.formats.csv_tables import Dialect
from graphcore.formats.serializing import named_outputs
from graphcore.ir import TensorSpec, dims, dtypes
from graphcore.ir.dtypes import Array

MAX_SHOWN_ELEMENTS = 1000
"""On a screen, a larger array shows only its corners, as in NumPy."""


def _csv(summary: str, **settings: Any) -> Any:
    return typer.Option(help=summary, rich_help_panel="CSV, where it is ambiguous", **settings)


def _checked_output(path: Path | None) -> Path | None:
    if path and path != Path("-") and path.suffix.lower() not in array_files.SUFFIXES:
        raise typer.BadParameter(f"the name must end in one of {', '.join(array_files.SUFFIXES)}")
    return None if path == Path("-") else path


def _checked_delimiter(text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise typer.BadParameter("it must be one character, or tab")
    return text


def run(
    source: options.Source,
    given: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            "-i",
            metavar="NAME=FILE",
            help="An input: `.npy`, `.npz`, `.safetensors` or CSV. `FILE:KEY` picks an array, and "
            "`FILE:A,B` columns. With no name, a file's arrays go by their own.",
        ),
    ] = None,
    dim: options.Dim = None,
    passes: options.Passes = "default",
    backend: options.Backend = DEFAULT_BACKEND,
    fix_dim: options.FixDim = None,
    constant: options.Constant = None,
    check_finite: Annotated[
        bool, typer.Option("--check-finite", help="Name the first op to give a NaN or an infinity.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            callback=_checked_output,
            help="Write the outputs to a `.npz`, `.safetensors` or `.npy` file.",
        ),
    ] = None,
    delimiter: Annotated[
        str | None, _csv("The column separator.", metavar="CHAR", callback=_checked_delimiter)
    ] = None,
    decimal: Annotated[Literal[".", ","] | None, _csv("The decimal mark.")] = None,
    header: Annotated[bool | None, _csv("Whether a row names the columns.")] = None,
    comments: Annotated[bool | None, _csv("Whether `#` starts a comment.")] = None,
    empty: Annotated[
        Literal["nan", "skip"] | None, _csv("Read empty cells as NaN, or skip empty rows.")
    ] = None,
) -> None:
    """Call a model on arrays from files, and print or save its outputs."""
    sizes = options.parse_dims(dim)
    model = sources.load(source, options.parse_fixed(fix_dim, constant), sizes)
    module, outputs = model.module, named_outputs(model.outputs)
    needed = [node.attrs["name"] for node in module.inputs]
    reader = InputReader(model.graph, needed, Dialect(delimiter, decimal, header, comments, empty))
    arrays = reader.read(given or [])

    # What is wrong with the command is found before the compiler takes its time.
    shapes = [x.shape for name, x in model.graph.inputs.items() if name in arrays]
    shapes += [node.shape for node in model.graph.core.variables.slots]
    fixed = dims.symbols(size for shape in shapes for size in shape)
    if unfixed := module.dim_names() - fixed - sizes.keys():
        raise InputError(f"no input fixes the dim {min(unfixed)!r}; give it as --dim NAME=SIZE")
    check_not_source(output, *reader.files, model.file)
    if output and output.suffix.lower() == ".npy" and len(outputs) != 1:
        raise UsageError(f"a .npy file holds one array, not {len(outputs)}; write a .npz file")

    program = model.graph.compile(
        outputs,
        updates=model.updates,
        backend=backend,
        passes=options.find_passes(passes, backend),
        check_finite=check_finite,
    )
    results = program(sizes | arrays)
    if output:
        array_files.write_arrays(output, results)
        report("".join(f"{_heading(name, array)}\n" for name, array in results.items()))
    else:
        write_result(_format(results, on_screen=is_terminal(None)))


def _heading(name: str, array: Array) -> str:
    shown = name if name.isprintable() else ascii(name)
    return f"{shown}: {TensorSpec(array.shape, array.dtype)}"


def _format(results: Mapping[str, Array], on_screen: bool) -> str:
    """Formats the results, each number with the digits that tell it from its neighbours."""
    most = MAX_SHOWN_ELEMENTS if on_screen else sys.maxsize
    sections = []
    for name, array in results.items():
        values = np.array2string(
            array.astype(dtypes.compute_dtype(array.dtype)),
            max_line_width=None if on_screen else sys.maxsize,
            separator=", ",
            formatter={"all": str},
            threshold=most,
        )
        sections.append(f"{_heading(name, array)}\n{values}\n")
    return "".join(sections)
