"""An export's planner fills in the table that a program's does, and stacks its scratch as well."""

import ctypes
from itertools import combinations

import numpy as np

import graphcore as gx
from graphcore import nn
from graphcore.backend import find_backend
from graphcore.backends.numba.export.interface import Context
from graphcore.backends.numba.export.model import ExportedModel
from graphcore.backends.numba.export.planner import Sections, emit_plan
from graphcore.backends.numba.export.sizes import SizeTable
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.listing import written
from graphcore.backends.numba.llvm.target import host
from graphcore.backends.numba.runtime.call_plan import Planner
from graphcore.backends.numba.runtime.codes import choose_codes
from graphcore.ir import dims
from graphcore.program.exporting import request_for


def test_the_same_table_and_no_two_live_blocks_overlap():
    g = gx.Graph()
    x = g.input("x", ("n", 40))
    near = nn.softmax(x @ x.T) @ nn.Linear(g, 40, 40)(x)
    y = gx.sort(gx.pad(near, ((0, 900 - g.dim("n")), (0, 0))), 0).T @ gx.tanh(
        g.input("z", (900, "m"))
    )
    request = request_for(
        g.compile(y, backend="numpy"), find_backend("numba"), {}, [], ["y"], "m", "host"
    )
    model = ExportedModel(request)

    def emit(module):
        plan, f = emit_plan(module, model, SizeTable(model)), Function(module, 0, 3)
        f.finish(f.call(plan, *f.integers))

    [loaded] = jit.load_all([written(emit, host())])
    native, sections = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(loaded.address), Sections.of(model)
    schedule, blocks = model.planner.schedule, model.planner.argument_table
    python = Planner(schedule, choose_codes(schedule.kernels, host()), threads=3)
    is_offset = (python.picks > 0) & (python.picks <= len(blocks.keys))
    context, shared = np.zeros(sections.end, "int64"), set()
    for sizes in {"n": 256, "m": 256}, {"n": 1, "m": 700}, {"n": 900, "m": 0}, {"n": 0, "m": 0}:
        values = np.array([sizes[name] for name in request.dims])
        native(context.ctypes.data, values.ctypes.data, 3)
        expected, table = python.plan(sizes), context[sections.table : sections.numbers]
        np.testing.assert_array_equal(table[~is_offset], expected.table[~is_offset])
        assert context[Context.IS_SHARED] == (expected.threads > 1)
        assert context[Context.ARENA_BYTES] <= 1.5 * expected.arena_bytes
        shared.add(context[Context.IS_SHARED])
        splits = dict(zip(model.planner.uses, expected.chunkings.values(), strict=True))
        nbytes = [
            splits[key].pitch * (3 if splits[key].is_shared else 1)
            if key in splits
            else dims.evaluate(key, sizes)
            for key in blocks.keys
        ]
        placed = list(zip(blocks.spans, context[sections.numbers + 1 :], nbytes, strict=False))
        for (a, a_start, a_bytes), (b, b_start, b_bytes) in combinations(placed, 2):
            if a.first <= b.last and b.first <= a.last:
                assert max(a_start, b_start) >= min(a_start + a_bytes, b_start + b_bytes)
        ends = (start + size for _, start, size in placed)
        assert python.header + max(ends) <= context[Context.ARENA_BYTES]
    assert 1 in shared
