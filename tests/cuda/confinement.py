"""Tells the stand-in which bytes each launch may touch.

A program's tensors lie side by side in one allocation, so without this a kernel could overrun one
of them unnoticed.
"""

import ctypes
from functools import cache

from graphcore.backends.cuda.memory import WORD
from graphcore.backends.cuda.prepared_call import PreparedCall
from graphcore.ir import dims
from tests.cuda import driver

STATUS_BYTES = 16
READ_ONLY, WRITABLE = range(2)


@cache
def install():
    unconfined = PreparedCall._launcher

    def launcher(call, planned):
        launch = unconfined(call, planned)
        generated, sizes = call._program.generated, call._plan.sizes
        extents = cache(lambda: list(_extents(generated, planned.kernel, sizes)))

        def confined(grid, block, stream, *arguments):
            words = []
            for pointer, (shift, nbytes, use) in zip(arguments, extents(), strict=False):
                words += pointer - shift, nbytes, use
            driver.load().stand_in_confine((ctypes.c_uint64 * len(words))(*words), len(extents()))
            launch(grid, block, stream, *arguments)

        return confined

    PreparedCall._launcher = launcher


def _extents(generated, kernel, sizes):
    """For each pointer: how far into its buffer it is, the buffer's bytes, and their use."""
    yield 0, STATUS_BYTES, WRITABLE
    yield 0, generated.codes[kernel].work(sizes).workspace, WRITABLE
    uses = dict.fromkeys(kernel.written, WRITABLE)
    added_to = {store.buffer for store in kernel.stores if store.combine}
    for buffer, shift in kernel.arguments.items():
        nbytes = dims.evaluate(buffer.spec.nbytes, sizes)
        slack = -nbytes % WORD if buffer in added_to else 0
        yield shift * buffer.spec.dtype.itemsize, nbytes + slack, uses.get(buffer, READ_ONLY)
