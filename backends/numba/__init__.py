"""The default backend: explicit vector code, which Numba compiles, run by one native call."""

from graphcore.backends.numba.executable import NativeProgram
from graphcore.compilers.fusion.accesses import TILED
from graphcore.compilers.inline import inline_except
from graphcore.ir import Module


class NumbaBackend:
    """Fused, vectorised, multi-threaded kernels for this CPU."""

    composites = TILED
    passes = (
        inline_except(TILED),
        "simplify",
        "constant_folding",
        "cse",
        "dead_code",
        "dead_inputs",
        "toposort",
        "fuse",
    )

    def compile(self, module: Module, threads: int) -> NativeProgram:
        return NativeProgram(module, threads)
