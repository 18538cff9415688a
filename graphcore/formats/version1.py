"""Reads checkpoints of version 1, which differ from today's in what they lack and in some names."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Mapping
from functools import partial

import numpy as np

from graphcore.formats.header import BUFFERS, OPTIMIZERS
from graphcore.formats.tensor_files import Stored
from graphcore.formats.untying import untied_from
from graphcore.ir.spec import resolve_shape
from graphcore.language.graph import Graph
from graphcore.language.state import Holder, parts_of, state_dict
from graphcore.language.tensor import Tensor, slot_of
from graphcore.nn.attributes import ORIGINAL, was_replaced
from graphcore.optim.accumulator import Accumulator
from graphcore.optim.buffers import MASTER, is_buffer
from graphcore.runtime.garbage import collect_garbage
from graphcore.runtime.variable_table import FormerName

_MASTER = re.compile(rf"\.{MASTER}(_\d+)?$")
_ORIGINAL = re.compile(rf"\.{ORIGINAL}\d*$")
_STATE = re.compile(rf"{OPTIMIZERS}.*?:\w+/")


def model_of(module: Holder, stored: Container[str]) -> dict[str, Tensor]:
    """`state_dict`, less what lies behind computed attributes, which modules did not list."""
    # It has to be settled which variables only garbage refers to.
    if any(isinstance(part, Graph) for _, part in parts_of(module)):
        collect_garbage()
    named = state_dict(module)
    for prefix, part in parts_of(module):
        if isinstance(part, Accumulator):
            sums = {f"{prefix}sums.{at}": param for at, param in enumerate(part._sums)}
            if not all(name in stored for name in sums):  # They go by position, and it had fewer.
                new = _unlisted(sums) | _merged(sums).keys()
                totals = {name: named.pop(name) for name in sums}
                named.update(zip(sums, (totals[x] for x in sums if x not in new), strict=False))
    return {name: v for name, v in named.items() if name in stored or not _ORIGINAL.search(name)}


def untrained(module: Holder, state: Iterable[str], stored: Container[str]) -> set[Tensor]:
    """The variables behind computed attributes, unless the file has all this optimizer `state`."""
    if all(key in stored or "#" not in key or f":{MASTER}#" in key for key in state):
        return set()
    return {v for name, v in state_dict(module).items() if _ORIGINAL.search(name)}


def reconciled(
    variables: Mapping[str, Tensor], module: Holder, stored: Mapping[str, Stored]
) -> tuple[dict[str, Tensor], dict[str, Stored]]:
    """The variables that the file has to fill, by its names, and an array for each that it can."""
    former = _former_names(module)
    named = _as_named_then(variables, former, stored)
    arrays = _absent_masters(named) | _untied(named, stored) | dict(stored)
    # A graph cannot tell which parameters its modules left out, so any may lack buffers.
    own_names = {name for name, _ in former.values()}
    untrained, unlisted = own_names - set(map(_owner, stored)), own_names & _unlisted(named)
    absent = {key for key in named if key in unlisted or _owner(key) in untrained} - arrays.keys()
    return {key: variable for key, variable in named.items() if key not in absent}, arrays


def _as_named_then(
    variables: Mapping[str, Tensor], former: Mapping[str, FormerName], stored: Container[str]
) -> dict[str, Tensor]:
    """`variables` by their names in the file, less those that nothing referred to and it lacks."""
    needed: dict[str, Tensor] = {}
    optional: dict[str, Tensor] = {}
    for key, variable in variables.items():
        start, owner, end = _split(key, variable)
        name, existed = former.get(owner, FormerName(owner, existed=True))
        (needed if existed else optional)[start + name + end] = variable
    return needed | {key: v for key, v in optional.items() if key in stored and key not in needed}


def _untied(variables: Mapping[str, Tensor], stored: Mapping[str, Stored]) -> dict[str, Stored]:
    """For each weight that ONNX's loader now unties, and for its buffers, what was stored once."""
    merged, arrays = _merged(variables), {}
    for key, variable in variables.items():
        start, owner, end = _split(key, variable)
        if (name := merged.get(owner)) and start + name + end in stored:
            arrays[key] = stored[start + name + end]
    return arrays


def _merged(variables: Mapping[str, Tensor]) -> dict[str, str | None]:
    """For each untied weight, the name of the one that served for it, if that is among them."""
    slots = {name: slot_of(variable, "load") for name, variable in variables.items()}
    names = {slot: name for name, slot in slots.items()}
    return {name: names.get(untied_from[x]) for name, x in slots.items() if x in untied_from}


def _unlisted(variables: Mapping[str, Tensor]) -> set[str]:
    """The parameters that `parameters()` left out: replaced, or merged with a frozen weight."""
    pairs = list(untied_from.items())
    frozen = {merged for copy, merged in pairs if not (copy.trainable and merged.trainable)}
    frozen |= {copy for copy, merged in pairs if merged in frozen}
    return {
        name for name, v in variables.items() if was_replaced(v) or slot_of(v, "load") in frozen
    }


def _absent_masters(variables: Mapping[str, Tensor]) -> dict[str, Stored]:
    """Zeros for the float32 copies of 16-bit parameters, which say that there is no history."""
    masters = {
        key: v for key, v in variables.items() if is_buffer(v) and _MASTER.search(v.name or "")
    }
    return {key: _zeros(variable) for key, variable in masters.items()}


def _zeros(variable: Tensor) -> Stored:
    shape = resolve_shape(variable.shape, {})
    return Stored(shape, variable.dtype, partial(np.zeros, shape, variable.dtype))


def _former_names(module: Holder) -> dict[str, FormerName]:
    """Those of the variables that go by their own names, as a whole graph's do."""
    names = {}
    for prefix, part in parts_of(module):
        if isinstance(part, Graph):
            variables = list(state_dict(part).values())
        elif isinstance(part, Tensor) and f".{prefix}".endswith(f".{part.name}."):
            prefix, variables = prefix.removesuffix(f"{part.name}."), [part]
        else:
            continue
        for variable in variables:
            name, existed = variable.graph.core.variables.former_name(variable.node)
            names[f"{prefix}{variable.name}"] = FormerName(prefix + name, existed)
    return names


def _owner(key: str) -> str | None:
    """The name of the parameter whose buffer has this key, if it is a buffer's."""
    if key.startswith(BUFFERS):
        return key.removeprefix(BUFFERS).rpartition(".")[0]
    return key[start.end() :] if (start := _STATE.match(key)) else None


def _split(key: str, variable: Tensor) -> tuple[str, str, str]:
    """The name of the model's variable that a key is about, with what comes before and after."""
    if (owner := _owner(key)) is None:
        return "", key, ""
    if key.startswith(BUFFERS):
        return BUFFERS, owner, "." + (variable.name or "").rpartition(".")[2]
    return key.removesuffix(owner), owner, ""
