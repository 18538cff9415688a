"""Tells the stand-in which bytes each launch may touch.

A program's tensors lie side by side in one allocation, so without this a kernel could overrun one
of them unnoticed.
"""

import ctypes
from functools import cache

from graphcore.backends.cuda.executable import Call
from graphcore.backends.cuda.memory import WORD
from graphcore.compilers.kernels import ir
from graphcore.ir import dims
from graphcore.ir.dtypes import INT64
from tests.cuda import driver

STATUS_BYTES = 16
READ_ONLY, WRITABLE, ANY_WRITE_MAY_WIN = range(3)


@cache
def install():
    unconfined = Call._launcher

    def launcher(call, step):
        launch = unconfined(call, step)
        extents = list(_extents(call._program.generated, step.kernel, call._layout.sizes))

        def confined(grid, block, stream, *arguments):
            words = []
            for pointer, (shift, nbytes, use) in zip(arguments, extents, strict=False):
                words += pointer - shift, nbytes, use
            driver.load().stand_in_confine((ctypes.c_uint64 * len(words))(*words), len(extents))
            launch(grid, block, stream, *arguments)

        return confined

    Call._launcher = launcher


def _extents(generated, at, sizes):
    """For each pointer: how far into its buffer it is, the buffer's bytes, and their use."""
    kernel = generated.schedule.kernels[at]
    yield 0, STATUS_BYTES, WRITABLE
    yield 0, generated.codes[at].work(sizes).workspace, WRITABLE
    uses = dict.fromkeys(kernel.written, WRITABLE)
    uses |= {store.buffer: ANY_WRITE_MAY_WIN for store in kernel.stores if _elects_an_owner(store)}
    added_to = {store.buffer for store in kernel.stores if store.combine}
    for buffer, shift in kernel.arguments.items():
        nbytes = dims.evaluate(buffer.spec.nbytes, sizes)
        slack = -nbytes % WORD if buffer in added_to else 0
        yield shift * buffer.spec.dtype.itemsize, nbytes + slack, uses.get(buffer, READ_ONLY)


def _elects_an_owner(store):
    """A scatter's updates write their numbers to their places, and any one of them may stay."""
    is_number = isinstance(store.value, ir.Constant | ir.Position) and store.value.dtype == INT64
    return is_number and ir.indirections(store.index) and not store.combine
