"""`ExportedModel`: all that an exported library is written from."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xxhash

from graphcore.backend import ExportRequest
from graphcore.backends.numba.export import cpus
from graphcore.backends.numba.export.lowering import lower
from graphcore.backends.numba.export.weights import Image
from graphcore.ir import Node, TensorSpec
from graphcore.ir.dtypes import INT64, Array
from graphcore.ir.limits import MAX_INTEGER
from graphcore.runtime import fingerprints

ALL_VALID = MAX_INTEGER
"""The length of a row of a key-value cache whose value came from outside."""


class Port(NamedTuple):
    """An input, an output or a part of the state."""

    name: str
    spec: TensorSpec
    offset: int = 0
    """That of state, in the weights' memory."""
    lengths: int = 0
    """For a key-value cache, the offset of the positions that each of its rows holds."""


class Lengths(NamedTuple):
    """Stands in the image for the positions that each row of a key-value cache holds."""

    cache: Node


class ExportedModel:
    def __init__(self, request: ExportRequest) -> None:
        self.request, module, values = request, request.module, request.values
        self.target = cpus.chosen(request.target)
        self.planner, stored, baked, self._recipes = lower(request, self.target)
        buffers = dict(zip(module.variables, self.planner.schedule.variables, strict=True))
        caches = [node for nodes in request.appends.values() for node in nodes]
        settings = (node for node in request.settings if node not in baked)
        state = list(dict.fromkeys([*module.updates, *request.writable, *settings]))
        # A cache goes last, since the zeros at the end of the image are not stored.
        in_place = {buffers[node]: values[node] for node in sorted(state, key=caches.__contains__)}
        frozen: dict[Hashable, Array] = {b: x for b, x in stored.items() if b not in in_place}
        lengths = {Lengths(node): self._lengths(node) for node in caches}
        self.image = Image(frozen | lengths | in_place)

        offsets = self.image.offsets
        self.inputs = [Port(*each) for each in request.inputs.items()]
        self.outputs = [
            Port(name, node.spec)
            for name, node in zip(request.outputs, module.outputs, strict=True)
        ]
        self.state = [
            Port(
                node.attrs["name"],
                TensorSpec(values[node].shape, node.dtype),
                offsets[buffers[node]],
                offsets.get(Lengths(node), 0),
            )
            for node in sorted(state, key=module.variables.index)
        ]

    def symbol(self, name: str) -> str:
        """Returns the name of a function of the header."""
        return f"gx_{self.request.name}_{name}"

    @property
    def digest(self) -> int:
        """Tells a model from any that differs in more than its weights' values."""
        planner, variables = self.planner, self.request.module.variables
        facts = (
            *(fingerprints.of_sources("graphcore.backends.numba"), self.target),
            *(self._recipes, [code.text for code in planner.uses]),
            *(planner.parameters, planner.fixed.tolist(), planner.picks.tolist()),
            *([node.attrs["name"] for node in variables], self.state),
            *(list(self.image.offsets.values()), self.image.nbytes),
        )
        return xxhash.xxh64_intdigest(ascii(facts).encode())

    def _lengths(self, cache: Node) -> Array:
        lengths = np.full(len(self.request.values[cache]), ALL_VALID, INT64)
        known = self.request.lengths[cache]
        lengths[: len(known)] = known
        return lengths
