"""The fuzzer can fail: given the moves that lead there, it finds each of these faults."""

import numpy as np
import pytest

from graphcore.backends.numba.codegen import arithmetic
from graphcore.compilers import simplify
from graphcore.ir import ops
from tests.fuzz import elementwise_moves, reduction_moves
from tests.fuzz.checks import Mismatch
from tests.fuzz.failures import error_of, report
from tests.fuzz.generator import cases

PATIENCE = 60
"""Far more graphs than any of these takes, as another Hypothesis may draw other ones."""


def first_failure(move, kind, smooth=False):
    for case in cases(PATIENCE, 0, families=[{move: 1}], smooth=smooth, max_moves=3):
        if error := error_of(case):
            assert isinstance(error, Mismatch), error
            assert error.kind == kind, error
            return case
    pytest.fail("the fault went unnoticed")


def test_a_rule_that_forgets_signed_zeros_and_nan(monkeypatch):
    monkeypatch.setattr(simplify.integer_zero, "replace", lambda x: ops.filled(x.spec, 0))
    case = first_failure(elementwise_moves.near_identity, "optimised numpy")

    script = report(case).partition("\n\n")[2]
    assert script.count("\n    't") <= 3
    with pytest.raises(Mismatch, match="optimised numpy"):
        exec(script, {})
    monkeypatch.undo()
    exec(script, {})


def test_a_kernel_that_is_one_ulp_out(monkeypatch):
    monkeypatch.setitem(arithmetic.ROUNDING, ops.div, lambda a, b: a * (b.full(1) / b))
    first_failure(elementwise_moves.division, "numba")


def test_a_derivative_that_is_a_hundredth_out(monkeypatch):
    right = ops.mul.differentiate
    monkeypatch.setattr(ops.mul, "differentiate", lambda g, *nodes: right(g * 1.01, *nodes))
    first_failure(elementwise_moves.arithmetic, "finite differences", smooth=True)


def test_a_reference_that_drops_an_element(monkeypatch):
    right = ops.sum_.evaluator

    def wrong(x, axes):
        return right(np.delete(x, slice(1), axes[0]), axes=axes)

    monkeypatch.setattr(ops.sum_, "evaluator", wrong)
    first_failure(reduction_moves.rowwise, "NumPy itself")
