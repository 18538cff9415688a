"""The default backend: explicit vector code, which Numba compiles, run by one native call."""

from graphcore.backend import Exported, ExportRequest
from graphcore.backends.numba.runtime.executable import NativeProgram
from graphcore.compilers import pipeline
from graphcore.compilers.fusion import KEPT_COMPOSITES
from graphcore.ir import Module
from graphcore.runtime.locks import importing


class NumbaBackend:
    """Fused, vectorised, multi-threaded kernels for this CPU."""

    composites = KEPT_COMPOSITES
    passes = pipeline.PASSES

    def compile(self, module: Module, threads: int) -> NativeProgram:
        return NativeProgram(module, threads)

    def export(self, request: ExportRequest) -> Exported:
        with importing:
            from graphcore.backends.numba.export import exported  # A start should not pay for it.

        return exported(request)
