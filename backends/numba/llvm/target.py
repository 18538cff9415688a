"""What the code generator needs to know of the CPU that Numba compiles for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

from numba.core.registry import cpu_target

from graphcore.ir.dtypes import DType


@dataclass(frozen=True)
class Target:
    description: str
    """The triple, the CPU and its features: code is reused only where all are the same."""
    vector_bytes: int
    registers: int
    converts_halves: bool
    """Whether it converts float16 itself. If not, LLVM would call helpers that may be missing."""
    scales: bool = False
    """Whether it multiplies 16 floats by powers of two in one instruction."""

    @property
    def tile_vectors(self) -> int:
        """The width of the register tile that has the most multiply-adds for each load."""
        return self.registers // 8

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


def codegen() -> Any:
    """Returns Numba's JIT engine."""
    return cpu_target.target_context.codegen()


@cache
def host() -> Target:
    """Describes this CPU. It asks Numba, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES count."""
    triple, cpu, listed = codegen().magic_tuple()
    features = {name[1:] for name in listed.split(",") if name.startswith("+")}
    arm = triple.startswith(("aarch64", "arm64"))
    avx512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= features
    return Target(
        f"{triple} {cpu} {listed}",
        vector_bytes=64 if avx512 else 32 if "avx2" in features else 16,
        registers=32 if avx512 or arm else 16,
        converts_halves=arm or "f16c" in features,
        scales=avx512,
    )
