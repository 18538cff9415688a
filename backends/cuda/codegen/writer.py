"""Builds C text: declarations, and control flow as `with` blocks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager


class Writer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._numbers = itertools.count()

    @property
    def text(self) -> str:
        return "".join(self._lines)

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text + "\n")

    def fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def let(self, kind: str, expression: str, stem: str = "v") -> str:
        """Names a value."""
        name = self.fresh(stem)
        self.line(f"const {kind} {name} = {expression};")
        return name

    @contextmanager
    def block(self, header: str, end: str = "") -> Iterator[None]:
        self.line(f"{header} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + end)

    @contextmanager
    def loop(self, stem: str, start: str, stop: str, step: str) -> Iterator[str]:
        at = self.fresh(stem)
        with self.block(f"for (i64 {at} = {start}; {at} < {stop}; {at} += {step})"):
            yield at
