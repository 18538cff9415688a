"""Compiles a listing and all that it calls into one object file, for a system's linker."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import llvmlite.binding as llvm

from graphcore.backends.numba.llvm import compiler
from graphcore.backends.numba.llvm.compiler import TargetOptions
from graphcore.backends.numba.llvm.listing import ENTRY, Listing
from graphcore.runtime import progress
from graphcore.runtime.interrupts import shielded
from graphcore.runtime.locks import compiling


def bundled(listing: Listing, exported: Collection[str], options: TargetOptions) -> bytes:
    """Returns an object file whose only global symbols are the `exported` ones of `listing`.

    Each listing is optimised alone, as it is for the JIT, so none is inlined into another.
    """
    routines = dict(_routines(listing))

    def link(whole: Any, context: Any) -> None:
        for name in exported:
            whole.get_function(name).linkage = llvm.Linkage.external
        for done, (symbol, routine) in enumerate(routines.items()):
            progress.report("machine code", done / len(routines))
            with compiler.optimized(routine.text, routine.thorough, options, context) as part:
                part.get_function(ENTRY).name = symbol
                whole.link_in(part)
        for symbol in routines:
            whole.get_function(symbol).linkage = llvm.Linkage.internal

    def compiled() -> bytes:
        with (
            llvm.create_context() as context,
            compiler.optimized(listing.text, listing.thorough, options, context) as whole,
        ):
            link(whole, context)
            return bytes(compiler.target_machine(options).emit_object(whole))

    with compiling:
        return shielded(compiled)


def _routines(listing: Listing) -> Iterator[tuple[str, Listing]]:
    for symbol, routine in listing.routines.items():
        yield symbol, routine
        yield from _routines(routine)
