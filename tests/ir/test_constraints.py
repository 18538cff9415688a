import pytest

from graphcore.errors import BoundsError, ShapeError
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Symbol

n, m = Symbol("n").dim, Symbol("m").dim


@pytest.mark.parametrize(
    ("sides", "is_open"),
    [((n, "==", n), False), ((n, "<=", n + m), False), ((n, "==", m), True), ((1, "<=", n), True)],
)
def test_waits_for_a_call_only_if_it_must(sides, is_open):
    assert Constraint(*sides, "op: no").is_open() is is_open


@pytest.mark.parametrize("sides", [(n + 1, "<=", n), (n, "==", n + m + 1), (3, "==", 2)])
def test_raises_at_once_if_no_call_could_meet_it(sides):
    with pytest.raises(ShapeError, match="op: no"):
        Constraint(*sides, "op: no").is_open()


def test_a_call_that_breaks_it_gets_the_dims_and_the_line():
    constraint = Constraint(n + 1, "<=", m, "op: no", BoundsError)
    constraint.check({"n": 2, "m": 3})
    with pytest.raises(BoundsError) as caught:
        constraint.check({"n": 3, "m": 3})
    assert caught.value.message == "op: no: it needs n + 1 <= m, and this call has m = 3, n = 3"
    assert caught.value.source is constraint.source
    assert constraint.source.file == __file__


@pytest.mark.parametrize("size", [2, 4])
def test_an_equality_fails_on_both_sides(size):
    with pytest.raises(ShapeError):
        Constraint(n, "==", 3, "op: no").check({"n": size})
