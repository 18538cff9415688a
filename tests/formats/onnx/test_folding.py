"""Arithmetic on shapes becomes dim expressions, which hold at every size."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.formats.onnx.models import load, run


def test_shape_gather_and_concat_give_dims():
    g = load(
        """(float[b, n, 12] x) => (float[?, ?, ?] y) {
            shape = Shape(x)
            b = Gather(shape, zero)
            n = Gather(shape, one)
            rows = Mul(b, n)
            listed = Unsqueeze(rows, first)
            sizes = Concat<axis = 0>(listed, rest)
            y = Reshape(x, sizes)
        }""",
        zero=0,
        one=1,
        first=[0],
        rest=[-1, 4],
    )
    assert g.outputs["y"].shape == (g.dim("b") * g.dim("n"), 3, 4)
    assert_array_equal(g.tensor("sizes").eval(b=2, n=5), [10, -1, 4])


def test_the_pieces_of_an_exported_expand_give_dims():
    g = load(
        """(float[n] x, float[1, 3] row) => (float[?, ?] y) {
            n = Shape(x)
            wanted = Concat<axis = 0>(n, keep)
            kept = Equal(wanted, keep)
            sizes = Where(kept, one, wanted)
            y = Expand(row, sizes)
        }""",
        keep=[-1],
        one=[1],
    )
    assert g.outputs["y"].shape == ("n", 3)


def test_a_slice_of_a_table_takes_the_name_of_what_it_meets():
    g = load(
        """(float[n] x) => (float[?] y) {
            n = Shape(x)
            rows = Slice(table, zero, n)
            y = Add(rows, x)
        }""",
        table=np.arange(8.0),
        zero=[0],
    )
    assert g.outputs["y"].shape == ("n",)
    assert_array_equal(run(g, x=[1, 1, 1]), [1, 2, 3])


def test_a_slice_of_one_element_broadcasts():
    g = load(
        "(float[n] x) => (float[n] y) { last = Slice(x, start, end) y = Sub(x, last) }",
        start=[-1],
        end=[2**63 - 1],
    )
    assert_array_equal(run(g, x=[1, 2, 4]), [-3, -2, 0])


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("a = Sub(n, five) size = Div(a, two)", lambda n: int((n - 5) / 2)),
        ("a = Sub(n, five) size = Mod<fmod = 1>(a, two)", lambda n: np.fmod(n - 5, 2)),
        ("a = Less(n, five) size = Where(a, two, n)", lambda n: 2 if n < 5 else n),
        ("a = Concat<axis = 0>(n, n, two) size = ReduceProd(a)", lambda n: 2 * n * n),
        ("a = Cast<to = 1>(n) b = Mul(a, half) size = Cast<to = 7>(b)", lambda n: n // 2),
        (
            "a = Cast<to = 1>(n) b = Div(a, three) c = Ceil(b) size = Cast<to = 7>(c)",
            lambda n: -(-n // 3),
        ),
    ],
)
def test_arithmetic_holds_at_every_size(steps, expected):
    g = load(
        f"(float[n] x) => (float[?] y) {{ n = Shape(x) {steps} "
        "total = Add(size, five) y = ConstantOfShape(total) }",
        two=[2],
        five=[5],
        half=0.5,
        three=3.0,
    )
    assert [len(run(g, n=n)) - 5 for n in range(9)] == [expected(n) for n in range(9)]


def test_a_float_that_rounds_is_not_taken_for_a_ratio():
    g = load(
        """(float[n] x) => (float[?] y) {
            n = Shape(x) a = Cast<to = 1>(n) b = Mul(a, part) size = Cast<to = 7>(b)
            y = ConstantOfShape(size)
        }""",
        part=0.7,
    )
    for n in 10, 30, 90, 170:
        assert len(run(g, x=np.ones(n))) == int(np.float32(n) * np.float32(0.7))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_and_wrap_whatever_their_bounds_turn_out_to_be(step, backend):
    g = load(
        """(float[n] x, float[a] p, float[b] q) => (float[?] y) {
            a = Shape(p) b = Shape(q) start = Sub(a, five) end = Sub(b, five)
            y = Slice(x, start, end, "", step)
        }""",
        five=[5],
        step=[step],
    )
    program = g.compile(backend=backend)
    for n, start, end in itertools.product([0, 1, 3], range(-5, 5), range(-5, 5)):
        x = np.arange(n, dtype="float32")
        expected = x[max(start, -n) : end : step]
        assert_array_equal(program(x=x, a=start + 5, b=end + 5)["y"], expected)
