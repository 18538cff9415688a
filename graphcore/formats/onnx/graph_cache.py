"""Keeps on disk the graph that a model's file gave, under a hash of all of that file's bytes.

Weights are not stored again: an entry says where in the file each of them lies.
"""

from __future__ import annotations

import hashlib
import io
import os
import pickle
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from graphcore.formats.errors import file_errors
from graphcore.formats.untying import untied_from
from graphcore.ir import Literal, Node
from graphcore.ir.dtypes import Array, DType
from graphcore.language.functions import weak_types
from graphcore.language.graph import Graph
from graphcore.program.variants import Origin
from graphcore.runtime import disk_cache, fingerprints, module_cache, pickling
from graphcore.runtime.variables import Slot, aligned_empty

MIN_SOUGHT_BYTES = 4096
"""A smaller array is stored itself."""

HEAD_BYTES = 256
"""An array is looked for by its first bytes, and by twice as many after each false start."""

_BUILDERS = "graphcore.formats", "graphcore.language", "graphcore.nn"
"""The packages whose source, with that of the layers below, decides what graph a file gives."""


class _Variable(NamedTuple):
    node: Node
    former_name: str
    array: Array
    trainable: bool
    pinned: str | None
    untied_from: Node | None


class _Record(NamedTuple):
    """All that a graph holds when it has just been imported."""

    nodes: list[Node]
    """In the order built."""
    results: list[Node]
    weakness: dict[Node, weak_types.Weakness]
    variables: list[_Variable]
    counters: dict[int, Node]
    """Those of its random draws, which start afresh."""
    inputs: list[Node]
    outputs: dict[str, Node]
    named: dict[str, Node]
    origin: Origin | None


def find(path: Path, options: str) -> Graph | None:
    """Returns the graph of the file at `path`, if the cache has it for these `options`."""
    with file_errors("read", path), path.open("rb") as file:
        before = _version(file)
        digest = hashlib.file_digest(file, xxhash.xxh3_128).digest()
        record = pickling.fetch(_key(path, options, digest), [file])
        # It may have been written to between the two readings.
        return _restored(record) if record and _version(file) == before else None


def keep(path: Path, options: str, content: bytes, graph: Graph) -> None:
    """Saves the graph that was just built from a file with this `content`."""
    if len((record := _recorded(graph)).nodes) >= module_cache.MIN_NODES:
        finder, key = _Finder(content), _key(path, options, xxhash.xxh3_128_digest(content))
        pickling.store(key, record, [finder], finder.reduced)


def _key(path: Path, options: str, digest: bytes) -> str:
    sources = fingerprints.of_passes() + fingerprints.of_sources(*_BUILDERS)
    return disk_cache.key(sources, ascii([digest, path, options]))


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _recorded(graph: Graph) -> _Record:
    tensors, table = graph.core.tensors, graph.core.variables
    counters = graph.core.random.counters()
    owners = {table.slots[x]: x for x in table.of_model() if x not in counters.values()}
    nodes = tensors.in_order([*tensors.in_use(), *owners.values()])
    variables = []
    for slot, node in owners.items():
        merged = owners[untied_from[slot]] if slot in untied_from else None
        name = table.former_name(node).name
        variables.append(_Variable(node, name, slot.array, slot.trainable, slot.pinned, merged))
    return _Record(
        nodes,
        results=[node for node in nodes if node in tensors.results],
        weakness={node: weak_types.LEVELS[node] for node in nodes if node in weak_types.LEVELS},
        variables=variables,
        counters=counters,
        inputs=[x.node for x in tensors.inputs.values()],
        outputs={name: x.node for name, x in graph.outputs.items()},
        named={name: x.node for name, x in tensors.named.items()},
        origin=graph.core.origin,
    )


def _restored(record: _Record) -> Graph:
    graph = Graph()
    tensors, table = graph.core.tensors, graph.core.variables
    for node, former_name, array, trainable, pinned, merged in record.variables:
        slot = table.slots[merged].lazy_copy() if merged else Slot(np.empty(0).copy, trainable)
        slot.array, slot.trainable, slot.pinned = array, trainable, pinned
        table.add(node, slot, former_name)
        if merged:
            untied_from[slot] = table.slots[merged]
    for draw, node in record.counters.items():
        table.add(node, Slot("the counter has not been started", False), node.attrs["name"])
        table.make_internal(node)
        graph.core.random.add_counter(node, draw)
    tensors.set_order(record.nodes)
    tensors.results.update(record.results)
    weak_types.LEVELS.update(record.weakness)
    for node in record.inputs:
        tensors.add_input(tensors.handle(node))
    graph.outputs = {name: tensors.handle(node) for name, node in record.outputs.items()}
    tensors.named = {name: tensors.handle(node) for name, node in record.named.items()}
    tensors.adopt_binders(record.nodes)
    graph.core.origin = record.origin
    return graph


class _Finder:
    """Finds arrays in a file's bytes, and is quickest if asked in the file's own order.

    In a pickle it stands for the file.
    """

    def __init__(self, content: bytes) -> None:
        self._content, self._position = content, 0

    def reduced(self, value: Any) -> Any:
        """Tells `pickle` how to make an array again."""
        if isinstance(value, Literal):
            hash(value)  # So that its digest is stored with it.
        if not isinstance(value, np.ndarray):
            return NotImplemented
        place = value.tobytes() if value.nbytes < MIN_SOUGHT_BYTES else (self, self._offset(value))
        return _array, (place, value.shape, value.dtype, value.flags.writeable)

    def _offset(self, array: Array) -> int:
        own = _bytes(array)
        for at in self._position, 0:
            head = HEAD_BYTES
            while (at := self._content.find(own[:head], at)) >= 0:
                if self._content.startswith(own, at):
                    self._position = at + len(own)
                    return at
                head *= 2
        raise pickle.PicklingError("the file does not hold this array as plain bytes")


def _array(
    place: bytes | tuple[io.BufferedReader, int],
    shape: tuple[int, ...],
    dtype: DType,
    writeable: bool,
) -> Array:
    file, offset = (io.BytesIO(place), 0) if isinstance(place, bytes) else place
    file.seek(offset)
    file.readinto(_bytes(array := aligned_empty(shape, dtype)))
    array.flags.writeable = writeable
    return array


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
