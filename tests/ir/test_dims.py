"""The algebra of dims must agree with plain integers: every kernel's indexing rests on it."""

import copy
import itertools
import operator
import pickle

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import dims
from graphcore.ir.dims import Axis, BinaryOp, Symbol
from graphcore.ir.text.parser import parse_module

N, M = Symbol("n"), Symbol("m")
n, m = N.dim, M.dim
FOUR, BELOW_N, UP_TO_M = Axis("i", 4), Axis("j", n), Axis("k", m + 1)
i, j, k = FOUR.dim, BELOW_N.dim, UP_TO_M.dim

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SYMBOLIC = ARITHMETIC | dims.FUNCTIONS
PLAIN = ARITHMETIC | {"//": operator.floordiv, "%": operator.mod, "min": min, "max": max}

SIZES = [{N: a, M: b} for a in (0, 1, 2, 3, 7, 13) for b in (0, 1, 2, 5, 12)]
COUNTERS = [
    {N: a, M: b, FOUR: c, BELOW_N: d, UP_TO_M: e}
    for a, b in itertools.product((1, 2, 7), (0, 1, 5))
    for c, d, e in itertools.product((0, 1, 3), {0, a // 2, a - 1}, {0, b})
]


def trees(*unknowns):
    """Expressions as nested `(operator, left, right)`, which nothing has simplified."""
    leaves = st.sampled_from(unknowns) | st.sampled_from([-3, -1, 0, 1, 2, 3, 4, 6, 12])
    operators = st.sampled_from(list(PLAIN))
    return st.recursive(leaves, lambda below: st.tuples(operators, below, below), max_leaves=10)


@st.composite
def reshaped_indices(draw):
    """What views of views make: a flat offset, split by `//` and `%` and joined again."""
    extents = st.sampled_from([2, 3, 4, 6, 12, N, ("+", M, 1), ("*", N, 4)])
    index = ("+", ("*", ("+", ("*", UP_TO_M, N), BELOW_N), 4), FOUR)
    for _ in range(draw(st.integers(1, 3))):
        extent = draw(extents)
        high, low = ("//", index, extent), ("%", index, extent)
        index = draw(st.sampled_from([high, low, ("+", ("*", low, draw(extents)), high)]))
        index = ("+", index, draw(st.integers(-2, 2)))
    return index


EXPRESSIONS = (
    st.tuples(trees(N, M), st.just(SIZES))
    | st.tuples(trees(N, M, FOUR, BELOW_N, UP_TO_M), st.just(COUNTERS))
    | st.tuples(reshaped_indices(), st.just(COUNTERS))
)


def fold(tree, functions, leaf):
    if isinstance(tree, tuple):
        return functions[tree[0]](*(fold(side, functions, leaf) for side in tree[1:]))
    return tree if isinstance(tree, int) else leaf(tree)


def simplified(tree):
    return fold(tree, SYMBOLIC, lambda unknown: unknown.dim)


def brute_force(tree, points):
    """The tree's value at each point where it divides by no zero."""
    found = []
    for point in points:
        try:
            found.append((point, fold(tree, PLAIN, point.get)))
        except ZeroDivisionError:
            continue
    return found


def value_of(size, point):
    """Evaluates with plain integers, and none of the code under test."""
    result = 0
    for monomial, factor in dims.terms(size).items():
        for atom in monomial:
            if isinstance(atom, BinaryOp):
                sides = value_of(atom.left, point), value_of(atom.right, point)
                factor *= PLAIN[atom.function](*sides)
            else:
                factor *= point[atom]
        result += factor
    return result


@settings(max_examples=500)
@given(EXPRESSIONS)
@example((("//", ("-", FOUR, 1), 4), COUNTERS))
@example((("%", ("+", BELOW_N, 1), N), COUNTERS))
@example((("//", ("//", N, ("-", M, 3)), 2), SIZES))
def test_simplifying_keeps_the_value(case):
    if values := brute_force(*case):
        size = simplified(case[0])
        assert [value_of(size, point) for point, _ in values] == [value for _, value in values]


@settings(max_examples=500)
@given(EXPRESSIONS)
def test_no_bound_that_a_point_breaks_is_proved(case):
    if values := [value for _, value in brute_force(*case)]:
        size = simplified(case[0])
        assert not dims.is_nonnegative(size - min(values) - 1)
        assert not dims.is_nonnegative(max(values) - 1 - size)


@settings(max_examples=200)
@given(EXPRESSIONS, st.sets(st.sampled_from([N, M, FOUR, BELOW_N, UP_TO_M])))
def test_substituting_numbers_in_two_steps_gives_the_value(case, first):
    for point, value in brute_force(*case)[::7]:
        partial = dims.substitute(simplified(case[0]), {u: point[u] for u in point.keys() & first})
        assert dims.substitute(partial, point) == value


@settings(max_examples=200)
@given(trees(N, M, FOUR), st.sampled_from([j % 4, 3 - i, dims.minimum(k, 3), (j + k) % 2 * 3]))
def test_substituting_an_index_for_a_counter(tree, index):
    points = [point | {FOUR: value_of(index, point)} for point in COUNTERS]
    for before, point in zip(COUNTERS[::5], points[::5], strict=True):
        for _, value in brute_force(tree, [point]):
            assert value_of(dims.substitute(simplified(tree), {FOUR: index}), before) == value


@settings(max_examples=200)
@given(trees(N, M))
def test_evaluate_and_the_text_form_give_the_value(tree):
    if values := brute_force(tree, SIZES):
        size = simplified(tree)
        [node] = parse_module(f"%d = dim {{size=({size})}}\nreturn %d").outputs
        for point, value in values:
            named = {"n": point[N], "m": point[M]}
            assert dims.evaluate(size, named) == dims.evaluate(node.attrs["size"], named) == value


@given(trees(N, M, FOUR), st.sampled_from([4, -2, n, 2 * n * m, n + 1, n * m + m]))
def test_split_multiple_recombines(tree, divisor):
    if brute_force(tree, COUNTERS):
        quotient, rest = dims.split_multiple(simplified(tree), divisor)
        assert quotient * divisor + rest == simplified(tree)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (n + 1 - n, 1),
        ((n + m) * (n - m), n * n - m * m),
        (6 * n // 3, 2 * n),
        ((n * m + n) // (m + 1), n),
        (n // 2 // 3, n // 6),
        (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
        (dims.maximum(dims.maximum(n - 1, 0) - 1, 0), dims.maximum(n - 2, 0)),
        (dims.minimum(dims.minimum(n, 5) + 2, 5), dims.minimum(n + 2, 5)),
        ((4 * n + 3) % 4, 3),
        ((4 * j + i) // 4, j),
        ((4 * j + i) % 4, i),
        ((4 * j + i) // 8, j // 2),
        ((k * n + j) // n, k),
        ((k * n + j) % n, j),
        ((j * (m + 1) + k) // (m + 1), j),
        (dims.minimum(j, n), j),
        (dims.maximum(n, 0), n),
        (dims.minimum(n, m), dims.minimum(m, n)),
    ],
    ids=str,
)
def test_simplifies(found, expected):
    assert found == expected
    assert (type(found), hash(found)) == (type(expected), hash(expected))


@pytest.mark.parametrize(
    "size", [n * m, n - 1 - j, 4 * n - 1 - (4 * j + i), 2 - n % 3, n - dims.minimum(n, m)], ids=str
)
def test_proves_bounds(size):
    assert dims.is_nonnegative(size)


def test_a_dim_may_be_0_or_1():
    assert not dims.is_nonnegative(n - 1)
    assert dims.maximum(n, 1) != n
    assert dims.evaluate(dims.maximum(n, 1), {"n": 0}) == 1


def test_names():
    assert n == "n"
    assert (n.name, (n + 1).name) == ("n", None)
    assert dims.symbols([n // 2 + i, 3]) == {"n"}
    assert str(Symbol("key length").dim * 2 - m + 1) == '2*"key length" - m + 1'


def test_takes_numpy_integers():
    assert np.int64(2) * n == n * np.uint8(2) == 2 * n


@pytest.mark.parametrize("use", [int, bool, range])
def test_has_no_value_while_building(use):
    with pytest.raises(DTypeError, match="the dim n has no value"):
        use(n)


@pytest.mark.parametrize(
    "divide",
    [
        lambda: n // 0,
        lambda: n % 0,
        lambda: dims.evaluate(m // n, {"n": 0, "m": 4}),
        lambda: dims.substitute(m % n, {N: 0, M: 4}),
    ],
)
def test_division_by_zero_is_a_shape_error(divide):
    with pytest.raises(ShapeError, match="divided by zero"):
        divide()


def test_estimates_are_positive():
    assert dims.estimate(2 * n) == 2 * dims.TYPICAL_DIM
    assert dims.estimate(n - m) == 1
    assert dims.estimate(n // (n - m)) == dims.TYPICAL_DIM


def test_a_dim_survives_pickling():
    size = (Symbol("n").dim + 1) // 2 * Symbol("a b").dim
    assert pickle.loads(pickle.dumps(size)) == copy.deepcopy(size) == size


@pytest.mark.parametrize(
    "use", [lambda n: n**-0.5, lambda n: 1 / n, lambda n: n * 0.5, lambda n: n > 3]
)
def test_arithmetic_that_needs_a_tensor_says_so(use):
    with pytest.raises(DTypeError, match=r"g\.constant"):
        use(Symbol("n").dim)
