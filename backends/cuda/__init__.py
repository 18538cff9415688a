"""The backend for NVIDIA GPUs: CUDA C, which NVRTC compiles and PyCUDA launches."""

from typing import Any

from graphcore.backend import KernelInfo
from graphcore.backends.cuda import borrowing, device
from graphcore.backends.cuda.arrays import DeviceArray
from graphcore.backends.cuda.call_plan import Generated, lowered
from graphcore.backends.cuda.executable import DeviceProgram
from graphcore.backends.cuda.outputs import DeviceOutput
from graphcore.compilers import pipeline
from graphcore.compilers.fusion import KEPT_COMPOSITES
from graphcore.ir import Module
from graphcore.ir.dtypes import Array, DType


class CudaBackend:
    """Fused kernels for the first GPU that CUDA shows. Variables stay on it between calls."""

    composites = KEPT_COMPOSITES
    passes = pipeline.PASSES

    def check(self) -> None:
        device.current()

    def kernels(self, module: Module) -> list[KernelInfo]:
        hoisted = lowered(module)
        return Generated(hoisted.parts(dict.fromkeys(hoisted.persistent))[1]).kernels

    def compile(self, module: Module, threads: int) -> DeviceProgram:
        return DeviceProgram(device.current(), module, threads)

    def borrow(self, value: Any, dtype: DType, what: str) -> DeviceArray | None:
        return borrowing.borrow(value, dtype, what)

    def ordinal(self) -> int:
        return device.current().ordinal

    def upload(self, array: Array) -> DeviceOutput:
        gpu = device.current()

        def finished() -> DeviceOutput:
            made = DeviceOutput.of(gpu, array)
            gpu.stream.synchronize()
            return made

        return gpu.run(finished)
