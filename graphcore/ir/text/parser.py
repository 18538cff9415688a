"""Reads the text form that `printer` writes. The text is untrusted, and nothing in it is run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn, TypeAlias, get_args, get_origin

from graphcore.errors import DTypeError, GraphError, InvalidModuleError, ShapeError, UsageError
from graphcore.ir import dims, limits, ops
from graphcore.ir.constraints import Constraint
from graphcore.ir.dims import Dim, Size
from graphcore.ir.dtypes import Array
from graphcore.ir.module import Group, Member, Module
from graphcore.ir.node import Node, ancestry
from graphcore.ir.op import Op
from graphcore.ir.region import Region
from graphcore.ir.spec import Literal, TensorSpec, TupleSpec, resolve_shape
from graphcore.ir.state_updates import TextReader
from graphcore.ir.subscripts import Subscripts
from graphcore.ir.text.document import ROLES, VERSION, Document, Holding, default_names
from graphcore.ir.text.literals import WORDS, Numbers, read_number
from graphcore.ir.text.printer import BARE_ATTRS, TYPE_ATTRS, format_attr, format_name
from graphcore.ir.text.tokens import MAX_SHOWN, TextError, Tokens
from graphcore.ir.verifier import verify, verify_operands
from graphcore.source import Source, attributed_to

Fetch: TypeAlias = Callable[[str, TensorSpec], Array]
"""Gives the array that `stored "key"` stands for, which must have the spec."""


def parse_module(text: str, file: str = "<text>") -> Module:
    """Raises `InvalidModuleError`, with the line and the column, if `text` is not a module."""
    return parse_document(text, file).module


def parse_document(text: str, file: str, fetch: Fetch | None = None) -> Document:
    parser = _Parser(file, fetch)
    try:
        for number, line in enumerate(_lines(text), start=1):
            parser = parser.read_line(line, number)
        if parser.outer:
            raise InvalidModuleError("a region has no closing brace: it is cut short")
        return parser.finish()
    except TextError as error:
        message = f"{file}:{number}:{error.column + 1}: {error.message}"
    except GraphError as error:
        at_line = error.source and error.source.file == file
        message = f"{file}{f':{error.source.line}' if error.source and at_line else ''}: "
        message += error.message
    raise InvalidModuleError(message.replace("\n", "\\n"))


def _lines(text: str) -> list[str]:
    """Splits `text` into lines. It counts them first, so a text too long is refused at once."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    limits.check("the number of lines", text.count("\n"), limits.MAX_LINES)
    nodes = len(re.findall(r"^[^\S\n]*+%", text, re.MULTILINE))
    limits.check("the number of nodes", nodes, limits.MAX_NODES)
    return text.split("\n")


@cache
def _attributes(op: Op) -> dict[str, Any]:
    """The type of each attribute that may stand in the braces of `op`."""
    types = inspect.get_annotations(op.type_rule, eval_str=True)
    named = {name: types.get(name) for name in set(op.attr_names) - {*TYPE_ATTRS, *BARE_ATTRS}}
    return named | {"of": str} if op is ops.attention_gradient else named


def _is_of_type(value: Any, annotation: Any) -> bool:
    """Whether an attribute is what its op's type rule declares."""
    if get_origin(annotation) is tuple:
        item = get_args(annotation)[0]
        return isinstance(value, tuple) and all(_is_of_type(each, item) for each in value)
    written_as = {Size: (int, Dim), float: (int, float), Subscripts: (str,)}
    return type(value) in written_as.get(annotation, (annotation,))


class _Parser:
    def __init__(
        self, file: str, fetch: Fetch | None, outer: _Parser | None = None, name: str = ""
    ) -> None:
        """Reads a file, or else the region of an `outer` one that is to be the attribute `name`."""
        self.file, self.fetch, self.outer, self.name = file, fetch, outer, name
        self.depth: int = outer.depth + 1 if outer else 0
        self.versioned, self.started = False, outer is not None
        self.regions: dict[str, Region] = {}
        """Those that wait for the next node."""
        self.nodes: dict[str, Node] = {}
        self.names: dict[Node, str] = {}
        self.outputs: dict[str, Node] | None = None
        self.updates: dict[Node, Node] = {}
        self.state_updates = TextReader()
        self.holdings: dict[Node, Holding] = {}
        self.constraints: list[Constraint] = []
        self.groups: list[Group] = []

    def finish(self) -> Document:
        if self.outputs is None:
            raise InvalidModuleError("there is no return line: it is cut short, or is no graph")
        whole = Module.of(self.nodes.values())
        # An op's own constraint has the better complaint.
        own = {need: need for need in whole.constraints}
        needs = (own.get(need, need) for need in [*self.constraints, *own])
        module = replace(
            whole,
            nodes=tuple(ancestry(self.nodes.values())),
            outputs=tuple(self.outputs.values()),
            updates=self.updates,
            constraints=tuple(dict.fromkeys(needs)),
            groups=tuple(self.groups) or None,
        )
        verify(module, trusted=set(module.nodes))
        return Document(module, list(self.outputs), self.holdings, self.names)

    def read_line(self, line: str, number: int) -> _Parser:
        """Returns the parser of the next line, which is another where a region opens or closes."""
        tokens = self.tokens = Tokens(line)
        if not tokens.next:
            return self
        start = tokens.column
        try:
            with attributed_to(Source(self.file, number, tokens.next[:MAX_SHOWN])):
                following = self.statement() or self
        except GraphError as error:
            raise TextError(error.message, start) from None
        except (ValueError, OverflowError) as error:
            raise TextError(f"a number is out of range: {error}", start) from None
        if tokens.next:
            tokens.fail("the end of the line")
        self.started = True
        return following

    def opened(self) -> _Parser:
        tokens = self.tokens
        if not tokens.next.isidentifier() or tokens.next in self.regions:
            tokens.fail("the attribute that the region is for")
        name, _ = tokens.take(), tokens.expect("{")
        limits.check("the depth of regions", self.depth + 1, limits.MAX_REGION_DEPTH)
        return _Parser(self.file, self.fetch, self, name)

    def closed(self) -> _Parser:
        if not self.outer:
            self.tokens.fail("nothing after the return line")
        self.tokens.expect("}")
        module = self.finish().module
        if module.variables or module.effects or any(x.op is ops.with_update for x in module.nodes):
            raise UsageError("a region reads only its inputs, and has no effects")
        self.outer.regions[self.name] = Region(module.inputs, module)
        return self.outer

    def statement(self) -> _Parser | None:
        tokens = self.tokens
        if self.outputs is not None:
            return self.closed()
        if tokens.accept("region"):
            return self.opened()
        if self.regions and not tokens.next.startswith("%"):
            tokens.fail("the node that the region above is for")
        if not self.started and tokens.accept("graphcore"):
            if (version := tokens.integer()) not in range(1, VERSION + 1):
                raise UsageError(
                    f"it is of format version {version}, "
                    f"but this graphcore reads up to version {VERSION}; upgrade it"
                )
            self.versioned = True
        elif tokens.accept("return"):
            self.outputs = self.returned()
        elif tokens.accept("update"):
            variable = self.reference("a variable that is not yet updated", self.updates)
            tokens.expect("=")
            self.updates[variable] = self.reference()
        elif tokens.accept("assume"):
            left, relation, right = tokens.size(), tokens.expect("==", "<="), tokens.size()
            self.constraints.append(Constraint(left, relation, right, "an assumption is broken"))
        elif tokens.accept("kernel"):
            self.groups.append(tuple(tokens.sequence(self.member)))
        elif tokens.next in ROLES:
            self.holding(tokens.take())
        else:
            self.node()
        return None

    def node(self) -> None:
        tokens, column = self.tokens, self.tokens.column
        key, name = self.label("a statement, or a new %name")
        if key in self.nodes:
            tokens.seek(column)
            tokens.fail("a statement, or a new %name")
        tokens.expect("=")
        node = self.nodes[key] = self.state_updates.read(self.definition())
        if name is not None and not node.is_tuple:
            self.names[node] = name

    def label(self, expected: str) -> tuple[str, str | None]:
        """What identifies a node in the text, and its name: `%7` has none, and `%"7"` has."""
        tokens = self.tokens
        if not tokens.next.startswith("%") or tokens.next == "%":
            tokens.fail(expected)
        if tokens.next[1:].isdigit():
            return tokens.take(), None
        name = tokens.text("%") if tokens.next[1] == '"' else tokens.take()[1:]
        return format_name(name), name

    def reference(self, expected: str = "the name of an earlier node", taken: Any = ()) -> Node:
        column = self.tokens.column
        node = self.nodes.get(self.label(expected)[0])
        if node is None or node in taken:
            self.tokens.seek(column)
            self.tokens.fail(expected)
        return node

    def returned(self) -> dict[str, Node]:
        tokens = self.tokens
        if not tokens.accept("{"):
            # A saved file's last line ends in a brace, so that it cannot be cut short unnoticed.
            nodes = tokens.sequence(self.reference) if tokens.next or self.versioned else []
            return dict(zip(default_names(len(nodes)), nodes, strict=True))
        pairs = tokens.sequence(lambda: (tokens.text(), tokens.expect(":"), self.reference()), "}")
        outputs = {name: node for name, _, node in pairs}
        if len(outputs) < len(pairs):
            raise UsageError("two outputs have the same name")
        return outputs

    def member(self) -> Member:
        return Member(self.reference(), self.tokens.per_axis(self.tokens.integer))

    def holding(self, role: str) -> None:
        tokens = self.tokens
        draw = tokens.integer() if role == "draw" else 0
        variable = self.reference("a variable that has no value yet", self.holdings)
        if variable.op is not ops.variable:
            raise UsageError(f"only a variable can be a {role}")
        array = None
        if tokens.accept("="):
            value = self.value()
            array = self.array(value, tokens.spec() if tokens.accept(":") else variable.spec)
        noted = tokens.sequence(self.noted_dim) if tokens.accept("with") else []
        self.holdings[variable] = Holding(role, array, draw, tuple(noted))

    def noted_dim(self) -> tuple[str, int]:
        name, _, size = self.tokens.text(), self.tokens.expect("="), self.tokens.integer()
        limits.checked_size(size)
        return name, size

    def value(self) -> Numbers | str:
        return self.tokens.text() if self.tokens.accept("stored") else Numbers(self.tokens)

    def array(self, value: Numbers | str, spec: TensorSpec) -> Array:
        if dims.symbols(spec.shape):
            raise ShapeError(f"values need a type of fixed sizes, not {spec}")
        if isinstance(value, Numbers):
            return value.array(resolve_shape(spec.shape, {}), spec.dtype)
        if self.fetch is None:
            raise UsageError("only a .gxb file has stored arrays")
        return self.fetch(value, spec)

    def definition(self) -> Node:
        tokens = self.tokens
        if tokens.accept("@"):
            self.refuse("the op")
        if tokens.next not in ops.BY_NAME:
            tokens.fail("the name of an op")
        op = ops.BY_NAME[tokens.take()]
        attrs: dict[str, Any] = self.regions
        self.regions = {}
        if unknown := [name for name in attrs if _attributes(op).get(name) is not Region]:
            raise UsageError(f"{op}: takes no region {unknown[0][:MAX_SHOWN]}")
        operands: list[Any] = []
        if "name" in op.attr_names:
            attrs["name"] = tokens.text()
        elif "value" in op.attr_names:
            attrs["value"] = self.value()
        elif tokens.next not in ("", "{", ":"):
            operands = tokens.sequence(lambda: self.operand(op))
        if tokens.accept("{"):
            tokens.sequence(lambda: self.named_attr(op, attrs), until="}")
        column = tokens.column
        spec = self.spec() if tokens.accept(":") else None
        for name in sorted(set(op.attr_names) & {*TYPE_ATTRS, "value"}):
            if spec is None or isinstance(spec, TupleSpec):
                tokens.fail(f"the type, which {op} needs")
            if name == "value":
                own = TensorSpec((), spec.dtype) if op is ops.full else spec
                attrs[name] = Literal(self.array(attrs[name], own))
            else:
                attrs[name] = getattr(spec, name)
        if missing := set(op.attr_names) - attrs.keys():
            tokens.fail(f"the attribute {min(missing)}, which {op} needs")
        node = _one_gradient(operands, **attrs) if "of" in attrs else _built(op, operands, attrs)
        if op is ops.all_reduce and not isinstance(spec, TupleSpec):
            node = ops.packed(ops.unpacked(node))  # Version 1 has the bucket as its value.
        if spec not in (None, node.spec):
            raise TextError(f"expected the type {node.spec}, found {spec}", column)
        return node

    def spec(self) -> TensorSpec:
        tokens = self.tokens
        return TupleSpec(tokens.sequence(tokens.spec, ")")) if tokens.accept("(") else tokens.spec()

    def operand(self, op: Op) -> Node | Numbers:
        is_number = isinstance(op, ops.Elementwise) and not self.tokens.next.startswith("%")
        return Numbers(self.tokens) if is_number else self.reference()

    def named_attr(self, op: Op, attrs: dict[str, Any]) -> None:
        name = self.tokens.next
        if name not in _attributes(op) or name in attrs:
            self.tokens.fail(f"an attribute of {op}")
        self.tokens.take()
        self.tokens.expect("=")
        attrs[name] = self.attr()
        if not _is_of_type(attrs[name], _attributes(op)[name]):
            raise DTypeError(f"{op}: {name} cannot be {format_attr(attrs[name])[:MAX_SHOWN]}")

    def attr(self) -> Any:
        tokens, column = self.tokens, self.tokens.column
        if tokens.next == "[":
            return tokens.per_axis(self.attr)
        if tokens.next.startswith('"'):
            limits.check("the length of a string", len(tokens.next), limits.MAX_ATTRIBUTE_TEXT)
            return tokens.text()
        if tokens.accept("@"):
            self.refuse("the gradient of")
        tokens.accept("-")
        first = tokens.next
        tokens.seek(column)
        is_float = first.removeprefix(".")[:1].isdigit() and not first.isdigit()
        return read_number(tokens) if is_float or first in WORDS else tokens.size()

    def refuse(self, what: str) -> NoReturn:
        name = self.tokens.take()[:MAX_SHOWN]
        raise UsageError(f"{what} {name} is a Python function, which text cannot carry")


def _built(op: Op, operands: list[Any], attrs: dict[str, Any]) -> Node:
    if like := [x.spec for x in operands if isinstance(x, Node)]:
        operands = [x if isinstance(x, Node) else _full(x, like[-1]) for x in operands]
    try:
        node = op(*operands, **attrs)
    except GraphError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError):
        # A type rule is a Python function, which takes the number and the ranks of its operands
        # for granted.
        found = ", ".join(str(x.spec) for x in operands[:MAX_SHOWN]) or "no operands"
        raise UsageError(f"{op}: cannot be applied to {found}, with these attributes") from None
    limits.check_spec(node.spec)
    verify_operands(node)
    return node


def _one_gradient(operands: list[Node], of: str, **attrs: Any) -> Node:
    """`attention_gradient` as version 1 has it: no normalisers, and a line for each."""
    if of not in (names := ("q", "k", "v")):
        raise UsageError(f"attention_gradient: of cannot be {format_attr(of)[:MAX_SHOWN]}")
    _, *normalisers = ops.unpacked(_built(ops.attention_forward, operands[2:], attrs))
    whole = _built(ops.attention_gradient, [*operands[:2], *normalisers, *operands[2:]], attrs)
    return ops.result(whole, index=names.index(of))


def _full(number: Numbers, spec: TensorSpec) -> Node:
    return ops.full(value=Literal(number.array((), spec.dtype)), shape=spec.shape)
