"""Reads checkpoints of version 1, which differ from today's in what they lack and in some names."""

from __future__ import annotations

import gc
import re
from collections.abc import Container, Iterable, Mapping
from functools import partial

import numpy as np

from graphcore.formats.header import BUFFERS, OPTIMIZERS
from graphcore.formats.tensor_files import Stored
from graphcore.ir.spec import resolve_shape
from graphcore.language.graph import Graph
from graphcore.language.state import Holder, parts_of, state_dict
from graphcore.language.tensor import Tensor
from graphcore.nn.attributes import ORIGINAL
from graphcore.optim.buffers import MASTER, is_buffer
from graphcore.runtime.variable_table import FormerName

_MASTER = re.compile(rf"\.{MASTER}(_\d+)?$")
_ORIGINAL = re.compile(rf"\.{ORIGINAL}\d*$")


def model_of(module: Holder, stored: Container[str]) -> dict[str, Tensor]:
    """`state_dict`, less what lies behind computed attributes, which modules did not list."""
    # It has to be settled which variables only garbage refers to.
    if any(isinstance(part, Graph) for _, part in parts_of(module)):
        gc.collect()
    named = state_dict(module).items()
    return {name: v for name, v in named if name in stored or not _ORIGINAL.search(name)}


def untrained(module: Holder, state: Iterable[str], stored: Container[str]) -> set[Tensor]:
    """The variables behind computed attributes, unless the file has all this optimizer `state`."""
    if all(key in stored or "#" not in key or f":{MASTER}#" in key for key in state):
        return set()
    return {v for name, v in state_dict(module).items() if _ORIGINAL.search(name)}


def as_named_then(
    variables: Mapping[str, Tensor], module: Holder, stored: Mapping[str, Stored]
) -> dict[str, Tensor]:
    """`variables` by their names in the file, less those that nothing referred to and it lacks."""
    former = _former_names(module)
    needed: dict[str, Tensor] = {}
    optional: dict[str, Tensor] = {}
    for key, variable in variables.items():
        start, owner, end = _split(key, variable)
        name, existed, _ = former.get(owner, FormerName(owner, existed=True))
        (needed if existed else optional)[start + name + end] = variable
    return needed | {key: v for key, v in optional.items() if key in stored and key not in needed}


def untied(
    variables: Mapping[str, Tensor], module: Holder, stored: Mapping[str, Stored]
) -> dict[str, Stored]:
    """For each weight that ONNX's loader now unties, and for its buffers, what was stored once."""
    former, arrays = _former_names(module), {}
    for key, variable in variables.items():
        start, owner, end = _split(key, variable)
        tied_to = former[owner].tied_to if owner in former else None
        if tied_to and start + tied_to + end in stored:
            arrays[key] = stored[start + tied_to + end]
    return arrays


def absent_masters(variables: Mapping[str, Tensor]) -> dict[str, Stored]:
    """Zeros for the float32 copies of 16-bit parameters, which say that there is no history."""
    masters = {
        key: v for key, v in variables.items() if is_buffer(v) and _MASTER.search(v.name or "")
    }
    return {key: _zeros(variable) for key, variable in masters.items()}


def _zeros(variable: Tensor) -> Stored:
    shape = resolve_shape(variable.shape, {})
    return Stored(shape, variable.dtype, partial(np.zeros, shape, variable.dtype))


def _former_names(module: Holder) -> dict[str, FormerName]:
    """Only a whole graph's variables go by their own names."""
    names = {}
    for prefix, part in parts_of(module):
        if isinstance(part, Graph):
            for node in part._variables.of_model():
                name, existed, tied_to = part._variables.former_name(node)
                former = FormerName(prefix + name, existed, tied_to and prefix + tied_to)
                names[prefix + node.attrs["name"]] = former
    return names


def _split(key: str, variable: Tensor) -> tuple[str, str, str]:
    """The name of the model's variable that a key is about, with what comes before and after."""
    if key.startswith(BUFFERS):
        kind = (variable.name or "").rpartition(".")[2]
        return BUFFERS, key.removeprefix(BUFFERS).rpartition(".")[0], f".{kind}"
    if start := re.match(rf"{OPTIMIZERS}.*?:\w+/", key):
        return start[0], key[start.end() :], ""
    return "", key, ""
