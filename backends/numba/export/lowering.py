"""Lowers a module for a target, and works out once what depends on frozen weights alone."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from graphcore.backend import ExportRequest, thread_count
from graphcore.backends.numba.codegen.nest import Nest
from graphcore.backends.numba.codegen.prepacking import prepack
from graphcore.backends.numba.export.cpus import HOST
from graphcore.backends.numba.export.interface import MAX_CALL_ELEMENTS
from graphcore.backends.numba.llvm.target import Target, host
from graphcore.backends.numba.runtime.call_plan import Planner
from graphcore.backends.numba.runtime.codes import choose_codes
from graphcore.backends.numba.runtime.segment import Segment, load_codes
from graphcore.compilers.kernels.kir import Buffer, Kernel, Panels
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule.hoisting import hoist
from graphcore.compilers.schedule.schedule import Schedule, build_schedule
from graphcore.errors import BackendError
from graphcore.ir import Kind, Module, Node, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.spec import resolve_shape
from graphcore.runtime import progress
from graphcore.runtime.variables import Slot, aligned_empty


class Lowered(NamedTuple):
    planner: Planner
    stored: dict[Buffer, Array]
    """The variables, the constants and the prepared weights that a call reads or writes."""
    baked: set[Node]
    """The variables that weights were prepared from, and that so can no longer change."""
    recipes: list[str]
    """The kernels that prepared them."""


def lower(request: ExportRequest, target: Target) -> Lowered:
    _check_exportable(module := request.module)
    progress.report("the schedule")
    schedule = build_schedule(module)
    writable = (schedule.variables[module.variables.index(node)] for node in request.writable)
    hoisted = hoist(schedule, partial(prepack, target), writable)
    prologue, main = hoisted.parts({buffer: _zeros(buffer) for buffer in hoisted.persistent})
    arrays = [request.values[node] for node in module.variables]
    if prologue.kernels:
        _run_once(prologue, arrays, is_host=request.target == HOST)
    used = main.targets(buffer for step in main.steps for buffer in step.arguments)
    stored = main.constants | dict(zip(main.variables, arrays, strict=True))
    return Lowered(
        Planner(main, choose_codes(main.kernels, target), threads=1),
        {buffer: array for buffer, array in stored.items() if buffer in used},
        {module.variables[at] for at in hoisted.sources},
        list(map(format_kernel, prologue.kernels)),
    )


def _check_exportable(module: Module) -> None:
    """Refuses by name all that a library could not do, such as to ask Python in a call."""
    found = {reason: node for node in module.all_nodes() if (reason := _obstacle(node))}
    for old, new in module.updates.items():
        if new.shape != old.shape:
            found[f"the variable {old.attrs['name']!r} changes its shape from call to call"] = new
    if found:
        source = next(iter(found.values())).source
        raise BackendError(f"this program cannot be exported: {'; '.join(found)}", source)


def _obstacle(node: Node) -> str | None:
    if node.op is ops.bind_dim:
        return (
            "a size depends on a tensor's values, as that of nonzero does (if on an input's of an "
            "ONNX model, fix that with --constant)"
        )
    if isinstance(count := node.spec.size, int) and count > MAX_CALL_ELEMENTS:
        return f"{node.op.name}: {node.spec} has too many elements"
    if isinstance(node.op, ops.UserOp):
        return f"the scalar op {node.op.name} needs Numba's runtime"
    needs = {Kind.LIBRARY: "LAPACK", Kind.EFFECT: "MPI"}.get(node.op.kind)
    return needs and f"{node.op.name} calls {needs} through Python"


def _zeros(buffer: Buffer) -> Array:
    """Allocates a prepared weight. Its padding goes into a file, so it may not hold old memory."""
    array = aligned_empty(resolve_shape(buffer.spec.shape, {}), buffer.spec.dtype)
    array[...] = 0
    return array


def _run_once(prologue: Schedule, variables: list[Array], is_host: bool) -> None:
    """Runs the kernels that prepare weights, on this CPU."""
    codes = choose_codes(prologue.kernels, host())
    for kernel in () if is_host else filter(_reads_packed, prologue.kernels):
        # The general generator reads any layout, and the others only their own CPU's.
        codes[kernel] = replace(codes[kernel], generator=Nest(kernel, host(), None))
    threads = thread_count(None)
    segment = Segment(prologue, codes, load_codes(codes.values(), threads), threads)
    segment.runner({})((), [Slot(lambda x=x: x, False) for x in variables])  # type: ignore[misc]


def _reads_packed(kernel: Kernel) -> bool:
    return bool(kernel.prepared) or any(isinstance(buffer, Panels) for buffer in kernel.read)
