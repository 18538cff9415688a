"""Splits a kernel whose rows are the columns of a large tensor into a kernel for each of its loops.

Batch statistics of an image with its channels last are such a kernel. Fused, each row would stride
through all of memory once for each loop. Apart, each loop can read it in order, on all threads.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.axes import simplify_axes
from graphcore.compilers.kernels.partials import runs_down_columns
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import TensorSpec


def split_sweeps(kernel: kir.Kernel) -> Iterator[kir.Kernel]:
    """Yields the kernel, or else its loops one by one, which hand on their results in memory."""
    loops = kernel.loops
    is_plain = not (kernel.locals or kernel.failures or any(loop.ordered for loop in loops))
    if len(loops) < 2 or not is_plain or not all(runs_down_columns(kernel, x) for x in loops):
        yield kernel
        return
    while len(kernel.body) > 1 and (len(kernel.loops) > 1 or not kernel.loops[0].carried):
        first, kernel = _peeled(kernel)
        yield first
        if not kernel.loops:
            break
    yield _flattened(kernel)


def _peeled(kernel: kir.Kernel) -> tuple[kir.Kernel, kir.Kernel]:
    """Returns the kernel of the first loop, and that of all the rest."""
    loop, *rest = kernel.body
    assert isinstance(loop, kir.Loop)
    index, shape = tuple(row.dim for row in kernel.rows), [row.extent for row in kernel.rows]
    stores, loads = [], {}
    for value in _handed_on(kernel, loop, rest):
        buffer = kir.Buffer(TensorSpec(shape, value.dtype))
        stores.append(e.store(buffer, index, value))
        loads[value] = e.load(buffer, index)
    others = substituted(replace(kernel, body=tuple(rest)), {}, {}, loads)
    return _flattened(replace(kernel, body=(loop, *stores))), others


def _handed_on(kernel: kir.Kernel, loop: kir.Loop, rest: list[kir.Statement]) -> list[kir.Value]:
    """Finds what `rest` needs of the results of `loop`, worked out as far as a row alone can."""
    later = {x for each in kernel.loops[1:] for x in each.carried}
    values, own = kir.reachable(kir.needs(rest), through_reductions=False), {*kernel.rows, kir.ROW}
    ready: set[kir.Value] = set()
    for value in values:
        is_stored_later = isinstance(value, kir.Load) and value.rereads
        is_of_row = value.varies <= own and value not in later and not is_stored_later
        if value in loop.carried or (is_of_row and ready.issuperset(value.inputs)):
            ready.add(value)
    used = {*kir.needs(rest)}
    used.update(x for y in values if y not in ready for x in y.inputs)
    return [x for x in values if x in ready and x in used and kir.ROW in x.varies]


def _flattened(kernel: kir.Kernel) -> kir.Kernel:
    """Makes the axes of a lone loop that carries nothing rows."""
    match kernel.body:
        case [kir.Loop(axes, (), body)]:
            return simplify_axes(replace(kernel, rows=(*axes, *kernel.rows), body=body))
    return kernel
