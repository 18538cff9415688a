"""The CPU that a library is exported for, and the library's check that it is running on one."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from graphcore.backends.numba.export.c_function import CFunction, literal
from graphcore.backends.numba.export.interface import Status
from graphcore.backends.numba.llvm import target as targets
from graphcore.backends.numba.llvm.listing import LlvmModule, Register
from graphcore.backends.numba.llvm.target import NAMED, Target, features_of
from graphcore.backends.numba.llvm.values import WORD, Value, select
from graphcore.errors import UsageError
from graphcore.ir.dtypes import INT64, UINT32

HOST = "host"

_UNWINDS = "uwtable"
"""So that debuggers and profilers can walk the stack."""

EAX, EBX, ECX = range(3)


class _Bit(NamedTuple):
    """Where `cpuid` reports a feature."""

    leaf: int
    subleaf: int
    register: int
    bit: int


def _bits(leaf: int, subleaf: int, register: int, bits: dict[str, int]) -> dict[str, _Bit]:
    return {name: _Bit(leaf, subleaf, register, bit) for name, bit in bits.items()}


X86_FEATURES = {
    **_bits(1, 0, ECX, {"sse3": 0, "ssse3": 9, "sse4.1": 19, "sse4.2": 20, "popcnt": 23}),
    **_bits(1, 0, ECX, {"avx": 28, "fma": 12, "f16c": 29}),
    **_bits(0x80000001, 0, ECX, {"lzcnt": 5}),
    **_bits(7, 0, EBX, {"avx2": 5, "bmi": 3, "bmi2": 8}),
    **_bits(7, 0, EBX, {"avx512f": 16, "avx512dq": 17, "avx512bw": 30, "avx512vl": 31}),
    **_bits(7, 0, ECX, {"avx512vbmi": 1, "avx512vnni": 11}),
    **_bits(7, 1, EAX, {"avxvnni": 4, "avx512bf16": 5}),
}
ARM_FEATURES = {"neon": 1, "dotprod": 20}
"""Their bits in Linux's `AT_HWCAP`. A library uses no feature that it cannot look for."""

AT_HWCAP = 16
_OSXSAVE = _Bit(1, 0, ECX, 27)
_SAVED_REGISTERS = {"avx512": 0b1110_0110, "avx": 0b110}
"""The bits of XCR0 by which the system says that it saves the registers of each family."""

_CPUID = bytes.fromhex(
    "53"  # push rbx
    "4989d0 89f8 89f1"  # mov r8, rdx; mov eax, edi; mov ecx, esi
    "0fa2"  # cpuid
    "418900 41895804 41894808"  # mov [r8], eax; mov [r8 + 4], ebx; mov [r8 + 8], ecx
    "5b c3"  # pop rbx; ret
)
"""`cpuid(leaf, subleaf, registers)`, assembled, as llvmlite has an assembler for its host alone."""


def chosen(name: str) -> Target:
    """Returns the target of an export's kernels. `host` is this CPU, as the JIT sees it."""
    if name != HOST and name not in NAMED:
        raise UsageError(f"the target is one of {', '.join([HOST, *NAMED])}, not {name!r}")
    like = targets.host() if name == HOST else targets.named(name)
    if not like.is_x86 and not like.is_arm:
        raise UsageError(f"code for {like.options.triple} cannot be exported; name a target")
    known = ARM_FEATURES if like.is_arm else X86_FEATURES
    features = ",".join(f"+{name}" for name in known if name in features_of(like.options))
    options = baseline(like).options._replace(features=features)
    attributes = f'"target-features"="{features}"', f'"tune-cpu"="{like.options.cpu}"'
    return replace(like, options=options, attributes=(*attributes, _UNWINDS))


def baseline(target: Target) -> Target:
    """Returns the target that every CPU of the family can run. All but the kernels is for that."""
    options = targets.named("arm" if target.is_arm else "avx2").options
    return replace(targets.described(options._replace(features="")), attributes=(_UNWINDS,))


def emit_cpu_check(module: LlvmModule, kernels: Target) -> CFunction:
    """Defines `()`, which fails unless the CPU can run the kernels."""
    f, needed = CFunction(module, "check_cpu"), features_of(kernels.options)
    for name in filter(needed.__contains__, ARM_FEATURES if kernels.is_arm else X86_FEATURES):
        f.fail_if(
            ~(_arm_has if kernels.is_arm else _x86_has)(f, name),
            Status.UNSUPPORTED_CPU,
            f"this CPU lacks {name}, which the model was exported for; export for another --target",
        )
    f.finish(Status.OK)
    return f


def _arm_has(f: CFunction, name: str) -> Value:
    return (f.c_call("getauxval", AT_HWCAP) >> ARM_FEATURES[name] & 1).differs(0)


def _x86_has(f: CFunction, name: str) -> Value:
    usable = f.variable(_reports(f, X86_FEATURES[name]))
    if mask := next((bits for x, bits in _SAVED_REGISTERS.items() if name.startswith(x)), 0):
        usable.value &= _reports(f, _OSXSAVE)
        with f.when(usable.value):
            reading = f.builder.call_of("llvm.x86.xgetbv", WORD, [Register("i32", "0")])
            saved = Value(f.builder, f.builder.here(WORD, reading), INT64)
            usable.value = (saved & mask).equals(mask)
    return usable.value


def _reports(f: CFunction, where: _Bit) -> Value:
    f.builder.module.declarations["cpuid"] = (
        f"define internal {WORD} @cpuid({WORD} %a, {WORD} %b, {WORD} %c) noinline optnone nounwind "
        f"prologue [{len(_CPUID)} x i8] {literal(_CPUID)} {{ ret {WORD} 0 }}"
    )
    registers = f.array(UINT32, 3)
    f.c_call("cpuid", where.leaf & 0x80000000, 0, registers)
    has_leaf = registers[EAX] >= where.leaf
    f.c_call("cpuid", where.leaf, where.subleaf, registers)
    return (select(has_leaf, registers[where.register], 0) >> where.bit & 1).differs(0)
