"""An op is defined in one place: its kind tells the passes and the backends what to do with it."""

import inspect
import pkgutil
from importlib import import_module

import numpy as np
import pytest

import graphcore as gx
from graphcore.ir import Composite, Kind, Op, TensorSpec, dtypes, ops
from graphcore.ir.ops.views import view


@view()
def diagonal(x):
    return TensorSpec(x.shape[:1], x.dtype)


diagonal.index_map(lambda index, x: index * 2)
diagonal.evaluation(np.diagonal)


@diagonal.derivative
def _(g, y, x):
    on_it = ops.equal(ops.iota(shape=x.shape, axis=0), ops.iota(shape=x.shape, axis=1))
    return ops.where(on_it, ops.broadcasted(g, x.shape), 0)


parity = ops.Reduction("parity", ops.xor, np.bitwise_xor, lambda dtype: 0)
any_bits = ops.Reduction("any_bits", ops.or_, np.bitwise_or, lambda dtype: 0)
bits_so_far = ops.Scan("bits_so_far", any_bits, np.bitwise_or)


@Composite
def square(x):
    return x * x


def applied(op, *operands, **attrs):
    return operands[0].graph.core.wrap(op(*(x.node for x in operands), **attrs))


def test_a_new_view_runs_fuses_and_differentiates(backend):
    g = gx.Graph()
    x = g.input("x", ("n", "n"))
    y = applied(diagonal, x + 1) * 2
    value = np.arange(9.0).reshape(3, 3)
    program = g.compile(y, backend=backend)
    assert program(value).tolist() == [2, 10, 18]
    assert backend == "numpy" or len(program.kernels) == 1
    assert (g.compile(gx.grad(y.sum(), x)[x], backend=backend)(x=value) == 2 * np.eye(3)).all()


def test_a_new_reduction_scan_and_composite_run(backend):
    g = gx.Graph()
    x = g.input("x", (3, "n"), "int32")
    squares = applied(square, x)
    results = [applied(parity, squares, axes=(1,)), applied(bits_so_far, squares, axis=1)]
    value = np.arange(3 * 70, dtype="int32").reshape(3, 70)
    reduced, scanned = g.compile(results, backend=backend)(value)
    assert (reduced == np.bitwise_xor.reduce(value**2, 1)).all()
    assert (scanned == np.bitwise_or.accumulate(value**2, 1)).all()


def test_every_op_that_a_module_defines_has_its_name_in_the_package():
    for module in pkgutil.iter_modules(ops.__path__, f"{ops.__name__}."):
        for name, op in vars(import_module(module.name)).items():
            if isinstance(op, Op) and not name.startswith("_"):
                assert getattr(ops, name) is ops.BY_NAME[op.name] is op


def same_type(x, *others, **attrs):
    return x


@pytest.mark.parametrize(
    "kind",
    [
        *(Kind.ELEMENTWISE, Kind.CHECK, Kind.PAD, Kind.GATHER, Kind.REDUCTION),
        *(Kind.CONTRACTION, Kind.SCAN, Kind.SORT, Kind.SCATTER, Kind.ASSEMBLY),
    ],
)
def test_an_op_that_a_backend_has_no_code_for_is_refused_by_name(backend, kind):
    op = (ops.Elementwise if kind is Kind.ELEMENTWISE else Op)(same_type, kind, "novel")
    g = gx.Graph()
    x = g.input("x", (4,), dtypes.INT64)
    y = applied(op, x, x, x, axis=0, axes=(0,))
    with pytest.raises(gx.BackendError, match="novel: "):
        g.compile(y, backend=backend)([0, 1, 2, 3])


def test_the_package_of_ops_hides_no_module_and_shows_none_of_their_imports():
    for found in pkgutil.iter_modules(ops.__path__):
        assert inspect.ismodule(getattr(ops, found.name))
    assert not {"np", "math", "e", "dims", "Node", "TensorSpec"} & vars(ops).keys()
