"""A state update means what its sequence number and its function say, whatever the ids."""

from dataclasses import replace

import pytest

import graphcore as gx
from graphcore.ir import Module, ops, state_updates
from graphcore.ir.node import ancestry
from graphcore.ir.text.parser import parse_module
from graphcore.ir.text.printer import format_module

HEAD = '%x = input "x" : i64[]\n%v = variable "v" : i64[]\n'
FIRST = "%a = mul %v, 10\n%first = with_update %x, %v, %a\n"
TAIL = 'state %v = 1\nreturn {"second": %second, "first": %first}\n'


def left_in_v(path):
    g = gx.load(path)
    g.compile(backend="numpy")(x=0)
    return g.tensor("v").get()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (FIRST + "%b = add %v, 2\n%second = with_update %x, %v, %b\n", 12),
        ("%b = add %v, 2\n" + FIRST + "%second = with_update %x, %v, %b\n", 3),
        ("%b = add %v, 2\n" + FIRST + "%c = add %b, %v\n%second = with_update %x, %v, %c\n", 13),
        (FIRST + "%b = add %v, 2\n%c = add %b, %v\n%second = with_update %b, %v, %c\n", 13),
        (FIRST + "%second = with_update %v, %v, %a\n", 10),
    ],
)
def test_the_order_of_the_lines_says_which_value_is_read(tmp_path, lines, expected):
    (tmp_path / "a.gx").write_text(HEAD + lines + TAIL)
    gx.load(tmp_path / "a.gx").save(tmp_path / "b.gx")
    assert (left_in_v(tmp_path / "a.gx"), left_in_v(tmp_path / "b.gx")) == (expected, expected)


def test_text_order_needs_no_help_from_the_order_of_the_nodes():
    x = ops.input_(name="x", shape=(), dtype="int64")
    v = ops.variable(name="v", shape=(), dtype="int64")
    later, outside = v + x, v * x
    first = ops.with_update(x, v, v * 10)
    second = ops.with_update(x, v, later - outside, outside)
    nodes = state_updates.in_text_order(ancestry([later, second, first]))
    text = format_module(replace(Module.of([second, first]), nodes=tuple(nodes)))
    bodies = map(state_updates.body, state_updates.among(parse_module(text).nodes))
    assert [[node.op.name for node in body] for body in bodies] == [["mul"], ["add", "sub"]]


def test_takes_three_operands_in_a_text():
    with pytest.raises(gx.GraphError, match="takes three operands"):
        parse_module(HEAD + "%y = with_update %x, %v, %x, %x\nreturn %y")
