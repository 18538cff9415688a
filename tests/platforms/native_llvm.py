"""Has an emulated Python hand its listings to this machine's llvmlite, which cross-compiles them.

It is the same release with the same options, and runs outside the emulator. A kernel that calls a
user's function is still compiled by Arm's own LLVM, as is all that a test's new interpreter runs.
"""

import ctypes
import os
import pickle
import subprocess
from functools import cache

from graphcore.backends.numba.llvm import compiler, jit, workers
from graphcore.backends.numba.llvm.linker import ObjectCode


@cache
def _worker(process_id):
    """A forked child gets one of its own."""
    python, libraries = os.environ["GRAPHCORE_NATIVE_LLVM"].split(os.pathsep)
    command, pipe = [python, "-I", "-S", compiler.__file__, libraries], subprocess.PIPE
    worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(worker))  # It ends with this process, unwaited for.
    return worker


def _compiled(listing, emulated=jit._compiled):
    if listing.scalars:
        return emulated(listing)
    worker = _worker(os.getpid())
    pickle.dump(([(listing.text, listing.thorough)], tuple(jit.host().options)), worker.stdin)
    worker.stdin.flush()
    [image] = pickle.load(worker.stdout)
    return ObjectCode(image, {})


jit._compiled, workers.MAX_WORKERS = _compiled, 0
