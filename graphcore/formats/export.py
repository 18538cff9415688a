"""`export`, which writes a program into a folder, as a library that needs no Python."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import xxhash

from graphcore.backend import DEFAULT_BACKEND, Exported, Exporter, find_backend
from graphcore.errors import DTypeError, UsageError
from graphcore.formats.errors import file_errors
from graphcore.formats.files import PathLike, as_path, replacing
from graphcore.formats.serializing import named_outputs
from graphcore.language.functions.operands import own_node
from graphcore.language.tensor import Tensor, listed
from graphcore.program.exporting import Allowed, request_for
from graphcore.program.program import Program
from graphcore.runtime import progress
from graphcore.runtime.interrupts import shielded

HEADER = "model.h"
_ESSENTIAL = HEADER, "model.o", "model.weights"
_NAME = "[a-z0-9]+(_[a-z0-9]+)*"


def export(
    program: Program,
    folder: PathLike,
    *,
    dims: Mapping[str, Allowed] | None = None,
    state: Tensor | Iterable[Tensor] = (),
    target: str = "host",
    name: str | None = None,
) -> list[Path]:
    """Writes a program as an object file, a C header, its weights, an example and a Makefile.

    `dims` limits a dim to a size, a list of sizes or a `range`. `state` has variables for the
    library's user to write, besides those that the program updates. `target` is the CPU: `host`,
    `avx2`, `avx512`, `avx512-vnni`, `arm` or `arm-dot`. `name` is in each C identifier, and by
    default comes from the folder's. Returns the files that it wrote.
    """
    if not isinstance(program, Program):
        raise DTypeError(f"export takes what Graph.compile returns, not {type(program).__name__}")
    if not isinstance(dims := {} if dims is None else dims, Mapping):
        raise DTypeError(f"dims is a dict from names to sizes, not {dims!r}")
    path, backend = as_path(folder), find_backend(DEFAULT_BACKEND)
    assert isinstance(backend, Exporter)
    name, outputs = _checked_name(name, path), list(named_outputs(program._recipe.outputs))
    writable = [own_node(program.graph, tensor, "state") for tensor in listed("state", state)]
    _check_folder(path)

    def write() -> dict[Path, bool]:
        request = request_for(program, backend, dims, writable, outputs, name, target)
        return _write(path, backend.export(request))

    with progress.of_compile():
        files = program.graph.core.lock.reading(write)
    for edited in (file for file, is_written in files.items() if not is_written):
        warnings.warn(f"{edited} has edits of its own, and was left as it is", stacklevel=2)
    return [file for file, is_written in files.items() if is_written]


def _checked_name(name: str | None, folder: Path) -> str:
    if name is None:
        return "_".join(re.findall("[A-Za-z0-9]+", folder.resolve().name)).lower() or "model"
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise UsageError(
            f"a name is small ASCII letters and digits, with single `_` between: {name!r}"
        )
    return name


def _check_folder(folder: Path) -> None:
    """Refuses a folder in which an export would replace a file that is not an earlier one's."""
    with file_errors("write into", folder):
        if folder.exists() and not folder.is_dir():
            raise OSError("it is not a folder")
        taken = [path for name in _ESSENTIAL if (path := folder / name).exists()]
        if taken and not _is_as_written(folder / HEADER):
            raise UsageError(
                f"{taken[0]} would be lost: it is no export's, or has been edited. Move it, or "
                "export into another folder"
            )


def _write(folder: Path, exported: Exported) -> dict[Path, bool]:
    """Writes every file before it replaces any. Returns whether each was: an edited one stays."""
    sources = {folder / name: text.encode() for name, text in exported.sources.items()}
    is_ours = {path: not path.exists() or _is_as_written(path) for path in sources}
    contents: dict[Path, Sequence[bytes]] = {
        **{path: [_signed(path, body)] for path, body in sources.items() if is_ours[path]},
        **{folder / name: parts for name, parts in exported.binaries.items()},
    }
    with file_errors("write into", folder):
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for path, parts in contents.items():
            with stack.enter_context(replacing(path)).open("wb") as file:
                file.writelines(parts)
        # The weights go first. If a full disk stops that, the old export is still whole.
        shielded(stack.close)
    return dict.fromkeys(contents, True) | is_ours


def _signed(path: Path, body: bytes) -> bytes:
    comment = "//" if path.suffix else "#"
    digest = xxhash.xxh32_hexdigest(body)
    line = f"{comment} Written by graphcore. An export replaces it only if unedited ({digest}).\n"
    return line.encode() + body


def _is_as_written(path: Path) -> bool:
    with file_errors("read", path):
        content = path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else b""
    return content == _signed(path, content.partition(b"\n")[2])
