"""The driver is plain C: it runs a table with no help from Python, wherever the arrays lie."""

import ctypes

import numpy as np

import graphcore as gx
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.llvm.listing import written
from graphcore.backends.numba.llvm.target import host
from graphcore.backends.numba.runtime import driver
from graphcore.backends.numba.runtime.abi import UNLIMITED, Table
from graphcore.backends.numba.runtime.python_entry import address


def listing_of(emit):
    return written(emit, host())


def test_it_needs_no_symbol():
    for emit in driver.Driver().emit, driver.emit_worker:
        declared = [line for line in listing_of(emit).text.splitlines() if "declare" in line]
        assert declared
        assert all("@llvm." in line for line in declared)


def test_a_table_holds_no_address():
    g = gx.Graph()
    y = g.constant([1.0, 2.0, 4.0])[g.input("i", ("n",), "int64")]
    segment = g.compile(y, threads=1)._executable.main
    plan, [loaded] = (
        segment.planner.plan({"n": 2}),
        jit.load_all([listing_of(driver.Driver().emit)]),
    )
    assert abs(plan.table).max() < 1000
    drive = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 2)(
        loaded.address
    )

    arena, indices, output = (
        np.empty(plan.arena_bytes, np.uint8),
        np.array([2, 0]),
        np.empty(2, "f4"),
    )
    elsewhere = np.array([10, 20, 40], np.float32)
    bases = np.array([0, *map(address, [arena, indices, output, elsewhere]), 0])
    functions = np.array([code.address for code in segment._loaded])
    assert drive(*map(address, [plan.table, functions, bases]), None, 0, UNLIMITED) == 0
    assert output.tolist() == [40, 10]
    indices[1] = 3
    assert drive(*map(address, [plan.table, functions, bases]), None, 0, UNLIMITED) == Table.ENTRIES
