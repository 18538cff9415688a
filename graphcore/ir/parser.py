"""Reads a module from the text form that `printer` writes."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, TypeVar, get_args, get_origin

import numpy as np

from graphcore.ir import dims, dtypes, ops
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Dim, Size, Symbol
from graphcore.ir.dtypes import SHORT_NAMES
from graphcore.ir.errors import DTypeError, GraphError, InvalidModuleError, ShapeError
from graphcore.ir.module import Group, Member, Module
from graphcore.ir.node import Node, ancestry
from graphcore.ir.op import Op
from graphcore.ir.printer import BARE_ATTRS, TYPE_ATTRS, format_attr
from graphcore.ir.source import Source, attributed_to
from graphcore.ir.spec import Literal, TensorSpec, as_size
from graphcore.ir.verifier import verify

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
        except RecursionError:
            raise InvalidModuleError(f"{file}:{number}: it nests too deeply", source) from None
    return parser.finish()


def _literal(numbers: Any, spec: TensorSpec, scalar: bool) -> Literal:
    """Floats may round, but nothing is truncated."""
    with np.errstate(over="ignore"):
        array = np.array(numbers, spec.dtype)
    if not dtypes.is_float(spec.dtype) and array.tolist() != numbers:
        raise DTypeError(f"a value does not fit in {spec}")
    shape = () if scalar else spec.shape
    # Nested lists cannot show the sizes that follow a 0.
    if array.shape != shape and (array.size or array.shape != shape[: array.ndim]):
        raise ShapeError(f"the values do not have the shape {list(shape)}")
    return Literal(array.reshape([int(size) for size in shape]))


def _full(number: Any, spec: TensorSpec) -> Node:
    return ops.full(value=_literal(number, spec, scalar=True), shape=spec.shape)


def _is_of_type(value: Any, annotation: Any) -> bool:
    """Whether an attribute is what its op's type rule declares."""
    if get_origin(annotation) is tuple:
        item = get_args(annotation)[0]
        return isinstance(value, tuple) and all(_is_of_type(each, item) for each in value)
    if annotation == Size:
        return type(value) in (int, Dim)
    return type(value) is annotation or annotation not in (int, bool, str)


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
        # An op's own constraint has the better complaint.
        own = {need: need for need in whole.constraints}
        needs = (own.get(need, need) for need in [*self.constraints, *own])
        module = replace(
            whole,
            nodes=tuple(ancestry(self.nodes.values())),
            outputs=tuple(self.outputs),
            updates=self.updates,
            constraints=tuple(dict.fromkeys(needs)),
            groups=tuple(self.groups) or None,
        )
        verify(module, trusted=set(module.nodes))
        return module

    def read_line(self, line: str, number: int) -> None:
        tokens = [(m[0], m.start()) for m in _TOKEN.finditer(line) if not m[0].startswith("#")]
        self.tokens = [("", len(line)), *reversed(tokens)]
        self.number = number
        if self.outputs is not None and self.next:
            self.fail("nothing after the return line")
        if self.accept("return"):
            self.outputs = self.sequence(self.reference) if self.next else []
        elif self.accept("update"):
            if self.nodes.get(self.next) in self.updates:
                self.fail("a variable that is not yet updated")
            variable = self.reference()
            self.expect("=")
            self.updates[variable] = self.reference()
        elif self.accept("assume"):
            left, relation, right = self.size(), self.expect("==", "<="), self.size()
            self.constraints.append(Constraint(left, relation, right, "an assumption is broken"))
        elif self.accept("kernel"):
            self.groups.append(tuple(self.sequence(lambda: Member(self.reference(), self.axes()))))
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
            attrs["name"] = self.text()
        elif "value" in op.attr_names:
            attrs["value"] = self.literal()
        elif self.next not in ("", "{", ":"):
            operands = self.sequence(lambda: self.operand(op))
        if self.accept("{"):
            attrs.update(self.sequence(lambda: self.named_attr(op), until="}"))
        spec = self.spec() if self.accept(":") else None
        for name in set(op.attr_names) & {*TYPE_ATTRS, "value"}:
            if spec is None:
                self.fail(f"the type, which {op} needs")
            if name == "value":
                attrs[name] = _literal(attrs[name], spec, scalar=op is ops.full)
            else:
                attrs[name] = getattr(spec, name)
        if missing := set(op.attr_names) - attrs.keys():
            self.fail(f"the attribute {min(missing)}, which {op} needs")
        if like := [x.spec for x in operands if isinstance(x, Node)]:
            operands = [x if isinstance(x, Node) else _full(x, like[-1]) for x in operands]
        node = op(*operands, **attrs)
        if spec not in (None, node.spec):
            self.fail(f"the type {node.spec}")
        return node

    def operand(self, op: Op) -> Any:
        is_number = isinstance(op, ops.Elementwise) and not self.next.startswith("%")
        return self.literal() if is_number else self.reference()

    def reference(self) -> Node:
        if self.next not in self.nodes:
            self.fail("the name of an earlier node")
        return self.nodes[self.take()]

    def spec(self) -> TensorSpec:
        dtype = _DTYPES[self.expect(*_DTYPES)]
        self.expect("[")
        return TensorSpec(self.sequence(self.size, until="]"), dtype)

    def named_attr(self, op: Op) -> tuple[str, Any]:
        if self.next not in op.attr_names or self.next in (*TYPE_ATTRS, *BARE_ATTRS):
            self.fail(f"an attribute of {op}")
        name = self.take()
        self.expect("=")
        value = self.attr()
        if not _is_of_type(value, inspect.get_annotations(op.type_rule, eval_str=True).get(name)):
            raise DTypeError(f"{op}: {name} cannot be {format_attr(value)}")
        return name, value

    def text(self) -> str:
        if not self.next.startswith('"'):
            self.fail("a quoted name")
        return str(json.loads(self.take()))

    def axes(self) -> tuple[int, ...]:
        self.expect("[")
        return tuple(self.sequence(lambda: int(self.take()), until="]"))

    def attr(self) -> Any:
        if self.accept("["):
            return tuple(self.sequence(self.attr, until="]"))
        if self.next.startswith('"'):
            return self.text()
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
            return as_size(self.text())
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
