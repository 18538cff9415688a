"""`graphc export`: writes a model as a library that needs no Python."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer

from graphcore.backend import DEFAULT_BACKEND
from graphcore.cli import options, sources
from graphcore.cli.streams import printable, report
from graphcore.errors import InputError
from graphcore.formats import export as exporting
from graphcore.formats.serializing import named_outputs
from graphcore.ir.limits import MAX_INTEGER
from graphcore.language.tensor import Tensor

_SIZES = re.compile(r"\s*([0-9]{1,18})\s*(?:(\.\.|-)\s*([0-9]{1,18})?)?\s*")


def export(
    source: options.Source,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write into.")
    ],
    dim: Annotated[
        list[str] | None,
        typer.Option(
            "--dim",
            metavar="NAME=SIZES",
            help="The sizes that a dim may have: `8`, `1,2,4`, `1..64` or `2..`.",
        ),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Variables to keep writable, as in `head.*`."),
    ] = None,
    target: Annotated[
        str,
        typer.Option(
            metavar="CPU", help="`host`, `avx2`, `avx512`, `avx512-vnni`, `arm` or `arm-dot`."
        ),
    ] = "host",
    name: Annotated[
        str | None,
        typer.Option(help="What C identifiers start with, after `gx_`. By default, DIR."),
    ] = None,
    passes: options.Passes = "default",
    fix_dim: options.FixDim = None,
    constant: options.Constant = None,
) -> None:
    """Write a model as an object file, with a C header, its weights, an example and a Makefile."""
    allowed = _parse_sizes(dim or ())
    model = sources.load(source, options.parse_fixed(fix_dim, constant), allowed)
    writable = [tensor for pattern in state or () for tensor in _matching(pattern, model)]
    # `export` generates the code, so the program itself needs none.
    program = model.graph.compile(
        named_outputs(model.outputs),
        updates=model.updates,
        backend="numpy",
        passes=options.find_passes(passes, DEFAULT_BACKEND),
    )
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        written = exporting.export(
            program, output, dims=allowed, state=writable, target=target, name=name
        )
    lines = [f"{path}: {path.stat().st_size:,} bytes" for path in written]
    lines += (f"warning: {note.message}" for note in notes or ())
    report("".join(f"{printable(line)}\n" for line in lines))


def _matching(pattern: str, model: sources.Model) -> list[Tensor]:
    named = {node.attrs["name"]: node for node in model.module.variables}
    if not (names := [x for x in named if x == pattern or fnmatchcase(x, pattern)]):
        raise InputError(f"--state: {pattern!r} matches no variable of the model")
    return [model.graph.core.wrap(named[name]) for name in names]


def _parse_sizes(given: Sequence[str]) -> dict[str, list[range]]:
    """Reads the values of `--dim`. A range includes its end, and may leave it out."""
    allowed: dict[str, list[range]] = {}
    for argument in given:
        name, _, sizes = argument.rpartition("=")
        for part in sizes.split(","):
            if not name or not (match := _SIZES.fullmatch(part)):
                message = f"{argument!r} is not NAME=SIZES, as in n=8, n=1,2,4 or n=1..64"
                raise typer.BadParameter(message, param_hint="--dim")
            first, is_range, last = match.groups()
            run = range(int(first), int((last or MAX_INTEGER) if is_range else first) + 1)
            if not run:
                raise typer.BadParameter(f"{part!r} ends before it starts", param_hint="--dim")
            allowed.setdefault(name, []).append(run)
    return allowed
