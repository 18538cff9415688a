"""Reads a module from the text form that `printer` writes."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

import numpy as np

from graphcore.ir import dims, ops
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Size, Symbol
from graphcore.ir.dtypes import SHORT_NAMES
from graphcore.ir.errors import GraphError, InvalidModuleError
from graphcore.ir.module import Group, Member, Module
from graphcore.ir.node import Node, ancestry
from graphcore.ir.printer import TYPE_ATTRS
from graphcore.ir.source import Source, attributed_to
from graphcore.ir.spec import Literal, TensorSpec, resolve_shape

Item = TypeVar("Item")

_TOKEN = re.compile(r'#.*|%[\w.]+|"(?:[^"\\]|\\.)*"|\d+(?:\.\d*)?(?:e[-+]?\d+)?|\w+|//|[<=]=|\S')
_DTYPES = {name: dtype for dtype, name in SHORT_NAMES.items()}
_WORDS = {"true": True, "false": False, "inf": np.inf, "nan": np.nan}


def parse_module(text: str, file: str = "<text>") -> Module:
    """Raises `InvalidModuleError`, with the line and the column, if `text` is not a module."""
    parser = _Parser(file)
    for number, line in enumerate(text.splitlines(), start=1):
        source = Source(file, number, "<module>")
        try:
            with attributed_to(source):
                parser.read_line(line, number)
        except InvalidModuleError:
            raise
        except (GraphError, TypeError, ValueError, OverflowError) as error:
            raise InvalidModuleError(f"{file}:{number}: {error.args[0]}", source) from error
    return parser.finish()


class _Parser:
    def __init__(self, file: str) -> None:
        self.file = file
        self.nodes: dict[str, Node] = {}
        self.outputs: list[Node] | None = None
        self.updates: dict[Node, Node] = {}
        self.constraints: list[Constraint] = []
        self.groups: list[Group] = []

    def finish(self) -> Module:
        if self.outputs is None:
            raise InvalidModuleError(f"{self.file}: there is no return line")
        whole = Module.of(self.nodes.values())
        return replace(
            whole,
            nodes=tuple(ancestry(self.nodes.values())),
            outputs=tuple(self.outputs),
            updates=self.updates,
            constraints=tuple(dict.fromkeys([*self.constraints, *whole.constraints])),
            groups=tuple(self.groups) or None,
        )

    def read_line(self, line: str, number: int) -> None:
        tokens = [(m[0], m.start()) for m in _TOKEN.finditer(line) if not m[0].startswith("#")]
        self.tokens = [("", len(line)), *reversed(tokens)]
        self.number = number
        if self.accept("return"):
            self.outputs = self.sequence(self.reference) if self.next else []
        elif self.accept("update"):
            variable = self.reference()
            self.expect("=")
            self.updates[variable] = self.reference()
        elif self.accept("assume"):
            left, relation, right = self.size(), self.expect("==", "<="), self.size()
            self.constraints.append(Constraint(left, relation, right, "an assumption is broken"))
        elif self.accept("kernel"):
            self.groups.append(tuple(self.sequence(lambda: Member(self.reference(), self.attr()))))
        elif self.next:
            if not self.next.startswith("%") or self.next in self.nodes:
                self.fail("a statement, or a new %name")
            name = self.take()
            self.expect("=")
            self.nodes[name] = self.definition()
        if self.next:
            self.fail("the end of the line")

    def definition(self) -> Node:
        if self.accept("@"):
            self.refuse(f"the op {self.take()}")
        if self.next not in ops.BY_NAME:
            self.fail("the name of an op")
        op = ops.BY_NAME[self.take()]
        attrs: dict[str, Any] = {}
        operands: list[Any] = []
        if "name" in op.attr_names:
            attrs["name"] = self.attr()
        elif "value" in op.attr_names:
            attrs["value"] = self.literal()
        elif self.next not in ("", "{", ":"):
            operands = self.sequence(
                lambda: self.reference() if "%" in self.next else self.literal()
            )
        if self.accept("{"):
            attrs.update(self.sequence(self.named_attr, until="}"))
        spec = self.spec() if self.accept(":") else None
        for name in set(op.attr_names) & {*TYPE_ATTRS, "value"}:
            if spec is None:
                self.fail(f"the type, which {op} needs")
            if name == "value":
                array = np.array(attrs[name], spec.dtype)
                attrs[name] = Literal(
                    array if op is ops.full else array.reshape(resolve_shape(spec.shape, {}))
                )
            else:
                attrs[name] = getattr(spec, name)
        node = op(*operands, **attrs)
        if spec not in (None, node.spec):
            self.fail(f"the type {node.spec}")
        return node

    def reference(self) -> Node:
        if self.next not in self.nodes:
            self.fail("the name of an earlier node")
        return self.nodes[self.take()]

    def spec(self) -> TensorSpec:
        dtype = _DTYPES[self.expect(*_DTYPES)]
        self.expect("[")
        return TensorSpec(self.sequence(self.size, until="]"), dtype)

    def named_attr(self) -> tuple[str, Any]:
        name = self.take()
        self.expect("=")
        return name, self.attr()

    def attr(self) -> Any:
        if self.accept("["):
            return tuple(self.sequence(self.attr, until="]"))
        if self.next.startswith('"'):
            return json.loads(self.take())
        if self.accept("@"):
            self.refuse(f"the gradient of {self.take()}")
        unsigned = self.tokens[-2][0] if self.next == "-" else self.next
        is_float = unsigned[:1].isdigit() and not unsigned.isdigit()
        return self.literal() if is_float or unsigned in _WORDS else self.size()

    def literal(self) -> Any:
        if self.accept("["):
            return self.sequence(self.literal, until="]")
        if self.accept("-"):
            return -self.literal()
        if self.next in _WORDS:
            return _WORDS[self.take()]
        if not self.next[:1].isdigit():
            self.fail("a number")
        return int(self.take()) if self.next.isdigit() else float(self.take())

    def size(self) -> Size:
        size = self.term()
        while self.next in ("+", "-"):
            size = size + self.term() if self.take() == "+" else size - self.term()
        return size

    def term(self) -> Size:
        size = self.factor()
        while self.next in ("*", "//", "%"):
            operator, right = self.take(), self.factor()
            size = size * right if operator == "*" else dims.FUNCTIONS[operator](size, right)
        return size

    def factor(self) -> Size:
        if self.accept("-"):
            return -self.factor()
        if self.accept("("):
            size = self.size()
            self.expect(")")
            return size
        if self.next in ("min", "max"):
            function = dims.FUNCTIONS[self.take()]
            self.expect("(")
            return function(*self.sequence(self.size, until=")"))
        if self.next.isdigit():
            return int(self.take())
        if self.next.startswith('"'):
            return Symbol(json.loads(self.take())).dim
        if not self.next.isidentifier():
            self.fail("a size")
        return Symbol(self.take()).dim

    def sequence(self, item: Callable[[], Item], until: str | None = None) -> list[Item]:
        if until and self.accept(until):
            return []
        items = [item()]
        while self.accept(","):
            items.append(item())
        if until:
            self.expect(until)
        return items

    @property
    def next(self) -> str:
        return self.tokens[-1][0]

    def take(self) -> str:
        if not self.next:
            self.fail("more")
        return self.tokens.pop()[0]

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, *tokens: str) -> str:
        if self.next not in tokens:
            self.fail(" or ".join(tokens))
        return self.take()

    def fail(self, expected: str) -> NoReturn:
        found, column = self.tokens[-1]
        place = f"{self.file}:{self.number}:{column + 1}"
        raise InvalidModuleError(f"{place}: expected {expected}, found {found or 'nothing'}")

    def refuse(self, what: str) -> NoReturn:
        place = f"{self.file}:{self.number}"
        raise InvalidModuleError(f"{place}: {what} is a Python function, which text cannot carry")
