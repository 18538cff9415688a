"""Compiles LLVM IR to object code. Run as a script, it does so for another process.

It imports nothing of graphcore, so that a worker starts in the time that llvmlite takes to load.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

if __name__ == "__main__":
    sys.path.append(sys.argv[1])  # The folder that holds the parent's llvmlite.

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager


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
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(options.triple)
    return target.create_target_machine(
        options.cpu, options.features, options.opt, options.reloc, options.codemodel, jit=True
    )


def object_code(
    listing: str, options: TargetOptions, link: Callable[[Any, Any], None] | None = None
) -> bytes:
    """Compiles a module's text. `link` takes the module and its context, and may add code to it."""
    # A context keeps every constant that it meets, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(listing, context) as module:
        if link:
            link(module, context)
        module.verify()
        _optimize(module, options)
        return bytes(target_machine(options).emit_object(module))


def _optimize(module: Any, options: TargetOptions) -> None:
    """Runs LLVM's standard pipeline, once.

    A few cheap passes would do for plain products. But llvmlite offers no hoisting from loops on
    its own, and with those passes alone convolutions ran up to a fifth slower.
    """
    tuning = llvm.create_pipeline_tuning_options(options.opt)
    tuning.loop_vectorization = options.loop_vectorize
    tuning.slp_vectorization = options.slp_vectorize
    builder = llvm.create_pass_builder(target_machine(options), tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    NewPassManager._dispose(passes)  # llvmlite's `close` misses this, and leaks 48 KB.
    passes.detach()


def _serve() -> None:
    """Answers each listing on standard input with its object code, until the input ends."""
    with suppress(EOFError):
        while True:
            listing, options = pickle.load(sys.stdin.buffer)
            pickle.dump(object_code(listing, TargetOptions(*options)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
