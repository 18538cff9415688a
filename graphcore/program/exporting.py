"""Works out what a backend needs to export a program: its module, its data, and its dims' sizes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from graphcore.backend import Backend, ExportRequest
from graphcore.errors import BackendError, DTypeError, InputError, UsageError
from graphcore.ir import Module, Node, dims
from graphcore.ir.binding import binders_among
from graphcore.ir.constraints import Constraint
from graphcore.ir.dtypes import Array
from graphcore.ir.limits import MAX_INTEGER
from graphcore.program.build import optimized
from graphcore.runtime.variables import Slot

if TYPE_CHECKING:
    from graphcore.program.program import Program

Allowed: TypeAlias = int | range | Iterable[int | range]
"""The sizes that a dim may have."""

ANY_SIZE = range(MAX_INTEGER + 1)

MAX_RUNS = 4096
"""Each run of consecutive sizes is a test in the library."""


def request_for(
    program: Program,
    backend: Backend,
    given: Mapping[str, Allowed],
    writable: Sequence[Node],
    outputs: Sequence[str],
    name: str,
    target: str,
) -> ExportRequest:
    """Describes a program as it is now. The caller holds its graph's lock."""
    source, calls, settings = program._source, program._calls, program._recipe.settings
    if settings.options.shard:
        raise BackendError("this program cannot be exported: shard= calls MPI through Python")
    if varying := [tensor for tensor in program._recipe.kept if dims.symbols(tensor.shape)]:
        raise BackendError(
            f"this program cannot be exported: the kept tensor {varying[0]} has a dim in its "
            "shape; make it an output"
        )
    module, slots = optimized(source, backend, settings.options), calls.variables
    values = {x: _value(x, slots[x], slots[x] in calls.overwritten) for x in module.variables}
    names = dict.fromkeys([*settings.inputs, *program.inputs])
    declared = {**program.graph.inputs, **program.inputs}
    inputs = {name: declared[name].spec for name in names}
    shapes = (size for spec in inputs.values() for size in spec.shape)
    in_order = [name for size in shapes for name in sorted(dims.symbols([size]))]
    known = dict.fromkeys(
        [*in_order, *sorted(calls.dims.names - binders_among(source.checks).keys())]
    )
    node_of = {slot: node for node, slot in slots.items()}
    appends = calls.cache_lengths.appends.items()
    request = ExportRequest(
        name,
        target,
        module,
        inputs,
        outputs,
        dims=_allowed(known, given, calls.dims.held()),
        constraints=[*dict.fromkeys(source.constraints + module.constraints), *_held(values)],
        values=values,
        writable=[_checked_state(node, module, slots) for node in writable],
        settings=[
            x for x in module.variables if x not in module.updates and _is_setting(x, slots[x])
        ],
        appends={place: [node_of[slot] for slot, _ in caches] for place, caches in appends},
        lengths={node: slot.lengths for node, slot in slots.items()},
    )
    _check_fixed(request)
    return request


def _checked_state(variable: Node, module: Module, slots: Mapping[Node, Slot]) -> Node:
    if variable not in module.variables:
        raise UsageError(f"state: {variable} is not a variable that the program reads")
    slots[variable].check_change()
    return variable


def _check_fixed(request: ExportRequest) -> None:
    """Raises if the dims that have one size break a constraint, so that no call could succeed."""
    fixed = {name: x[0][0] for name, x in request.dims.items() if x[0][0] == x[-1][-1]}
    for need in request.constraints:
        if need.names() <= fixed.keys():
            need.check(fixed)


def _value(variable: Node, slot: Slot, is_overwritten: bool) -> Array:
    if slot.is_empty and is_overwritten and not dims.symbols(variable.shape):
        return np.zeros([int(size) for size in variable.shape], variable.dtype)
    return slot.array


def _is_setting(variable: Node, slot: Slot) -> bool:
    return not variable.ndim and not slot.trainable and not slot.pinned


def _held(values: Mapping[Node, Array]) -> Iterable[Constraint]:
    """Keeps the dims to the shapes that the variables have."""
    for node, value in values.items():
        for size, actual in zip(node.shape, value.shape, strict=True):
            if not isinstance(size, int):
                complaint = f"the variable {node.attrs['name']!r} has the shape {list(value.shape)}"
                yield Constraint(size, "==", actual, complaint)


def _allowed(
    names: Iterable[str], given: Mapping[str, Allowed], held: Mapping[str, int]
) -> dict[str, list[range]]:
    found = {name: _runs(name, given.get(name, held.get(name, ANY_SIZE))) for name in names}
    if unknown := [name for name in given if name not in found]:
        has = ", ".join(map(repr, found)) or "none"
        raise InputError(f"{unknown[0]!r} is not a dim; the program has {has}")
    for name in held.keys() & found.keys():
        if found[name] != _runs(name, held[name]):
            raise UsageError(f"a variable's shape fixes the dim {name!r} at {held[name]}")
    return found


def _runs(name: str, allowed: Allowed) -> list[range]:
    """Returns the sizes as runs of consecutive ones, in order."""
    is_several = isinstance(allowed, Iterable) and not isinstance(allowed, str | bytes | range)
    parts: list[range] = []
    for item in allowed if is_several else [allowed]:  # type: ignore[union-attr]
        if isinstance(item, Integral) and not isinstance(item, bool):
            parts.append(range(int(item), int(item) + 1))
        elif not isinstance(item, range):
            raise DTypeError(f"the dim {name!r} takes a size, a list or a range, not {item!r}")
        elif item.step == 1:
            parts.append(item)
        elif item[MAX_RUNS:]:
            raise _unusable(name)
        else:
            parts += (range(size, size + 1) for size in item)
    runs: list[range] = []
    for part in sorted(filter(None, parts), key=lambda part: part.start):
        if runs and part.start <= runs[-1].stop:
            part = range(runs[-1].start, max(runs.pop().stop, part.stop))
        runs.append(part)
    if not runs or runs[0].start < 0 or runs[-1][-1] > MAX_INTEGER or len(runs) > MAX_RUNS:
        raise _unusable(name)
    return runs


def _unusable(name: str) -> UsageError:
    return UsageError(
        f"the dim {name!r} needs from 1 to {MAX_RUNS:,} sizes or ranges, each of them "
        "from 0 up and within 64 bits"
    )
