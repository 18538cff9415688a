import itertools
import random
from contextlib import suppress

import pytest

import graphcore as gx
from graphcore.errors import ShapeError
from graphcore.ir import Module, dims
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Symbol
from graphcore.ir.implication import essential, without_implied

n, m = Symbol("n").dim, Symbol("m").dim

SIZES = [{"n": a, "m": b} for a, b in itertools.product([*range(8), 1000], repeat=2)]


def need(left, relation, right):
    return Constraint(left, relation, right, "no", source=None)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ([(0, "<=", (n - 1) // 2 + 1), (0, "<=", n % 3 * m)], []),
        ([(1, "<=", n), (1, "<=", (n - 1) // 2 + 1), (3, "<=", n + 2)], [0]),
        ([(1, "<=", n), (3, "<=", (n - 1) // 16 + 1), (33, "<=", n)], [1]),
        ([(1, "<=", (n - 1) // 16), (18, "<=", n)], [1]),
        ([(n, "==", m), (2 * m, "==", 2 * n), (n, "<=", m + 1)], [0]),
        ([((n - 3) // 4, "==", 1), (m * ((n - 3) // 4), "==", m), (n, "<=", 10)], [0]),
        ([(n, "<=", m), (n, "<=", m + n * m)], [0]),
        ([(1, "<=", n), (n, "<=", 9), (1, "<=", m), (n, "<=", m)], [0, 1, 2, 3]),
        ([(n // 2, "<=", n), (2 * (n // 2), "<=", n), (n, "<=", 3 * (n // 3) + 2)], []),
        ([(n, "<=", 3 * (n // 3) + 1)], [0]),
        ([(dims.product([dims.minimum(n + m + 1, m * n)] * 30), "<=", n)], [0]),
        ([(0, "<=", n // m)], [0]),
        ([(1, "<=", m), (0, "<=", n // m)], [0]),
        ([(10**400, "<=", n), (m, "<=", n)], [0, 1]),
    ],
)
def test_keeps_what_says_something_new(given, kept):
    needs = [need(*sides) for sides in given]
    assert essential(needs) == [needs[at] for at in kept]


@pytest.mark.parametrize("bounds", [(1, None), (700, 701), (None, -1), (-3, None), (2, -2)])
def test_a_slice_that_clamps_its_bounds_assumes_nothing(bounds):
    y = gx.Graph().input("x", ("n",))[slice(*bounds)]
    assert essential(Module.of([y.node]).constraints) == []


def expression(rng, depth):
    if not depth:
        return rng.choice([n, n, m, rng.randint(-3, 8)])
    a, b, k = expression(rng, depth - 1), expression(rng, rng.randrange(depth)), rng.randint(2, 4)
    return rng.choice(
        [
            *[lambda: (a - k) // k + 1, lambda: a + k, lambda: a * -k, lambda: a % k] * 2,
            *[lambda: a + b, lambda: a - b, lambda: a * b, lambda: a // -k],
            *[lambda: dims.minimum(a, b), lambda: dims.maximum(a, b)],
            *[lambda: a // (b or 1) if isinstance(b, int) else a // b, lambda: a % (m - 1)],
        ]
    )()


def holds(constraint, sizes):
    try:
        constraint.check(sizes)
    except ShapeError:
        return False
    return True


def check_against_brute_force(seed):
    """Returns how many constraints were dropped that do not always hold, from satisfiable lists."""
    rng = random.Random(seed)
    pool = [n, *(expression(rng, rng.randint(0, 3)) for _ in range(3))]
    witness = {"n": rng.randint(1, 6), "m": rng.randint(2, 6)}

    def nearly_broken():
        """A constraint that the witness only just meets, so that an error of one would show."""
        left, right = rng.sample(
            [rng.choice(pool) * rng.randint(1, 2), rng.choice([0, 0, *pool])], 2
        )
        with suppress(ShapeError):
            left += dims.evaluate(right - left, witness)
        return (
            need(left, "==", right)
            if rng.random() < 0.1
            else need(left - rng.randint(0, 2), "<=", right)
        )

    needs = list(dict.fromkeys(nearly_broken() for _ in range(5)))
    allowed = {x: {at for at, sizes in enumerate(SIZES) if holds(x, sizes)} for x in needs}
    everything = set(range(len(SIZES)))
    in_order, fewest = without_implied(needs), essential(needs)
    for at in everything:
        broken = [x for x in needs if at not in allowed[x]]
        assert [x for x in in_order if x in broken][:1] == broken[:1], (seed, SIZES[at])
        assert any(x in broken for x in fewest) == bool(broken), (seed, SIZES[at])
    if not everything.intersection(*allowed.values()):
        return 0
    return sum(allowed[x] != everything for x in needs if x not in fewest)


def test_the_same_sizes_pass_as_by_brute_force():
    assert sum(map(check_against_brute_force, range(120))) > 50
