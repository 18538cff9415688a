"""The default backend: explicit vector code, which Numba compiles, run by one native call."""

from graphcore.backends.numba.executable import NativeProgram
from graphcore.ir import Module


class NumbaBackend:
    """Fused, vectorised, multi-threaded kernels for this CPU."""

    passes = (
        "inline",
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
