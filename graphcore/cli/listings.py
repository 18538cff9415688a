"""`graphc passes` and `graphc backends`: what is installed, and whether it works."""

from __future__ import annotations

import sys
from collections.abc import Callable

from rich.table import Column

from graphcore.backend import DEFAULT_BACKEND, DeviceBackend, find_backend
from graphcore.cli.reports import purpose
from graphcore.cli.streams import format_table, stdout_to_stderr, write_result
from graphcore.errors import GraphError
from graphcore.runtime import plugins
from graphcore.runtime.pipelines import pipeline


def passes() -> None:
    """List the installed passes."""
    _list("passes", ["pass", "what it does"], lambda name: purpose(plugins.load("passes", name)))


def backends() -> None:
    """List the installed backends, each with its default passes or why it is unusable."""

    def describe(name: str) -> str:
        backend = find_backend(name)
        if isinstance(backend, DeviceBackend):
            backend.check()
        names = ", ".join(each.name for each in pipeline(None, backend.passes))
        status = "the default" if name == DEFAULT_BACKEND else "usable"
        return f"{status}; runs {names or 'no passes'}"

    _list("backends", ["backend", "status"], describe)


def _list(group: str, headings: list[str], describe: Callable[[str], str]) -> None:
    rows = []
    with stdout_to_stderr():
        for name in plugins.installed(group):
            try:
                rows.append([name, describe(name)])
            except Exception as error:  # One broken plug-in must not hide the others.
                reason = error.message if isinstance(error, GraphError) else repr(error)
                rows.append([name, f"unusable: {reason}"])
    write_result(format_table([*map(Column, headings)], rows, sys.stdout))
