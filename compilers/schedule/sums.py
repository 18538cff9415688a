"""Names long sums of dims, such as the offsets in a concatenation of many inputs.

A kernel is then given one number, where it would be given every dim in the sum.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from graphcore.ir import Size, dims

MAX_UNNAMED_TERMS = 4


class NamedSums:
    def __init__(self, taken: Collection[str]) -> None:
        self._prefix = "sum"
        while any(name.startswith(self._prefix) for name in taken):
            self._prefix += "_"
        self.definitions: dict[str, Size] = {}

    def short(self, size: Size) -> Size:
        """Returns `size`, or if it is long a new dim that stands for it."""
        if len(dims.terms(size)) <= MAX_UNNAMED_TERMS:
            return size
        self.definitions[name := f"{self._prefix}{len(self.definitions)}"] = size
        return dims.Symbol(name).dim

    def completed(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Returns a call's dims, with the value of each sum."""
        known = dict(sizes)
        for name, size in self.definitions.items():
            known[name] = dims.evaluate(size, known)
        return known
