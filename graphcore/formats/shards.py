"""Finds the files of published weights, from a file, a folder or the index of some shards."""

from __future__ import annotations

import json
from pathlib import Path, PurePosixPath
from typing import Any

from graphcore.errors import UsageError
from graphcore.formats.errors import FormatError, MissingFileError, file_errors
from graphcore.formats.files import MAX_TEXT_BYTES, check_file
from graphcore.formats.text_files import read_text

_USUAL_NAMES = "model.safetensors", "model.safetensors.index.json"


def shards_of(path: Path) -> dict[Path, list[str] | None]:
    """Maps each file to read to the names to take from it, or to None for all of them."""
    with file_errors("read", path):
        is_folder = path.is_dir()
    if is_folder:
        path = _main_file(path)
    if path.suffix.lower() != ".json":
        return {path: None}
    shards: dict[Path, list[str]] = {}
    for name, file in _weight_map(path).items():
        inner = PurePosixPath(file.replace("\\", "/") if isinstance(file, str) else "")
        if not inner.parts or Path(inner).anchor or ".." in inner.parts or "\0" in file:
            raise FormatError(f"{path} puts {name!r} in {file!r}, which is no file in its folder")
        shards.setdefault(path.parent / inner, []).append(name)
    return dict(shards)


def _main_file(folder: Path) -> Path:
    for name in _USUAL_NAMES:
        if (folder / name).exists():
            return folder / name
    found = sorted(folder.glob("*.safetensors.index.json")) or sorted(folder.glob("*.safetensors"))
    if not found:
        raise MissingFileError(f"the folder {folder} holds no .safetensors file")
    if len(found) > 1:
        names = ", ".join(file.name for file in found)
        raise UsageError(f"the folder {folder} holds {names}; name one, or list the shards")
    return found[0]


def _weight_map(path: Path) -> dict[str, Any]:
    def without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if key in entries and entries[key] != value:
                raise ValueError(f"it gives {key!r} twice")
            entries[key] = value
        return entries

    check_file(path, MAX_TEXT_BYTES)
    text = read_text(path)
    try:
        index = json.loads(text, object_pairs_hook=without_duplicates)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not a JSON index of shards: {error}") from None
    names = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(names, dict):
        raise FormatError(f'{path} is not an index of shards: it has no "weight_map" of names')
    return names
