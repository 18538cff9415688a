"""Finds the constraints that always hold, or that others imply, by interval arithmetic."""

from __future__ import annotations

import math
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice, permutations, product

from graphcore.ir import dims
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Atom, BinaryOp, Dim, Size

Interval = tuple[float, float]
"""The least and the greatest value. Each is an `int`, or an infinity."""

ANYTHING: Interval = -math.inf, math.inf

MAX_RELATIONS = 8
"""How many earlier constraints, and remainders, one is compared with, so that time is linear."""

MAX_SPLITS = 3
"""How many `min` and `max` are taken case by case. The bounds of a slice have up to three."""


def without_implied(constraints: Iterable[Constraint]) -> list[Constraint]:
    """Drops those that follow from earlier ones. So any sizes break the same one first."""
    facts, kept = _Facts(), []
    for need in constraints:
        kept.append(need)
        with suppress(OverflowError):  # An integer beyond the floats has met an infinity.
            if facts.imply(need):
                kept.pop()
            else:
                facts.add(need)
    return kept


def essential(constraints: Iterable[Constraint]) -> list[Constraint]:
    """Also drops those that follow from later ones. The rest admit the very same sizes."""
    return without_implied(reversed(without_implied(constraints)))[::-1]


class _Facts:
    """What is known of the dims of a call that meets some constraints."""

    def __init__(self) -> None:
        self._bounds = ChainMap[Dim, Interval]()
        """Those of expressions in the form that `_factored` gives."""
        self._relations = deque[Size](maxlen=MAX_RELATIONS)
        """Expressions of several terms that are not negative."""
        self._atoms: dict[Atom, Interval] = {}
        """What has been worked out since the last fact was added."""

    def imply(self, need: Constraint) -> bool:
        for atom in (*dims.binary_ops(need.left), *dims.binary_ops(need.right)):
            if atom.function in ("//", "%") and self._interval(atom.right)[0] < 1:
                return False  # It also refuses a division by zero.
        return all(map(self._is_nonnegative, self._slacks(need)))

    def add(self, need: Constraint) -> None:
        for slack in self._slacks(need):
            self._learn(slack)

    def _learn(self, slack: Size) -> None:
        """Notes that `slack` is not negative."""
        self._narrow(slack, (0, math.inf))
        if sum(map(bool, dims.terms(slack))) > 1:
            self._relations.append(slack)
        self._atoms.clear()

    def _slacks(self, need: Constraint) -> list[Size]:
        """Returns what `need` says is not negative, with numbers for the atoms that are fixed."""

        def fixed(atom: Atom) -> Size:
            low, high = self._of_atom(atom)
            return int(low) if low == high else atom.dim

        terms = dims.terms(need.right - need.left).items()
        slack = dims.total(dims.product(map(fixed, atoms)) * factor for atoms, factor in terms)
        return [slack, -slack] if need.relation == "==" else [slack]

    def _is_nonnegative(self, size: Size, splits: int = MAX_SPLITS) -> bool:
        known = 0, *self._relations, *islice(_remainders(size), MAX_RELATIONS)
        if any(self._interval(size - each)[0] >= 0 for each in known):
            return True
        choice = next(_summands(size, "min", "max"), None)
        if not (choice and splits):
            return False
        factor = dims.terms(size)[choice,]
        return all(
            facts._is_nonnegative(size + factor * (value - choice.dim), splits - 1)
            for value, facts in self._cases(choice)
        )

    def _cases(self, choice: BinaryOp) -> Iterator[tuple[Size, _Facts]]:
        """Yields each side of a `min` or a `max`, and what is known if that side is chosen."""
        sign = 1 if choice.function == "max" else -1
        for chosen, other in permutations((choice.left, choice.right)):
            facts = _Facts()
            facts._bounds, facts._relations = self._bounds.new_child(), self._relations.copy()
            facts._learn(sign * (chosen - other))
            yield chosen, facts

    def _narrow(self, size: Size, bounds: Interval) -> None:
        if isinstance(size, int):
            return
        scale, core, offset = _factored(size)
        low, high = sorted(_times(end - offset, 1 if scale > 0 else -1) for end in bounds)
        found = -_floor(-low, abs(scale)), _floor(high, abs(scale))
        low, high = self._bounds[core] = _common(found, self._bounds.get(core, ANYTHING))
        match core.atom:
            case BinaryOp(function="//", left=left, right=int(divisor)) if divisor > 0:
                self._narrow(left, (low * divisor, (high + 1) * divisor - 1))

    def _interval(self, size: Size) -> Interval:
        if isinstance(size, int):
            return size, size
        terms = [
            reduce(_product, [(factor, factor), *map(self._of_atom, atoms)])
            for atoms, factor in size.terms.items()
        ]
        low, high = map(sum, zip(*terms, strict=True))
        scale, core, offset = _factored(size)
        least, most = _product(self._bounds.get(core, ANYTHING), (scale, scale))
        return _common((low, high), (least + offset, most + offset))

    def _of_atom(self, atom: Atom) -> Interval:
        if atom not in self._atoms:
            own: Interval = (0, math.inf) if isinstance(atom, dims.Symbol) else ANYTHING
            if isinstance(atom, BinaryOp):
                own = _applied(atom.function, self._interval(atom.left), self._interval(atom.right))
            self._atoms[atom] = _common(own, self._bounds.get(atom.dim, ANYTHING))
        return self._atoms[atom]


def _summands(size: Size, *functions: str) -> Iterator[BinaryOp]:
    """Yields those ops that are terms of `size` by themselves. To expand a product costs more."""
    for atoms in dims.terms(size):
        match atoms:
            case [BinaryOp() as atom] if atom.function in functions:
                yield atom


def _remainders(size: Size) -> Iterator[Size]:
    """Yields what each division by a number in `size` leaves over, and what it falls short by."""
    for atom in _summands(size, "//"):
        if isinstance(atom.right, int) and atom.right > 0:
            yield (left_over := atom.left - atom.right * atom.dim)
            yield atom.right - 1 - left_over


def _factored(size: Dim) -> tuple[int, Dim, int]:
    """Writes `size` as `scale * core + offset`, with one `core` for all such multiples."""
    terms = {atoms: factor for atoms, factor in size.terms.items() if atoms}
    scale = math.gcd(*terms.values()) * (1 if terms[min(terms)] > 0 else -1)
    core = Dim({atoms: factor // scale for atoms, factor in terms.items()})
    return scale, core, size.terms.get((), 0)


def _applied(function: str, left: Interval, right: Interval) -> Interval:
    if function in ("min", "max"):
        pick = min if function == "min" else max
        return pick(left[0], right[0]), pick(left[1], right[1])
    if right[0] < 1:
        return ANYTHING
    if function == "%":
        return 0, right[1] - 1
    quotients = [_floor(a, b) for a, b in product(left, right)]
    return min(quotients), max(quotients)


def _product(a: Interval, b: Interval) -> Interval:
    corners = [_times(x, y) for x, y in product(a, b)]
    return min(corners), max(corners)


def _common(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0


def _floor(a: float, b: float) -> float:
    """Returns `a // b` for a positive `b`, or its limit."""
    if abs(a) == math.inf:
        return a
    return -(a < 0) if b == math.inf else a // b
