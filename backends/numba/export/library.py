"""Writes the object file of an export: the functions of its header, and all that they call."""

from __future__ import annotations

from graphcore.backends.numba.export import cpus, threads
from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.calls import CallWriter, release_spare
from graphcore.backends.numba.export.interface import Instance, Status
from graphcore.backends.numba.export.memory import emit_allocate, release
from graphcore.backends.numba.export.model import ExportedModel
from graphcore.backends.numba.export.ports import PortTable, emit_describe, emit_state_access
from graphcore.backends.numba.export.sizes import SizeTable
from graphcore.backends.numba.export.weights import emit_load
from graphcore.backends.numba.llvm.bundle import bundled
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import pointer_at
from graphcore.ir.dtypes import INT64


def object_file(model: ExportedModel) -> bytes:
    module, sizes = LlvmModule(cpus.baseline(model.target)), SizeTable(model)
    inputs = PortTable("input", model.inputs, sizes)
    outputs = PortTable("output", model.outputs, sizes)
    state = PortTable("state", model.state, sizes)
    find_sizes, allocate = sizes.emit(module), emit_allocate(module)
    calls, destroy = (
        CallWriter(module, model, sizes, find_sizes, allocate),
        _emit_destroy(module, model),
    )
    functions = [
        _emit_create(module, model, allocate, destroy),
        destroy,
        _emit_error(module, model),
        emit_describe(module, model, inputs, sizes, find_sizes),
        emit_describe(module, model, outputs, sizes, find_sizes),
        emit_describe(module, model, state, sizes, None),
        calls.emit_scratch_bytes(),
        calls.emit_run(inputs, outputs),
        emit_state_access(module, model, state, writes=False),
        emit_state_access(module, model, state, writes=True),
    ]
    return bundled(module.finished(), [f.name for f in functions], module.target.options)


def _emit_create(
    module: LlvmModule, model: ExportedModel, allocate: CFunction, destroy: CFunction
) -> CFunction:
    check_cpu = cpus.emit_cpu_check(module, model.target)
    load = emit_load(module, allocate, model.image.nbytes, model.digest)
    start_threads = threads.emit_start(module, allocate)
    f = CFunction(module, model.symbol("create"), "pip")
    path, count, result = f.arguments
    f.needs(model=result)
    result[0] = 0
    f.needs(weights=path)
    f.fail_if(count < 0, Status.BAD_ARGUMENT, "`threads` is %lld, and must be 0 or more", count)
    f.attempt(check_cpu)
    address = f.call(allocate, Instance.LENGTH * INT64.itemsize, 0)
    f.fail_if(address.equals(0), Status.NO_MEMORY, "cannot allocate a model")
    instance = pointer_at(address, INT64)
    for mutex in Instance.SPARE_LOCK, Instance.STATE_GATE:
        f.c_call("pthread_mutex_init", instance + mutex, 0)
    f.c_call("pthread_rwlock_init", instance + Instance.STATE_LOCK, 0)
    status = f.call(load, instance, path)
    with f.when(status.differs(Status.OK), likely=False):
        f.call(destroy, address)
        f.leave(status)
    f.call(start_threads, address, count)
    result[0] = address
    f.finish(Status.OK)
    return f


def _emit_destroy(module: LlvmModule, model: ExportedModel) -> CFunction:
    f = CFunction(module, model.symbol("destroy"), "p")
    [instance] = f.arguments
    with f.when(instance.address.differs(0)):
        threads.stop(f, instance)
        release_spare(f, instance)
        release(f, instance[Instance.MEMORY])
        release(f, instance.address)
    f.finish()
    return f


def _emit_error(module: LlvmModule, model: ExportedModel) -> CFunction:
    f = CFunction(module, model.symbol("error"))
    f.finish(f.message.address)
    return f
