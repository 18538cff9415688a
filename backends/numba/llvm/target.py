"""What the generators need to know of a CPU: the one that Numba compiles for, or another."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from graphcore.backends.numba.llvm.compiler import TargetOptions
from graphcore.ir.dtypes import DType
from graphcore.runtime import disk_cache
from graphcore.runtime.interrupts import shielded
from graphcore.runtime.locks import importing

X86_LINUX, ARM_LINUX = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_ARM = "aarch64", "arm64"
_AVX2 = "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "popcnt"
_AVX512 = *_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"

NAMED = {
    "avx2": (X86_LINUX, "generic", _AVX2),
    "avx512": (X86_LINUX, "generic", _AVX512),
    "avx512-vnni": (X86_LINUX, "generic", (*_AVX512, "avx512vnni")),
    "arm": (ARM_LINUX, "generic", ("neon",)),
    "arm-dot": (ARM_LINUX, "generic", ("neon", "dotprod")),
}
"""The kinds of CPU that code can be compiled for from any other."""


class ByteDots(Enum):
    """The best that a CPU has for summing products of bytes."""

    VNNI = auto()
    """`vpdpbusd`, of AVX-512 or of AVX-VNNI: four unsigned bytes by four signed ones."""
    SDOT = auto()
    """Arm's: four signed bytes by four."""
    PAIRS = auto()
    """AVX2's `pmaddwd`: two 16-bit numbers by two."""
    NONE = auto()


class Caches(NamedTuple):
    """The bytes of a line, and of a core's data caches, on the smallest CPUs of a kind."""

    line: int = 64
    first: int = 32 << 10
    second: int = 512 << 10


@dataclass(frozen=True)
class Target:
    options: TargetOptions
    """Code is reused only where all of them are the same."""
    vector_bytes: int
    registers: int
    converts_halves: bool
    """Whether it converts float16 itself. If not, LLVM would call helpers that may be missing."""
    masks: bool = False
    """Whether its loads and stores take a mask."""
    multiplies_by_lane: bool = False
    """Whether a multiply-add can take one factor from any lane of a register."""
    scales: bool = False
    """Whether it multiplies 16 floats by powers of two in one instruction."""
    fuses: bool = False
    """Whether it has a fused multiply-add, which rounds once."""
    byte_dots: ByteDots = ByteDots.NONE
    pairs_bfloat16: bool = False
    """Whether `vdpbf16ps` beats two multiply-adds. On Intel's cores it does not."""
    attributes: tuple[str, ...] = ()
    """Those of each function. They override the options, where one object file has several CPUs."""

    @property
    def is_x86(self) -> bool:
        return self.options.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.options.triple.startswith(_ARM)

    @property
    def is_windows(self) -> bool:
        return "windows" in self.options.triple

    @property
    def caches(self) -> Caches:
        if self.options.cpu.startswith("apple"):  # Four efficiency cores share 4 MB.
            return Caches(line=128, first=64 << 10, second=1 << 20)
        if self.options.cpu.startswith("neoverse"):
            return Caches(first=64 << 10)
        return Caches(first=48 << 10) if self.vector_bytes == 64 else Caches()

    @property
    def tile_vectors(self) -> int:
        """The width of the register tile that has the most multiply-adds for each load."""
        return self.registers // 8

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


@cache
def host() -> Target:
    """Describes the CPU that Numba compiles for."""
    return described(_options())


def named(name: str) -> Target:
    """Describes one of `NAMED`, for code that is linked into a program on Linux."""
    triple, cpu, features = NAMED[name]
    listed = ",".join(f"+{feature}" for feature in features)
    return described(TargetOptions(triple, cpu, listed, 3, "pic", "small", True, False))


def features_of(options: TargetOptions) -> set[str]:
    return {name[1:] for name in options.features.split(",") if name.startswith("+")}


def described(options: TargetOptions) -> Target:
    features, arm = features_of(options), options.triple.startswith(_ARM)
    avx512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= features
    return Target(
        options,
        vector_bytes=64 if avx512 else 32 if "avx2" in features else 16,
        registers=32 if avx512 or arm else 16,
        converts_halves=arm or "f16c" in features,
        masks=not features.isdisjoint({"avx", "avx2"}),
        multiplies_by_lane=arm,
        scales=avx512,
        byte_dots=_byte_dots(features, avx512),
        pairs_bfloat16=avx512 and "avx512bf16" in features and options.cpu.startswith("znver"),
        fuses=arm or "fma" in features,
    )


def _byte_dots(features: set[str], avx512: bool) -> ByteDots:
    if "dotprod" in features:
        return ByteDots.SDOT
    if "avx2" not in features:
        return ByteDots.NONE
    return ByteDots.VNNI if ("avx512vnni" if avx512 else "avxvnni") in features else ByteDots.PAIRS


def _options() -> TargetOptions:
    """Asks Numba, or to save importing it, recalls what it last said in the same circumstances."""
    # Once it is imported, the program may have changed its settings.
    key = None if "numba" in sys.modules else shielded(_circumstances)
    if key and (saved := disk_cache.read(key)):
        return TargetOptions(*json.loads(saved))
    with importing:
        from graphcore.backends.numba.llvm import numba_api

    options = numba_api.target_options()
    if key:
        disk_cache.write(key, json.dumps(options).encode())
    return options


def _circumstances() -> str | None:
    """A digest of all that Numba's choice depends on, unless some of that cannot be read."""
    spec, settings = find_spec("numba"), Path(".numba_config.yaml")
    try:
        numba = Path(spec.origin if spec and spec.origin else "").with_name("_version.py")
        files = [numba, Path(__file__).with_name("numba_api.py")]
        facts = [path.read_bytes() for path in (*files, *filter(Path.exists, [settings]))]
        cpu = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    except (OSError, RuntimeError, ValueError):
        return None
    variables = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return disk_cache.key(b"".join(facts), ascii([cpu, variables]))
