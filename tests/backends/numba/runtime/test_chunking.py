"""The planning that is traced into an export gives the numbers that it gives in Python."""

import ctypes
import random

import numpy as np

import graphcore as gx
from graphcore import nn
from graphcore.backends.numba.codegen.planning import size_of
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.listing import written
from graphcore.backends.numba.llvm.target import host
from graphcore.backends.numba.runtime.chunking import chunked
from graphcore.backends.numba.runtime.executable import _Lowered
from graphcore.ir import dims
from graphcore.program.build import DEFAULTS, optimized


def assert_traces(plan, count):
    """Compares `plan(n, m, threads)` with the native function that it writes."""

    def emit(module):
        f = Function(module, pointers=1, integers=3)
        for at, word in enumerate(plan(*f.integers)):
            f.pointers[0][at] = word
        f.finish()

    [loaded] = jit.load_all([written(emit, host())])
    native = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(loaded.address)
    pick, found = random.Random(0), np.zeros(count, "int64")
    for _ in range(200):
        n, m = (int(2 ** pick.uniform(0, 12)) - 1 for _ in "nm")
        native(found.ctypes.data, *(given := (n, m, pick.choice([1, 2, 3, 16]))))
        assert found.tolist() == plan(*given), given


def test_sizes_round_towards_minus_infinity():
    n, m = (dims.Symbol(name).dim for name in "nm")
    sizes = [(n - 99) // 7, (n - 99) % 7, n // (2 * m - 99), (9 - n) % (2 * m - 99), n * m * m - 1]
    sizes += dims.minimum(n, m), dims.maximum(n - m, 3)
    assert_traces(lambda n, m, _: [size_of(x, {"n": n, "m": m}) for x in sizes], len(sizes))


def test_every_generator_splits_its_work_alike():
    g = gx.Graph()
    x, image = g.input("x", ("n", "m", 128)), g.input("image", ("n", 64, "m", 16))
    for groups in 1, 1, 64:
        image = nn.Conv2d(g, 64, 64, 3, padding=1, groups=groups)(image)
    streamed = x @ g.parameter("w", np.ones((600, 128), "float32")).T
    outputs = [image, streamed, nn.attention(x, x, x), gx.sort(x, 1), x @ x.swapaxes(1, 2)]
    source = g.compile(outputs, backend="numpy")._source
    lowered = _Lowered.of(optimized(source, gx.backend.find_backend("numba"), DEFAULTS), host())
    codes = set(lowered.codes.values())
    kinds = {type(code.generator).__name__ for code in codes}
    assert kinds >= {"Attention", "Depthwise", "Matmul", "Nest", "Variants", "Winograd"}

    def plan(n, m, threads):
        chunkings = (chunked(code, code.numbers({"n": n, "m": m}), threads) for code in codes)
        return [word for chunking in chunkings for word in chunking.words]

    assert_traces(plan, len(plan(1, 1, 1)))
