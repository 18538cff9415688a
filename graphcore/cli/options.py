"""The arguments and options that commands share. A name that is not installed is bad usage."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from graphcore.backend import find_backend
from graphcore.compilers.passes import Pass
from graphcore.runtime import plugins
from graphcore.runtime.pipelines import pipeline


def find_passes(names: str, backend: str) -> list[Pass]:
    """Returns the pipeline that the values of `--passes` and `--backend` describe."""
    return pipeline(_split(names), find_backend(backend).passes)


def parse_dims(given: Sequence[str] | None, option: str = "--dim") -> dict[str, int]:
    """Returns the sizes that the values of `--dim` give."""
    sizes: dict[str, int] = {}
    for argument in given or ():
        name, _, size = argument.rpartition("=")
        if not name or not re.fullmatch("[0-9]{1,18}", size):
            message = f"{argument!r} is not NAME=SIZE, with a whole number from 0 up"
            raise typer.BadParameter(message, param_hint=option)
        if sizes.setdefault(name, int(size)) != int(size):
            raise typer.BadParameter(f"{name!r} is given two sizes", param_hint=option)
    return sizes


class Fixed(NamedTuple):
    """What a model is loaded with."""

    dims: dict[str, int]
    constants: dict[str, Any]


def parse_fixed(dims: Sequence[str] | None, constants: Sequence[str] | None) -> Fixed:
    """Reads the values of `--fix-dim` and `--constant`."""
    values: dict[str, Any] = {}
    for argument in constants or ():
        name, _, text = argument.rpartition("=")
        try:
            value = json.loads(text if name else "")
        except (ValueError, RecursionError):
            message = f"{argument!r} is not NAME=JSON, as in k=0.5, flag=true or shape=[2,3]"
            raise typer.BadParameter(message, param_hint="--constant") from None
        if name in values and values[name] != value:
            raise typer.BadParameter(f"{name!r} is given two values", param_hint="--constant")
        values[name] = value
    return Fixed(parse_dims(dims, "--fix-dim"), values)


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def _check_name(name: str, group: str, known: list[str]) -> None:
    if name not in known:
        raise typer.BadParameter(f"{name!r} is not one of the {group}: {', '.join(known)}")


def _checked_backend(name: str) -> str:
    _check_name(name, "backends", [*plugins.installed("backends")])
    return name


def _checked_passes(names: str) -> str:
    for name in _split(names):
        _check_name(name, "passes", ["default", *plugins.installed("passes")])
    return names


Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A `.gx`, `.gxb`, `.onnx` or `.pt2` file, or `file.py:function` for a function "
        "that returns the outputs, or `(outputs, updates)`.",
    ),
]
Backend = Annotated[
    str,
    typer.Option(
        "--backend", metavar="NAME", callback=_checked_backend, help="One of `graphc backends`."
    ),
]
Dim = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="The size of a named dim.")
]
FixDim = Annotated[
    list[str] | None,
    typer.Option(
        "--fix-dim", metavar="NAME=SIZE", help="Load an ONNX model for one size of a dim."
    ),
]
Constant = Annotated[
    list[str] | None,
    typer.Option(
        "--constant", metavar="NAME=JSON", help="Load an ONNX model for one value of an input."
    ),
]
Passes = Annotated[
    str,
    typer.Option(
        "--passes",
        metavar="A,B,C",
        callback=_checked_passes,
        help="Names from `graphc passes`, in order. `default` stands for the backend's own.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write the result here, not to standard output."
    ),
]
