"""Writes the object file of an export: the functions of its header, and all that they call."""

from __future__ import annotations

from graphcore.backends.numba.export import cpus, threads
from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.calls import Calls, release_spare
from graphcore.backends.numba.export.interface import Instance, Status
from graphcore.backends.numba.export.memory import emit_allocate, release
from graphcore.backends.numba.export.model import Model
from graphcore.backends.numba.export.sizes import SizeTable
from graphcore.backends.numba.export.tensors import Tensors, emit_describe, emit_state_access
from graphcore.backends.numba.export.weights import emit_load
from graphcore.backends.numba.llvm.bundle import bundled
from graphcore.backends.numba.llvm.listing import LlvmModule
from graphcore.backends.numba.llvm.pointers import pointer_at
from graphcore.ir.dtypes import INT64


def object_file(model: Model) -> bytes:
    module, sizes = LlvmModule(cpus.baseline(model.target)), SizeTable(model)
    inputs = Tensors("input", model.inputs, sizes)
    outputs = Tensors("output", model.outputs, sizes)
    state = Tensors("state", model.state, sizes)
    find_sizes, allocate = sizes.emit(module), emit_allocate(module)
    calls, destroy = Calls(module, model, sizes, find_sizes, allocate), _emit_destroy(module, model)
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
    module: LlvmModule, model: Model, allocate: CFunction, destroy: CFunction
) -> CFunction:
    check_cpu = cpus.emit_cpu_check(module, model.target)
    load = emit_load(module, allocate, model.image.nbytes, model.digest)
    start_threads = threads.emit_start(module, allocate)
    f = CFunction(module, model.symbol("create"), 3)
    (path, _, result), count = f.arguments, f.integers[1]
    f.needs(model=result)
    result[0] = 0
    f.needs(weights=path)
    f.fail_if(count < 0, Status.BAD_ARGUMENT, "`threads` is %lld, and must be 0 or more", count)
    f.attempt(check_cpu)
    address = f.call(allocate, Instance.LENGTH * INT64.itemsize, 0)
    f.fail_if(address.equals(0), Status.NO_MEMORY, "cannot allocate a model")
    instance = pointer_at(address, INT64)
    f.c_call("pthread_mutex_init", instance + Instance.SPARE_LOCK, 0)
    f.c_call("pthread_rwlock_init", instance + Instance.STATE_LOCK, 0)
    status = f.call_with_words(load, instance, path)
    with f.when(status.differs(Status.OK), likely=False):
        f.call(destroy, address)
        f.leave(status)
    f.call(start_threads, address, count)
    result[0] = address
    f.finish(Status.OK)
    return f


def _emit_destroy(module: LlvmModule, model: Model) -> CFunction:
    f = CFunction(module, model.symbol("destroy"), 1)
    [instance] = f.arguments
    with f.when(instance.address.differs(0)):
        threads.stop(f, instance)
        release_spare(f, instance)
        release(f, instance[Instance.MEMORY])
        release(f, instance.address)
    f.finish()
    return f


def _emit_error(module: LlvmModule, model: Model) -> CFunction:
    f = CFunction(module, model.symbol("error"), 0)
    f.finish(f.message.address)
    return f
