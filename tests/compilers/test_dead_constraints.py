import numpy as np
import pytest

import graphcore as gx
from graphcore.compilers.dead_constraints import dead_constraints
from graphcore.ir import Module
from graphcore.ir.text.parser import parse_module


def test_drops_what_always_holds_and_what_another_implies():
    module = parse_module("""
        %x = input "x" : f32[n]
        assume 0 <= ((n - 1) // 2) + 1
        assume 1 <= n
        assume 1 <= ((n - 1) // 2) + 1
        assume 5 <= n
        assume n <= 9
        return %x
    """)
    assert list(map(str, dead_constraints(module).constraints)) == ["5 <= n", "n <= 9"]


def test_a_branch_keeps_the_first_that_a_call_would_break():
    g = gx.Graph()
    x = g.input("x", ("n",))
    y = gx.cond(g.input("flag", (), "bool"), lambda: x[1] + x[0] + x[3], x.sum)
    [*_, branch, _] = dead_constraints(Module.of([y.node])).nodes
    kept = branch.attrs["if_true"].module.constraints
    assert list(map(str, kept)) == ["1 <= n - 1", "3 <= n - 1"]


def test_a_call_still_gets_the_error_of_the_first_op_that_fails(backend):
    g = gx.Graph()
    x = g.input("x", ("n",))
    program = g.compile(x[1] + x.reshape(2, 3).sum(), backend=backend)
    assert list(map(str, program.module.constraints)) == ["n == 6"]
    with pytest.raises(IndexError, match="1 <= n - 1"):
        program(np.ones(1, "float32"))
