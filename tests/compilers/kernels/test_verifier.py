"""The verifier refuses kernels with planted faults. The suite has it pass all the real ones."""

from dataclasses import replace

import pytest

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.verifier import verify_kernel
from graphcore.errors import InvalidModuleError
from graphcore.ir import TensorSpec, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import BOOL, FLOAT32, INT64

i, k = Axis("i", 4), Axis("k", 5)
X, Y = kir.Buffer(TensorSpec((4, 5), FLOAT32)), kir.Buffer(TensorSpec((4,), FLOAT32))
ROW, ORDER = (kir.Buffer(TensorSpec((5,), dtype), local=True) for dtype in (FLOAT32, INT64))

element, first = e.load(X, (i.dim, k.dim)), e.load(X, (i.dim, 0))
total = kir.Reduce(FLOAT32, ops.add, 0, operands=(element,))
scan = kir.Scan(FLOAT32, ops.add, operands=(element,))
chosen = kir.Indirect(0, e.converted(first, INT64), 4).dim
inside = kir.Within(BOOL, 4, index=chosen)
summing, filling = kir.Loop((k,), (total,), ()), kir.Loop((k,), (), (e.store(ROW, (k.dim,), scan),))
scanning, sort = replace(filling, carried=(scan,), ordered=True), kir.Sort(ROW, ORDER, False)
attention = kir.Attention(
    *(Axis(name, 2) for name in "abcd"), kir.Tiled(FLOAT32, "product"), {}, {}
)


def result(value):
    return kir.Store(Y, i.dim, value)


def verify(*body):
    verify_kernel(kir.Kernel((i,), body, ("planted",)))


def test_the_parts_pass_where_they_belong():
    verify(summing, result(total))
    verify(scanning, sort, result(e.load(ROW, (0,))))
    verify(result(e.load(X, (chosen, 0), inside)), kir.Store(Y, chosen, first, inside, ops.add))
    verify(attention)


FAULTS = [
    ("has no statements", []),
    ("binds an axis twice", [kir.Loop((i,), (), (result(first),))]),
    ("uses an axis outside its loop", [summing, result(element)]),
    ("uses an axis outside its loop", [kir.Store(X, i.dim + k.dim, first)]),
    ("uses a reduction before its loop has ended", [result(total), summing]),
    ("uses a reduction before its loop has ended", [replace(summing, body=(result(total),))]),
    ("uses a Scan outside its loop", [scanning, filling]),
    ("uses a Tiled outside its loop", [result(attention.product)]),
    ("scans in a loop that is not ordered", [replace(scanning, ordered=False)]),
    ("has statements beside its attention", [attention, result(first)]),
    ("loads a local buffer before filling it", [result(e.load(ROW, (0,))), scanning]),
    ("sorts keys that it has not stored", [sort, scanning]),
    ("sorts into a buffer that is not local", [scanning, replace(sort, order=Y)]),
    ("with no guard", [result(e.load(X, (chosen, 0)))]),
    ("with no guard", [kir.Store(Y, chosen, first, combine=ops.add)]),
    ("has rows that store to the same element", [kir.Store(Y, 0, first)]),
    ("stores int64 as float32", [result(e.position(i.dim))]),
    ("has a guard that is no bool", [replace(result(first), guard=first)]),
    ("checks a value that is no bool", [kir.Check(first, first, None)]),
    ("Load of the wrong dtype", [result(replace(first, buffer=ORDER))]),
    ("Position of the wrong dtype", [result(kir.Position(FLOAT32))]),
    ("Apply of the wrong dtype", [result(e.apply(ops.add, e.position(0), first))]),
    ("Apply of the wrong dtype", [result(kir.Apply(FLOAT32, ops.less, operands=(first, first)))]),
]


@pytest.mark.parametrize(("fault", "body"), FAULTS, ids=[fault for fault, _ in FAULTS])
def test_a_planted_fault_is_named(fault, body):
    with pytest.raises(InvalidModuleError, match=f"the kernel of planted .*{fault}"):
        verify(*body)
