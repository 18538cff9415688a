"""The arguments and options that commands share. A name that is not installed is bad usage."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from graphcore import plugins
from graphcore.backend import find_backend
from graphcore.passes import Pass, pipeline


def find_passes(names: str, backend: str) -> list[Pass]:
    """The pipeline that the values of `--passes` and `--backend` describe."""
    return pipeline(_split(names), find_backend(backend).passes)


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


SourceArgument = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="`file.py:function`. The function returns the outputs, or `(outputs, updates)`.",
    ),
]
BackendOption = Annotated[
    str,
    typer.Option(
        "--backend", metavar="NAME", callback=_checked_backend, help="One of `graphc backends`."
    ),
]
PassesOption = Annotated[
    str,
    typer.Option(
        "--passes",
        metavar="A,B,C",
        callback=_checked_passes,
        help="Names from `graphc passes`, in order. `default` stands for the backend's own.",
    ),
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write the result here, not to standard output."
    ),
]
