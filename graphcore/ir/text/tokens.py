"""The tokens of a line of the text form, and the names and sizes that they spell."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from graphcore.ir import dims, limits
from graphcore.ir.dims import Size, Symbol
from graphcore.ir.dtypes import SHORT_NAMES
from graphcore.ir.spec import TensorSpec, as_size

Item = TypeVar("Item")

MAX_SHOWN = 40
"""The characters of a token that an error shows."""

MAX_DIGITS = 20
"""Those of the largest 64-bit integer."""

_TOKEN = re.compile(
    r"""\s*+(?:\#.*)?+(
        %?"(?:[^"\\]++|\\.)*+" | %[\w.]+ | 0x[0-9a-fA-F]+
        | (?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]+)? | \w+ | // | [<=]= | \S |
    )""",
    re.VERBOSE,
)
_DTYPES = {name: dtype for dtype, name in SHORT_NAMES.items()}


class TextError(Exception):
    """A fault at a column of a line. The parser adds the file and the line."""

    def __init__(self, message: str, column: int) -> None:
        self.message, self.column = message, column


class Tokens:
    """A cursor. `next` is the token at `column`, and is empty at the end of the line."""

    def __init__(self, line: str) -> None:
        self.line, self._depth = line, 0
        self.seek(0)

    def seek(self, position: int) -> None:
        match = _TOKEN.match(self.line, position)
        assert match, "the empty token always matches"
        self.next: str = match[1]
        self.column = match.start(1)

    def take(self) -> str:
        if not (token := self.next):
            self.fail("more")
        self.seek(self.column + len(token))
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, *tokens: str) -> str:
        if self.next not in tokens:
            self.fail(" or ".join(tokens))
        return self.take()

    def fail(self, expected: str) -> NoReturn:
        found = self.next[:MAX_SHOWN] + "..." * (len(self.next) > MAX_SHOWN)
        shown = found if found.isprintable() else ascii(found)
        raise TextError(f"expected {expected}, found {shown or 'nothing'}", self.column)

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > limits.MAX_NESTING:
            raise TextError(f"it nests too deeply: the limit is {limits.MAX_NESTING}", self.column)
        yield
        self._depth -= 1

    def sequence(
        self, item: Callable[[], Item], until: str | None = None, most: int = limits.MAX_NODES
    ) -> list[Item]:
        if until and self.accept(until):
            return []
        items = [item()]
        while self.accept(","):
            if len(items) == most:
                raise TextError(f"the list is too long: the limit is {most:,}", self.column)
            items.append(item())
        if until:
            self.expect(until)
        return items

    def per_axis(self, item: Callable[[], Item]) -> tuple[Item, ...]:
        """A list in brackets, which is no longer than a shape may be."""
        self.expect("[")
        with self.nested():
            return tuple(self.sequence(item, until="]", most=limits.MAX_RANK))

    def text(self, prefix: str = "") -> str:
        """A string, as JSON writes one."""
        quoted = self.next.removeprefix(prefix)
        try:
            value = json.loads(quoted, strict=False) if quoted.startswith('"') else None
        except ValueError:
            self.fail("a quoted name, with JSON's escapes")
        if not isinstance(value, str):
            self.fail("a quoted name")
        self.take()
        return value

    def integer(self) -> int:
        if not (self.next.isascii() and self.next.isdigit() and len(self.next) <= MAX_DIGITS):
            self.fail("a whole number of 64 bits")
        return int(self.take())

    def spec(self) -> TensorSpec:
        dtype = _DTYPES[self.expect(*_DTYPES)]
        spec = TensorSpec(self.per_axis(self.size), dtype)
        limits.check_spec(spec)
        return spec

    def size(self) -> Size:
        terms = [self._term()]
        while self.next in ("+", "-"):
            terms.append(self._term() if self.take() == "+" else -self._term())
            limits.check("the number of terms in a size", len(terms), limits.MAX_DIM_TERMS)
        return limits.checked_size(dims.total(terms)) if len(terms) > 1 else terms[0]

    def _term(self) -> Size:
        size = self._factor()
        while self.next in ("*", "//", "%"):
            operator, right = self.take(), self._factor()
            limits.check_product(size, right)
            size = size * right if operator == "*" else dims.FUNCTIONS[operator](size, right)
            limits.checked_size(size)
        return size

    def _factor(self) -> Size:
        if self.next[:1].isdigit():
            return limits.checked_size(self.integer())
        if self.next.startswith('"'):
            return limits.checked_size(as_size(self.text()))
        if self.next.isidentifier() and self.next not in ("min", "max"):
            return limits.checked_size(Symbol(self.take()).dim)
        if self.next not in ("-", "(", "min", "max"):
            self.fail("a size")
        with self.nested():
            if self.accept("-"):
                return -self._factor()
            function = None if self.next == "(" else dims.FUNCTIONS[self.take()]
            self.expect("(")
            size = self.size()
            if function:
                self.expect(",")
                size = limits.checked_size(function(size, self.size()))
            self.expect(")")
            return size
