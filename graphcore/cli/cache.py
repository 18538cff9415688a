"""`graphc cache`: how much the compiled kernels take on disk, and removing them."""

from __future__ import annotations

from typing import Annotated, Literal

import typer
from rich.filesize import decimal

from graphcore.cli.streams import printable, write_result
from graphcore.formats.errors import file_errors
from graphcore.runtime import disk_cache


def cache(
    action: Annotated[Literal["size", "clear"], typer.Argument(help="What to do.")] = "size",
) -> None:
    """Show the size of the cache of compiled kernels, or clear it."""
    verb = "clear" if action == "clear" else "read"
    with file_errors(verb, "the cache"):
        folder = disk_cache.directory()
    with file_errors(verb, folder):
        entries = disk_cache.clear() if action == "clear" else disk_cache.entries()
    amount = f"{len(entries)} file{'s' * (len(entries) != 1)}, {decimal(sum(entries.values()))}"
    line = f"removed {amount}, from {folder}" if action == "clear" else f"{amount}, in {folder}"
    write_result(f"{printable(line)}\n")
