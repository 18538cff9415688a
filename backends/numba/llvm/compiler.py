"""Compiles LLVM IR to object code. Run as a script, it does so for another process.

It imports nothing of graphcore, so that a worker starts in the time that llvmlite takes to load.
"""

from __future__ import annotations

import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

if __name__ == "__main__":
    sys.path.append(sys.argv[1])  # The folder that holds the parent's llvmlite.

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

FEW_PASSES = "sroa", "instruction_combine", "simplify_cfg", "loop_rotate"
"""They put variables in registers, and tidy up. The builder has shared and hoisted expressions."""


class TargetOptions(NamedTuple):
    """What Numba has chosen to compile for, and how hard to try."""

    triple: str
    cpu: str
    features: str
    opt: int
    reloc: str
    codemodel: str
    loop_vectorize: bool
    slp_vectorize: bool


@cache
def target_machine(options: TargetOptions) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(options.triple)
    return target.create_target_machine(
        options.cpu, options.features, options.opt, options.reloc, options.codemodel, jit=True
    )


def object_code(
    text: str,
    thorough: bool,
    options: TargetOptions,
    link: Callable[[Any, Any], None] | None = None,
) -> bytes:
    """Compiles a module's text. `link` takes the module and its context, and may add code to it."""
    # A context keeps every constant that it meets, so each module has its own.
    with (
        llvm.create_context() as context,
        optimized(text, thorough, options, context, link) as module,
    ):
        return bytes(target_machine(options).emit_object(module))


@contextmanager
def optimized(
    text: str,
    thorough: bool,
    options: TargetOptions,
    context: Any,
    link: Callable[[Any, Any], None] | None = None,
) -> Iterator[Any]:
    """Yields a module that is ready for the code generator."""
    layout = target_machine(options).target_data
    header = f'target datalayout = "{layout}"\ntarget triple = "{options.triple}"\n'
    with llvm.parse_assembly(header + text, context) as module:
        if link:
            link(module, context)
        module.verify()
        _optimize(module, thorough, options)
        yield module


def _optimize(module: Any, thorough: bool, options: TargetOptions) -> None:
    """Runs LLVM's standard pipeline, or just the passes that pay on code that is in vectors."""
    tuning = llvm.create_pipeline_tuning_options(options.opt)
    tuning.loop_vectorization = options.loop_vectorize
    tuning.slp_vectorization = options.slp_vectorize
    builder = llvm.create_pass_builder(target_machine(options), tuning)
    if thorough:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        for name in FEW_PASSES:
            getattr(passes, f"add_{name}_pass")()
    passes.run(module, builder)
    NewPassManager._dispose(passes)  # llvmlite's `close` misses this, and leaks 48 KB.
    passes.detach()


def _serve() -> None:
    """Answers the listings on standard input with their object code, until the input ends."""
    if hasattr(signal, "pthread_sigmask"):  # It starts with every signal blocked.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    with suppress(EOFError):
        while True:
            listings, options = pickle.load(sys.stdin.buffer)
            images = [object_code(text, full, TargetOptions(*options)) for text, full in listings]
            pickle.dump(images, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
