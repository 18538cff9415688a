"""All that is asked of Numba: the target, and users' scalar functions.

Numba's private APIs are used nowhere else. It takes longer to import than a warm start does in all,
so this module is imported only when its answers are needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir as llvm_ir

from graphcore.backends.numba.llvm import linker
from graphcore.backends.numba.llvm.compiler import TargetOptions
from graphcore.backends.numba.llvm.messages import without_messages
from graphcore.errors import BackendError
from graphcore.ir.dtypes import DType
from graphcore.runtime.locks import held_across_forks


@contextmanager
def _private_api() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        raise BackendError(
            f"Numba {numba.__version__} has changed what the numba backend relies on ({error}); "
            "upgrade graphcore, or install an earlier Numba"
        ) from error


with _private_api():
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.errors import NumbaError, UnsupportedBytecodeError
    from numba.core.registry import cpu_target
    from numba.np.numpy_support import as_dtype

    # Numba makes it under a lock of its own. A fork waits for this import, but not for that.
    _codegen = cpu_target.target_context.codegen()

held_across_forks.insert(held_across_forks.index(linker.LOCK), global_compiler_lock)


@_private_api()
def target_options() -> TargetOptions:
    """Returns what Numba compiles for, so that NUMBA_CPU_NAME and its like count."""
    chosen: dict[str, Any] = {}
    _codegen._customize_tm_options(chosen)
    triple, cpu, features = _codegen.magic_tuple()
    return TargetOptions(
        triple,
        cpu,
        features,
        opt=int(numba.config.OPT),
        reloc=chosen["reloc"],
        codemodel=chosen["codemodel"],
        loop_vectorize=bool(numba.config.LOOP_VECTORIZE),
        slp_vectorize=bool(numba.config.SLP_VECTORIZE),
    )


def _dispatcher(name: str, function: Callable[..., Any], dtype: DType, arity: int) -> Any:
    dispatcher = numba.njit(function, error_model="numpy", boundscheck=True)
    try:
        dispatcher.compile((numba.from_dtype(dtype),) * arity)
    except (NumbaError, UnsupportedBytecodeError) as error:
        raise BackendError(f"{name}: Numba cannot compile it for {dtype}:\n{error}") from None
    return dispatcher


class ScalarFunction:
    """A user's function of numbers, compiled for one dtype."""

    def __init__(self, name: str, function: Callable[..., Any], dtype: DType, arity: int) -> None:
        try:
            self.dispatcher = _dispatcher(name, function, dtype, arity)
            """Calls it from Python."""
        except BackendError:
            if (plain := without_messages(function)) is None:
                raise
            self.dispatcher = _dispatcher(name, plain, dtype, arity)
        [self._compiled] = self.dispatcher.overloads.values()
        returned = self._compiled.signature.return_type
        if not isinstance(returned, numba.types.Integer | numba.types.Float | numba.types.Boolean):
            raise BackendError(f"{name} must give a number, not {returned}")
        self.result_dtype: DType = as_dtype(returned)
        with _private_api(), global_compiler_lock:
            self.bitcode: bytes = self._compiled.library._get_module_for_linking().as_bitcode()

    @_private_api()
    def link_into(self, module: Any, context: Any, symbol: str) -> dict[str, int]:
        """Defines `symbol` in `module`. Returns the addresses of Numba's helpers and globals."""
        module.link_in(llvm.parse_assembly(self._wrapper(module, symbol), context))
        own = llvm.parse_bitcode(self.bitcode, context)
        shared = [
            value.name
            for value in (*own.functions, *own.global_variables)
            if value.is_declaration or value.linkage == llvm.Linkage.common
        ]
        module.link_in(own)
        find = _codegen._engine.get_global_value_address
        addresses = {name: llvm.address_of_symbol(name) or find(name) for name in shared}
        return {name: address for name, address in addresses.items() if address}

    def _wrapper(self, module: Any, symbol: str) -> str:
        """Writes a function that calls it, and returns its result and whether it raised."""
        target, name = cpu_target.target_context, self._compiled.fndesc.mangled_name
        returned, taken = self._compiled.signature.return_type, self._compiled.signature.args
        own = llvm_ir.Module(symbol)
        own.triple, own.data_layout = module.triple, module.data_layout
        callee = llvm_ir.Function(own, target.call_conv.get_function_type(returned, taken), name)
        pair = llvm_ir.LiteralStructType([target.get_value_type(returned), llvm_ir.IntType(1)])
        signature = llvm_ir.FunctionType(pair, list(map(target.get_value_type, taken)))
        wrapper = llvm_ir.Function(own, signature, symbol)
        wrapper.attributes.add("alwaysinline")
        builder = llvm_ir.IRBuilder(wrapper.append_basic_block())
        outcome, result = target.call_conv.call_function(
            builder, callee, returned, taken, wrapper.args
        )
        first = builder.insert_value(pair(llvm_ir.Undefined), result, 0)
        builder.ret(builder.insert_value(first, outcome.is_error, 1))
        return str(own)
