"""Tracks which of a kernel's values a code generator has worked out, at one place in the loops."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, Self, TypeVar

from graphcore.compilers.kernels import kir
from graphcore.ir.dims import Unknown

Number = TypeVar("Number")
Result = TypeVar("Result")


class BaseScope(ABC, Generic[Number, Result]):
    """The axes that are bound so far, and the values that have been worked out from them.

    A backend says how to emit one value, one store and one check.
    """

    def __init__(self) -> None:
        self.numbers: dict[Unknown, Number] = {}
        self.known: dict[kir.Value, Result] = {}

    def bound(self, axes: Iterable[Unknown], numbers: Iterable[Number]) -> Self:
        """Returns the scope inside loops over `axes`."""
        inner = copy.copy(self)
        inner.numbers = self.numbers | dict(zip(axes, numbers, strict=True))
        inner.known = dict(self.known)
        return inner

    def hoist(self, values: Iterable[kir.Value]) -> None:
        """Works out now whatever part of `values` can be, so that inner loops need not."""
        for value in kir.reachable(values, through_reductions=False, known=self.known):
            if value.varies <= self.numbers.keys():
                self.known[value] = self._computed(value)

    def value(self, value: kir.Value) -> Result:
        if value not in self.known:
            for each in kir.reachable([value], through_reductions=False, known=self.known):
                self.known[each] = self._computed(each)
        return self.known[value]

    def run(self, statements: Sequence[kir.Store | kir.Check]) -> None:
        """Emits neighbouring statements, with all their loads before the first store."""
        for value in kir.needs(statements):
            self.value(value)
        for statement in statements:
            if isinstance(statement, kir.Store):
                self._store(statement)
            else:
                self._check(statement)

    @abstractmethod
    def _computed(self, value: kir.Value) -> Result: ...

    @abstractmethod
    def _store(self, store: kir.Store) -> None: ...

    @abstractmethod
    def _check(self, check: kir.Check) -> None: ...
