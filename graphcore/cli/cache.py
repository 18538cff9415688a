"""`graphc cache`: how much the compiled kernels take on disk, and removing them."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer
from rich.filesize import decimal

from graphcore.cli.streams import printable, write_result
from graphcore.errors import UsageError
from graphcore.runtime import disk_cache


class Action(StrEnum):
    SIZE = "size"
    CLEAR = "clear"


def cache(action: Annotated[Action, typer.Argument(help="What to do.")] = Action.SIZE) -> None:
    """Show the size of the cache of compiled kernels, or clear it."""
    folder, clearing = "the cache", action is Action.CLEAR
    try:
        folder = str(disk_cache.directory())
        entries = disk_cache.clear() if clearing else disk_cache.entries()
    except OSError as error:
        verb = "clear" if clearing else "read"
        raise UsageError(f"cannot {verb} {folder}: {error.strerror}") from None
    amount = f"{len(entries)} file{'s' * (len(entries) != 1)}, {decimal(sum(entries.values()))}"
    line = f"removed {amount}, from {folder}" if clearing else f"{amount}, in {folder}"
    write_result(f"{printable(line)}\n", None)
