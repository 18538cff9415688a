"""What a checkpoint holds besides its arrays: one JSON text, in the file's metadata."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from graphcore.errors import DTypeError
from graphcore.formats.errors import FormatError
from graphcore.runtime.random_state import SavedRun

VERSION = 2

RESERVED = "__graphcore__"
"""The header's key, and the start of the name of each array that is not the model's."""

OPTIMIZERS, BUFFERS = f"{RESERVED}/optimizer/", f"{RESERVED}/buffer/"
"""The start of the names of an optimizer's state, and of a is_valid graph's other buffers."""


@dataclass(frozen=True)
class Header:
    tied: dict[str, str]
    """For each name that has no array of its own, the name that has."""
    optimizers: dict[str, dict[str, Any]]
    """The config of each. A lone optimizer's name is empty."""
    random: list[SavedRun]
    """For each graph."""
    metadata: dict[str, Any]
    """The user's."""
    version: int = VERSION

    def to_metadata(self) -> dict[str, str]:
        entries = vars(self) | {"random": [run._asdict() for run in self.random]}
        try:
            text = json.dumps(entries, default=_to_json)
        except (TypeError, ValueError, RecursionError) as error:
            raise DTypeError(f"the metadata must be what JSON can hold: {error}") from None
        return {RESERVED: text}


def read_header(path: Path, metadata: dict[str, str]) -> Header | None:
    """Parses the header, or returns None if the file is not a checkpoint."""
    if RESERVED not in metadata:
        return None
    try:
        entries = json.loads(metadata[RESERVED])
        version = entries["version"]
        header = _parsed(entries) if version in range(1, VERSION + 1) else None
        is_valid = header is None or _is_well_formed(header)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        is_valid = False
    if not is_valid:
        raise FormatError(f"{path} is a checkpoint whose header is damaged")
    if header is None:
        raise FormatError(
            f"{path} is a checkpoint of format version {version!r}, "
            f"but this graphcore reads up to version {VERSION}; upgrade it"
        )
    return header


def _parsed(entries: dict[str, Any]) -> Header:
    runs = []
    for run in entries["random"]:
        counters = {int(draw): count for draw, count in run["counters"].items()}
        if entries["version"] == 1:
            trained, made = run.get("trained", []), max(counters, default=0)
            # Any run with steps may have been a simulation: the file does not say.
            run |= {"entropy": run["seed"], "made": made, "trained": trained}
            run |= {"simulates": bool(trained)}
        runs.append(SavedRun(**run | {"counters": counters}))
    entries["random"] = runs
    return Header(**entries)


def _is_well_formed(header: Header) -> bool:
    counts = [count for run in header.random for count in run.counters.values()]
    others = [(r.seed, r.entropy, r.made, *r.trained, *r.counters) for r in header.random]
    return (
        all(isinstance(name, str) for name in header.tied.values())
        and all(isinstance(config, dict) for config in header.optimizers.values())
        and isinstance(header.metadata, dict)
        and all(type(n) is int and n >= 0 for n in chain(counts, *others))
        and max(counts, default=0) < 2**64
    )


def _to_json(value: Any) -> Any:
    """Converts NumPy's values, as a loss comes out of a program as an array."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"it cannot hold a {type(value).__name__}")
