"""The backend for NVIDIA GPUs: CUDA C, which NVRTC compiles and PyCUDA launches."""

from graphcore.backend import KernelInfo
from graphcore.backends.cuda import device
from graphcore.backends.cuda.call_plan import Generated
from graphcore.backends.cuda.executable import DeviceProgram
from graphcore.compilers import pipeline
from graphcore.compilers.fusion import KEPT_COMPOSITES
from graphcore.ir import Module


class CudaBackend:
    """Fused kernels for the first GPU that CUDA shows. Variables stay on it between calls."""

    composites = KEPT_COMPOSITES
    passes = pipeline.PASSES

    def check(self) -> None:
        device.current()

    def kernels(self, module: Module) -> list[KernelInfo]:
        return Generated(module).kernels

    def compile(self, module: Module, threads: int) -> DeviceProgram:
        return DeviceProgram(device.current(), module, threads)
