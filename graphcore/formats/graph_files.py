"""Graph files: `.gx` is the text form, and `.gxb` a safetensors file with it and its arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from graphcore.errors import InvalidModuleError, UsageError
from graphcore.formats.deserializing import from_document
from graphcore.formats.errors import FormatError
from graphcore.formats.files import MAX_TEXT_BYTES, PathLike, as_path, check_file, replacing
from graphcore.formats.serializing import as_built, named_outputs, to_document
from graphcore.formats.tensor_files import Stored, open_tensors, write_tensors
from graphcore.formats.text_files import read_text
from graphcore.ir import TensorSpec, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.limits import check
from graphcore.ir.text.document import Document
from graphcore.ir.text.parser import Fetch, parse_document
from graphcore.ir.text.printer import format_document
from graphcore.language.arrays import with_plain_bools
from graphcore.language.graph import Graph
from graphcore.language.snapshot import Outputs, Updates

TEXT_KEY = "graphcore.graph"
"""Where a `.gxb` file's metadata has the text."""

MAX_TEXT_NUMBERS = MAX_TEXT_BYTES // 16
"""As many as are sure to fit in a `.gx` file if they are float32, told before any is written."""


def read(file: Path) -> Graph:
    """Reads a `.gx` or a `.gxb` file."""
    if file.suffix.lower() == ".gxb":
        return from_document(_read_binary(file), str(file))
    check_file(file, MAX_TEXT_BYTES)
    return from_document(parse_document(read_text(file), str(file)), str(file))


def _read_binary(path: Path) -> Document:
    with open_tensors(path) as file:
        if (text := file.metadata.get(TEXT_KEY)) is None:
            raise FormatError(f"{path} holds arrays but no graph; read it with gx.load_weights")
        check(f"{path}: the size of the text", len(text), MAX_TEXT_BYTES)
        return parse_document(text, str(path), _fetcher(file.arrays))


def _fetcher(arrays: Mapping[str, Stored]) -> Fetch:
    """Returns a reader that gives each array once, so a graph is no larger than its file."""
    unread = dict(arrays)

    def fetch(key: str, spec: TensorSpec) -> Array:
        if (stored := unread.pop(key, None)) is None:
            raise FormatError(
                f"the array {key!r} is {'used twice' if key in arrays else 'missing'}"
            )
        same_dtype = not isinstance(stored.dtype, str) and stored.dtype == spec.dtype
        if not same_dtype or stored.shape != spec.shape:
            found = f"{stored.dtype} of the shape {list(stored.shape)}"
            raise FormatError(f"the array {key!r} must be {spec}, but is {found}")
        array = stored.read()
        if with_plain_bools(array) is not array:
            raise FormatError(f"the array {key!r} holds a bool that is neither 0 nor 1")
        return array

    return fetch


def save(graph: Graph, path: PathLike, outputs: Outputs, updates: Updates) -> None:
    file, named = as_path(path), named_outputs(outputs)
    if file.suffix.lower() not in (".gx", ".gxb"):
        raise UsageError(f"the name {str(file)!r} must end in .gx, for text, or in .gxb")
    module = as_built(graph, list(named.values()), updates)
    if not module.results:
        raise UsageError("there are no outputs and no updates")
    inputs = [tensor.node for tensor in graph.inputs.values()] if outputs is graph.outputs else []
    # A step in another thread must not fall between two variables.
    graph.core.lock.saving(lambda: write(file, to_document(graph, module, list(named), inputs)))


def write(path: Path, document: Document) -> None:
    """Replaces `path` atomically, and only by a file that loads."""
    if path.suffix.lower() == ".gxb":
        arrays: dict[str, Array] = {}
        text = format_document(document, store=lambda name, array: _store(arrays, name, array))
        _check_loads(document, text, lambda key, spec: arrays[key])
        write_tensors(path, arrays, {TEXT_KEY: text})
    else:
        text = as_text(document)
        with replacing(path) as temp:
            temp.write_bytes(text.encode())


def as_text(document: Document) -> str:
    """Formats the document as a `.gx` file, and checks that it loads again."""
    if (count := count_numbers(document)) > MAX_TEXT_NUMBERS:
        raise UsageError(
            f"the graph holds {count:,} numbers, and the limit for text is {MAX_TEXT_NUMBERS:,}; "
            "write a .gxb file"
        )
    text = format_document(document)
    _check_loads(document, text, None)
    return text


def count_numbers(document: Document) -> int:
    constants = [
        node.attrs["value"] for node in document.module.all_nodes() if node.op is ops.constant
    ]
    holders = [*constants, *document.holdings.values()]
    return sum(holder.array.size for holder in holders if holder.array is not None)


def _store(arrays: dict[str, Array], name: str, array: Array) -> str:
    """Adds an array, by its own name if it can, so that `load_weights` reads the file too."""
    key = re.sub("[\ud800-\udfff]", "?", name)
    while key in arrays or key == "__metadata__":
        key += f"'{len(arrays)}"
    arrays[key] = array
    return key


def _check_portable(document: Document) -> None:
    for node in document.module.all_nodes():
        if node.op is ops.custom_gradient:
            what = f"the gradient of {getattr(node.attrs['backward'], '__name__', 'an op')!r}"
        elif ops.BY_NAME.get(node.op.name) is not node.op:
            what = f"the op {node.op.name!r}"
        else:
            continue
        raise UsageError(
            f"{what} is a Python function, which a graph file cannot hold", node.source
        )


def _check_loads(document: Document, text: str, fetch: Fetch | None) -> None:
    _check_portable(document)
    check("the size of the text", len(text), MAX_TEXT_BYTES)
    try:
        parse_document(text, "line", fetch)
    except InvalidModuleError as error:
        raise UsageError(f"the file would not load again, at {error.message}") from None
