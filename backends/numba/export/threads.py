"""An exported library's pool: the driver's own workers, on POSIX threads and semaphores."""

from __future__ import annotations

from graphcore.backends.numba.export.c_function import CFunction
from graphcore.backends.numba.export.interface import LOCK_WORDS, Instance
from graphcore.backends.numba.export.memory import release
from graphcore.backends.numba.llvm.listing import LlvmModule, written
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import Integer, Value, intrinsic, lesser, select
from graphcore.backends.numba.runtime.abi import Pool, WorkerSlot
from graphcore.backends.numba.runtime.driver import emit_worker
from graphcore.ir.dtypes import INT32, INT64

MASK_WORDS = 128
"""Room for a set of signals, or of 8,192 cores."""
SIG_SETMASK = 2

_HANDLE, _SEMAPHORE, _WORKER_WORDS = 0, 1, 1 + LOCK_WORDS
"""What the pool keeps of each worker, after the slots. A handle of 0 is one that did not start."""


def emit_start(module: LlvmModule, allocate: CFunction) -> CFunction:
    """Defines `(instance, threads)`, which starts the workers. For 0, there is a thread a core.

    It cannot fail: the threads that there are claim the chunks of those that are not.
    """
    acquire, wake = _emit_acquire(module), _emit_wake(module)
    f = CFunction(module, "start_threads", "pi")
    instance, wanted = f.arguments
    cores, instance[Instance.THREADS] = _cores(f), 1
    threads = select(wanted > 0, lesser(wanted, cores), cores)
    with f.when(threads <= 1):
        f.leave(0)
    length = Pool.SLOTS + threads * (WorkerSlot.LENGTH + _WORKER_WORDS)
    address = f.call(allocate, length * INT64.itemsize, 0)
    with f.when(address.equals(0), likely=False):
        f.leave(0)
    instance[Instance.POOL], instance[Instance.THREADS] = address, threads
    instance[Instance.PROCESS] = f.c_call("getpid", result=INT32)
    pool = pointer_at(address, INT64)
    pool[Pool.THREADS] = threads
    pool[Pool.ACQUIRE], pool[Pool.RELEASE] = f.address_of(acquire), f.address_of(wake)

    # A thread inherits its signal mask, and the program's handlers are not for these to run.
    blocked, before = f.array(INT64, MASK_WORDS), f.array(INT64, MASK_WORDS)
    f.c_call("sigfillset", blocked)
    f.c_call("pthread_sigmask", SIG_SETMASK, blocked, before)
    work = f.addresses([module.linked("work", written(emit_worker, module.target))])[0]
    with f.loop(1, threads) as thread:
        slot, worker = _parts(pool, thread)
        f.c_call("sem_init", worker + _SEMAPHORE, 0, 0)
        slot[WorkerSlot.LOCK] = (worker + _SEMAPHORE).address
        slot[WorkerSlot.POOL], slot[WorkerSlot.THREAD] = address, thread
        failed = f.c_call("pthread_create", worker + _HANDLE, 0, work, slot, result=INT32)
        with f.when(failed.differs(0), likely=False):
            worker[_HANDLE] = 0
    f.c_call("pthread_sigmask", SIG_SETMASK, before, 0)
    f.finish()
    return f


def stop(f: CFunction, instance: Pointer) -> None:
    """Ends the workers, and frees the pool."""
    pool = pointer_at(instance[Instance.POOL], INT64)
    with f.when(instance[Instance.PROCESS].equals(f.c_call("getpid", result=INT32))):
        with f.loop(1, pool[Pool.THREADS]) as thread:
            slot, worker = _parts(pool, thread)
            (slot + WorkerSlot.STOPPED).store_release(f.constant(1))
            f.c_call("sem_post", worker + _SEMAPHORE)
        with f.loop(1, pool[Pool.THREADS]) as thread:
            _, worker = _parts(pool, thread)
            with f.when(worker[_HANDLE].differs(0)):
                f.c_call("pthread_join", worker[_HANDLE], 0)
    release(f, pool.address)


def _parts(pool: Pointer, thread: Integer) -> tuple[Pointer, Pointer]:
    slots = pool + Pool.SLOTS
    workers = slots + pool[Pool.THREADS] * WorkerSlot.LENGTH
    return slots + thread * WorkerSlot.LENGTH, workers + thread * _WORKER_WORDS


def _cores(f: CFunction) -> Value:
    """Counts the cores in the calling thread's affinity mask."""
    mask, count = f.array(INT64, MASK_WORDS), f.variable(0)
    failed = f.c_call("sched_getaffinity", 0, MASK_WORDS * INT64.itemsize, mask, result=INT32)
    with f.when(failed.equals(0)), f.loop(0, MASK_WORDS) as at:
        count.value += intrinsic("ctpop", mask[at])
    return count.value


def _emit_acquire(module: LlvmModule) -> CFunction:
    f = CFunction(module, "acquire", "pii")
    semaphore, microseconds, _ = f.arguments
    for waits in f.either(microseconds < 0):
        f.c_call(*(("sem_wait", semaphore) if waits else ("usleep", microseconds)))
    f.finish()
    return f


def _emit_wake(module: LlvmModule) -> CFunction:
    f = CFunction(module, "wake", "p")
    f.c_call("sem_post", *f.arguments)
    f.finish()
    return f
