"""Symbolic integers: the sizes of tensors, and the index arithmetic of kernels.

A `Dim` is a polynomial with integer coefficients in a canonical form, so equal expressions compare
equal and like terms cancel. Arithmetic whose result is constant gives a plain `int`.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

import numpy as np

from graphcore.errors import DTypeError, ShapeError

Size: TypeAlias = "int | Dim"
Monomial: TypeAlias = "tuple[Atom, ...]"

MAX_MERGED_FACTOR = 1 << 31
"""Divisors and steps are multiplied together only up to this, as kernels hold them in 64 bits."""

MAX_PROOF_STEPS = 512
"""A bound on a quotient takes proofs of its own, so nested ones would take exponential time."""

MAX_SHARED_FACTORS = 6
"""A quotient is tried by each factor that a term shares with the divisor, in exponential time."""

TYPICAL_DIM = 256
"""What a cost model takes a symbolic dim to be. Only speed depends on it."""

_proof_steps: ContextVar[Iterator[int] | None] = ContextVar("proof_steps", default=None)


class Atom:
    """A factor that the algebra cannot open. Its text identifies it."""

    __slots__ = ("nonnegative", "text", "unknowns")

    def __init__(self, text: str, nonnegative: bool, unknowns: frozenset[Unknown]) -> None:
        self.text = text
        self.nonnegative = nonnegative
        self.unknowns = unknowns

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text

    @property
    def dim(self) -> Dim:
        """This atom as an expression."""
        return Dim({(self,): 1})

    def limits(self, upper: bool) -> tuple[Size, ...]:
        """Simpler expressions known to be at least (`upper`) or at most this one."""
        return ()


class Unknown(Atom):
    """An atom that stands for a number supplied later."""

    __slots__ = ()

    def __init__(self, text: str, nonnegative: bool = True) -> None:
        self.text = text
        super().__init__(text, nonnegative, frozenset([self]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Unknown, (self.text, self.nonnegative)  # By default its set would hash it too soon.


class Symbol(Unknown):
    """A named dim: any size from 0 up, fixed for the length of a call."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name
        plain = name.isascii() and name.isidentifier() and name not in _KEYWORDS
        super().__init__(name if plain else json.dumps(name))

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name,)


class Axis(Unknown):
    """A loop's counter, from 0 to below `extent`."""

    __slots__ = ("extent",)

    def __init__(self, name: str, extent: Size) -> None:
        self.extent = extent
        super().__init__(f"%{name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Axis, (self.text[1:], self.extent)

    def limits(self, upper: bool) -> tuple[Size, ...]:
        return (self.extent - 1 if upper else 0,)


class BinaryOp(Atom):
    """`//`, `%`, `min` or `max` of two expressions."""

    __slots__ = ("function", "left", "right")

    def __init__(self, function: str, left: Size, right: Size) -> None:
        self.function, self.left, self.right = function, left, right
        if function in ("min", "max"):
            text = f"{function}({left}, {right})"
        else:
            text = f"({_bracketed(left)} {function} {_bracketed(right)})"
        a, b = is_nonnegative(left), is_nonnegative(right)
        nonnegative = {"max": a or b, "%": b}.get(function, a and b)
        super().__init__(text, nonnegative, unknowns(left) | unknowns(right))

    def limits(self, upper: bool) -> tuple[Size, ...]:
        if self.function == ("min" if upper else "max"):
            return self.left, self.right
        if not self.nonnegative:
            return ()
        if not upper:
            return (0,)
        if self.function == "%":
            return (self.right - 1,)
        if self.function == "//":
            return tuple(top // self.right for top in _relaxed(self.left, upper=True))
        return ()


_KEYWORDS = frozenset({"min", "max", "true", "false", "none", "inf", "nan"})


def _integers_only(method: Callable[[Dim, Size], Size]) -> Callable[[Dim, Size], Size]:
    """Leaves other operands to their own reflected operator: `n * tensor` is a tensor."""

    def checked(self: Dim, other: Any) -> Any:
        if isinstance(other, int | Dim):
            return method(self, other)
        if isinstance(other, np.integer):
            return method(self, int(other))
        return _needs_a_tensor(self, other)

    return checked


def _needs_a_tensor(self: Dim, other: Any) -> Any:
    if isinstance(other, int | float | np.number | Dim):
        raise DTypeError(
            f"the dim {self} has only + - * // and % with integers; for any other arithmetic, "
            "or a comparison, make a tensor of it with g.constant(dim)"
        )
    return NotImplemented


class Dim:
    """A size that is known only when a program is called. It has `+ - * // %`."""

    __slots__ = ("_hash", "_text", "_unknowns", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._text = ""
        self._unknowns: frozenset[Unknown] | None = None

    @_integers_only
    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _collect([*self.terms.items(), *terms(other).items()])

    @_integers_only
    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int) and other:
            return self if other == 1 else Dim({m: c * other for m, c in self.terms.items()})
        return _collect(
            (tuple(sorted(mine + theirs)), a * b)
            for mine, a in self.terms.items()
            for theirs, b in terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _needs_a_tensor
    __lt__ = __le__ = __gt__ = __ge__ = _needs_a_tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)  # Without the hash, which differs in another process.

    def __neg__(self) -> Size:
        return self * -1

    @_integers_only
    def __sub__(self, other: Size) -> Size:
        return self + -other

    @_integers_only
    def __rsub__(self, other: Size) -> Size:
        return -self + other

    @_integers_only
    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    @_integers_only
    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    @_integers_only
    def __mod__(self, other: Size) -> Size:
        return _modulo(self, other)

    @_integers_only
    def __rmod__(self, other: Size) -> Size:
        return _modulo(other, self)

    def __eq__(self, other: object) -> bool:
        """Whether two expressions are the same. A lone named dim also equals its name."""
        if isinstance(other, str):
            return other == self.name
        return isinstance(other, Dim) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self.name or frozenset(self.terms.items()))
        return self._hash

    def __index__(self) -> NoReturn:
        raise DTypeError(
            f"the dim {self} has no value until the program is called; "
            "use it in a shape, in a slice or as an operand of a tensor"
        )

    def __bool__(self) -> NoReturn:
        self.__index__()

    def __repr__(self) -> str:
        self._text = self._text or self._written()
        return self._text

    def _written(self) -> str:
        text = ""
        for monomial, factor in sorted(self.terms.items(), key=lambda term: (not term[0], term[0])):
            factors = [str(abs(factor))] * (abs(factor) != 1 or not monomial)
            text += (" - " if factor < 0 else " + ") + "*".join([*factors, *map(str, monomial)])
        return text[3:] if text[1] == "+" else "-" + text[3:]

    @property
    def atom(self) -> Atom | None:
        """The atom, if this expression is nothing more."""
        if len(self.terms) == 1:
            [(monomial, factor)] = self.terms.items()
            if factor == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def name(self) -> str | None:
        """The name, if this expression is a lone named dim."""
        return self.atom.name if isinstance(self.atom, Symbol) else None


def terms(size: Size) -> Mapping[Monomial, int]:
    """The coefficient of each product of atoms; the empty product holds the constant."""
    if isinstance(size, Dim):
        return size.terms
    return {(): size} if size else {}


def unknowns(size: Size) -> frozenset[Unknown]:
    """The symbols and counters that `size` depends on."""
    if not isinstance(size, Dim):
        return frozenset()
    if size._unknowns is None:
        size._unknowns = frozenset().union(*(atom.unknowns for m in size.terms for atom in m))
    return size._unknowns


def symbols(sizes: Iterable[Size]) -> set[str]:
    """The names of the dims in `sizes`."""
    return {u.name for size in sizes for u in unknowns(size) if isinstance(u, Symbol)}


def binary_ops(size: Size) -> Iterator[BinaryOp]:
    """Each `//`, `%`, `min` and `max` inside `size`, the innermost first."""
    for monomial in terms(size):
        for atom in monomial:
            if isinstance(atom, BinaryOp):
                yield from binary_ops(atom.left)
                yield from binary_ops(atom.right)
                yield atom


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def total(sizes: Iterable[Size]) -> Size:
    return _collect(term for size in sizes for term in terms(size).items())


def ceil_divide(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def round_up(size: Size, multiple: int) -> Size:
    return ceil_divide(size, multiple) * multiple


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def is_less(a: Size, b: Size) -> Size:
    """A size that is 1 if `a < b`, and else 0."""
    if is_nonnegative(a - b):
        return 0
    return 1 if is_nonnegative(b - a - 1) else minimum(maximum(b - a, 0), 1)


def differs(a: Size, b: Size) -> Size:
    """1 if `a != b`, and else 0."""
    return is_less(a, b) + is_less(b, a)


def _extreme(function: str, a: Size, b: Size) -> Size:
    def wins(x: Size, y: Size) -> bool:
        return is_nonnegative(x - y if function == "max" else y - x)

    if wins(a, b):
        return a
    if wins(b, a):
        return b
    # max(max(n - 1, 0) - 1, 0) is max(n - 2, 0), so the size of a slice of slices stays short.
    for nested, other in (a, b), (b, a):
        if (inner := _shifted(nested, function)) is not None:
            sides = [side + terms(nested).get((), 0) for side in (inner.left, inner.right)]
            for loser, rest in sides, sides[::-1]:
                if wins(other, loser):
                    return _extreme(function, rest, other)
                if wins(loser, other):
                    return nested
    return BinaryOp(function, *sorted((a, b), key=str)).dim


def _shifted(size: Size, function: str) -> BinaryOp | None:
    """The `function` of two sizes, if `size` is one plus an integer."""
    rest = size - terms(size).get((), 0)
    atom = rest.atom if isinstance(rest, Dim) else None
    return atom if isinstance(atom, BinaryOp) and atom.function == function else None


def is_nonnegative(size: Size, effort: int = 8) -> bool:
    """True if `size` is provably at least 0, by trading up to `effort` atoms for their limits."""
    if isinstance(size, int):
        return size >= 0
    if all(c > 0 and all(atom.nonnegative for atom in m) for m, c in size.terms.items()):
        return True
    if not effort:
        return False
    steps = _proof_steps.get() or iter(range(MAX_PROOF_STEPS, 0, -1))
    token = _proof_steps.set(steps)
    try:
        lows = _relaxed(size, False) if next(steps, 0) else ()
        return any(is_nonnegative(low, effort - 1) for low in lows)
    finally:
        _proof_steps.reset(token)


def _relaxed(size: Size, upper: bool) -> Iterator[Size]:
    """Bounds on `size`, each with its first bounded atom traded for a limit."""
    for monomial, factor in terms(size).items():
        for at, atom in enumerate(monomial):
            others = monomial[:at] + monomial[at + 1 :]
            limits = atom.limits(upper == (factor > 0))
            if limits and all(other.nonnegative for other in others):
                rest = _collect([(others, factor)])
                yield from (size + rest * (limit - atom.dim) for limit in limits)
                return


def split_multiple(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Returns `(q, r)` with `size == q * divisor + r`, where `q` takes the terms that divide."""
    if len(terms(divisor)) != 1:
        return _split_by_polynomial(size, divisor)
    [(atoms, scale)] = terms(divisor).items()
    whole, left = [], []
    for monomial, factor in terms(size).items():
        rest = _without(monomial, atoms)
        if rest is not None and factor % scale == 0:
            whole.append((rest, factor // scale))
        else:
            left.append((monomial, factor))
    return _collect(whole), _collect(left)


def _split_by_polynomial(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Long division that takes only the steps which cancel a whole multiple of `divisor`."""
    lead = max(terms(divisor), key=lambda monomial: (len(monomial), monomial))
    candidates, _ = split_multiple(size, Dim({lead: terms(divisor)[lead]}))
    quotient: Size = 0
    for term in terms(candidates).items():
        step = _collect([term])
        if terms(step * divisor).keys() <= terms(size).keys():
            quotient, size = quotient + step, size - step * divisor
    return quotient, size


def _without(monomial: Monomial, atoms: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in atoms:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _floor_divide(size: Size, divisor: Size) -> Size:
    if divisor == 0:
        raise ShapeError(f"the dim expression {size} is divided by zero")
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    if isinstance(divisor, int) and divisor < 0:
        return -size // -divisor
    whole, rest = split_multiple(size, divisor)
    if rest == 0 or (is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest)):
        return whole
    if isinstance(divisor, int):
        if isinstance(rest, int):
            return whole + rest // divisor
        if (inner := _shifted(rest, "//")) is not None:
            merged = inner.right * divisor
            if all(abs(factor) <= MAX_MERGED_FACTOR for factor in terms(merged).values()):
                return whole + (inner.left + rest.terms.get((), 0) * inner.right) // merged
        # (6a + b) // 12 is (a + b // 6) // 2, which is simpler when b // 6 is.
        shared = sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True)
        is_costly = len(shared) > MAX_SHARED_FACTORS and any(binary_ops(rest))
        for common in () if is_costly else shared:
            if not any(binary_ops(reduced := rest // common)):
                return whole + reduced // (divisor // common)
    return whole + BinaryOp("//", rest, divisor).dim


def _modulo(size: Size, divisor: Size) -> Size:
    quotient = _floor_divide(size, divisor)
    if set(binary_ops(quotient)) <= set(binary_ops(size)):
        return size - quotient * divisor
    return BinaryOp("%", split_multiple(size, divisor)[1], divisor).dim


def _collect(parts: Iterable[tuple[Monomial, int]]) -> Size:
    merged: dict[Monomial, int] = {}
    for monomial, factor in parts:
        merged[monomial] = merged.get(monomial, 0) + factor
    if 0 in merged.values():
        merged = {monomial: factor for monomial, factor in merged.items() if factor}
    return Dim(merged) if any(merged) else merged.get((), 0)


def _bracketed(size: Size) -> str:
    return str(size) if isinstance(size, int) or size.atom else f"({size})"


FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "//": _floor_divide,
    "%": _modulo,
    "min": minimum,
    "max": maximum,
}


def substitute(size: Size, values: Mapping[Unknown, Size]) -> Size:
    """`size` with some of its unknowns replaced, simplified again."""

    def replaced(atom: Atom) -> Size:
        if atom.unknowns.isdisjoint(values):
            return atom.dim
        if isinstance(atom, BinaryOp):
            left, right = substitute(atom.left, values), substitute(atom.right, values)
            return FUNCTIONS[atom.function](left, right)
        assert isinstance(atom, Unknown)
        return values[atom]

    if isinstance(size, int):
        return size
    return total(product(map(replaced, m)) * factor for m, factor in size.terms.items())


def evaluate(size: Size, dims: Mapping[str, int]) -> int:
    """The value of `size` for the given named dims."""
    if isinstance(size, int):
        return size
    result = 0
    for monomial, factor in size.terms.items():
        for atom in monomial:
            if isinstance(atom, BinaryOp):
                left, right = evaluate(atom.left, dims), evaluate(atom.right, dims)
                if right == 0 and atom.function in ("//", "%"):
                    raise ShapeError(f"the dim expression {atom} is divided by zero")
                factor *= int(FUNCTIONS[atom.function](left, right))
            else:
                assert isinstance(atom, Symbol)
                factor *= dims[atom.name]
        result += factor
    return result


def estimate(size: Size) -> int:
    """A guess at a size, for choosing between schedules."""
    if isinstance(size, int):
        return size
    try:
        return max(int(substitute(size, dict.fromkeys(unknowns(size), TYPICAL_DIM))), 1)
    except ShapeError:
        return TYPICAL_DIM
