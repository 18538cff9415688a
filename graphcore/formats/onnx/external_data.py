"""Reads the arrays that a model keeps in other files, and never much more than those hold."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphcore.formats.errors import FormatError, file_errors
from graphcore.formats.files import check_file
from graphcore.ir import TensorSpec

MAX_REREAD_BYTES = 2**26
"""Ranges may overlap by this much in all, as a loop reads its attributes again on each trip."""


Reference = tuple[tuple[tuple[str, str], ...], TensorSpec]
"""How a model names the data of an array."""


def reference(tensor: Any, spec: TensorSpec) -> Reference:
    return tuple((entry.key, entry.value) for entry in tensor.external_data), spec


class ByteRange(NamedTuple):
    """Where an array lies."""

    path: Path
    offset: int
    spec: TensorSpec


class ExternalData:
    """The data files of the model at `model`, or what was `held` of them on loading it."""

    def __init__(self, model: Path | None, held: Mapping[Reference, bytes] | None = None) -> None:
        self.model, self._held, self._total = model, held, 0
        self._sizes: dict[tuple[int, int], int] = {}  # By inode, as a file can have many names.

    @property
    def was_read(self) -> bool:
        return bool(self._sizes)

    @property
    def is_on_disk(self) -> bool:
        return self._held is None

    def locate(self, tensor: Any, spec: TensorSpec) -> ByteRange:
        if self.model is None:
            raise FormatError(
                "its data is in another file, so the model must be loaded by its path"
            )
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path, needed = _resolve_inside(entries.get("location", ""), self.model), int(spec.nbytes)
        offset, length = entries.get("offset", "0"), entries.get("length", str(needed))
        if not (offset.isdecimal() and length.isdecimal()):
            raise FormatError(f"its data has the offset {offset!r} and the length {length!r}")
        if int(length) != needed:
            raise FormatError(f"{spec} needs {needed} bytes, and there are {length}")
        return ByteRange(path, int(offset), spec)

    def read(self, tensor: Any, spec: TensorSpec) -> bytes:
        if self._held is None:
            return self._read(self.locate(tensor, spec))
        if (data := self._held.get(reference(tensor, spec))) is None:
            raise FormatError("its data could not be read when the model was loaded")
        return data

    def _read(self, extent: ByteRange) -> bytes:
        path, needed = extent.path, int(extent.spec.nbytes)
        check_file(path)
        with file_errors("read", path), path.open("rb") as file:
            status = os.fstat(file.fileno())
            if extent.offset + needed > status.st_size:
                raise FormatError(f"its data runs past the end of {path.name!r}")
            self._sizes[status.st_dev, status.st_ino] = status.st_size
            self._total += needed
            if self._total > (held := sum(self._sizes.values())) + MAX_REREAD_BYTES:
                raise FormatError(
                    f"the arrays overlap: they take {self._total:,} bytes from files of {held:,}"
                )
            file.seek(extent.offset)
            return file.read(needed)


def _resolve_inside(location: str, model: Path) -> Path:
    """Resolves `location`, which has to be in the model's folder once links are followed."""
    if not location or not location.isprintable():
        raise FormatError(f"its data has the location {location!r}")
    # The name is checked first, since on Windows to resolve one can contact another host.
    if not Path(location).anchor and ".." not in Path(location).parts:
        path = Path(os.path.realpath(model.parent / location))
        # A download cache links both the model and its data to files that lie side by side.
        beside_target = path.parent == Path(os.path.realpath(model)).parent
        if beside_target or path.is_relative_to(os.path.realpath(model.parent)):
            return path
    raise FormatError(f"its data, {location!r}, is outside the model's folder")
