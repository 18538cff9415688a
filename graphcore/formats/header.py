"""What a checkpoint holds besides its arrays: one JSON text, in the file's table of metadata."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphcore.formats.errors import FormatError
from graphcore.ir.errors import DTypeError

VERSION = 1

RESERVED = "__graphcore__"
"""The header's key, and the start of the name of each array that is not the model's."""


@dataclass(frozen=True)
class Header:
    tied: dict[str, str]
    """For each name that has no array of its own, the name that has."""
    optimizers: dict[str, dict[str, Any]]
    """The config of each. A lone optimizer's name is empty."""
    random: list[dict[str, Any]]
    """The seed of each graph, the counters of its draws, and which of those it trained with."""
    metadata: dict[str, Any]
    """The user's."""

    def to_table(self) -> dict[str, str]:
        try:
            text = json.dumps({"version": VERSION, **vars(self)}, default=_plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise DTypeError(f"the metadata must be what JSON can hold: {error}") from None
        return {RESERVED: text}


def read_header(path: Path, table: dict[str, str]) -> Header | None:
    """None if the file is not a checkpoint."""
    if RESERVED not in table:
        return None
    try:
        entries = json.loads(table[RESERVED])
        version = entries.pop("version")
        header = Header(**entries) if version == VERSION else None
        whole = header is None or _is_well_formed(header)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        whole = False
    if not whole:
        raise FormatError(f"{path} is a checkpoint whose header is damaged")
    if header is None:
        raise FormatError(
            f"{path} is a checkpoint of format version {version!r}, "
            f"but this graphcore reads version {VERSION}; upgrade it"
        )
    return header


def _is_well_formed(header: Header) -> bool:
    return (
        all(isinstance(name, str) for name in header.tied.values())
        and all(isinstance(config, dict) for config in header.optimizers.values())
        and isinstance(header.metadata, dict)
        and isinstance(header.random, list)
        and all(
            type(state["seed"]) is int
            and state["seed"] >= 0
            and all(int(draw) > 0 for draw in state["counters"])
            and all(type(draw) is int for draw in state.get("trained", ()))
            and all(
                type(count) is int and 0 <= count < 2**64 for count in state["counters"].values()
            )
            for state in header.random
        )
    )


def _plain(value: Any) -> Any:
    """A loss comes out of a program as an array, and is a natural thing to note."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"it cannot hold a {type(value).__name__}")
