"""Checks a schedule: each kernel, and what its steps read and write. Only tests run this."""

from graphcore.compilers.kernels.kir import Kernel
from graphcore.compilers.kernels.verifier import verify_kernel
from graphcore.compilers.schedule.schedule import Schedule
from graphcore.errors import InvalidModuleError


def verify_schedule(schedule: Schedule) -> None:
    """Raises `InvalidModuleError` at the first fault."""
    for kernel in schedule.kernels:
        verify_kernel(kernel)
    filled, has_updated = set(schedule.given) - schedule.outputs.keys(), False
    for at, step in enumerate(schedule.steps):
        read, written = schedule.targets(step.read), schedule.targets(step.written)
        filled |= written
        has_updated |= not written.isdisjoint(schedule.variables)
        faults = {
            "reads a buffer that nothing has written": any(b.spec.size != 0 for b in read - filled),
            "writes an input": not written.isdisjoint(schedule.inputs),
            "can fail once a variable has been written": has_updated
            and (step.failures or not isinstance(step, Kernel) or step.ordered),
        }
        for fault in filter(faults.get, faults):
            raise InvalidModuleError(f"step {at}, of {', '.join(step.ops)}, {fault}")
