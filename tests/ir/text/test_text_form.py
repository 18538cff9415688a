"""The printer and the parser, each against the other."""

import random
import re
import textwrap

import numpy as np
import pytest

from graphcore.errors import BoundsError, InvalidModuleError
from graphcore.ir import Literal, Module, dtypes, ops
from graphcore.ir.dims import Symbol
from graphcore.ir.text.parser import parse_module
from graphcore.ir.text.printer import format_module

MODULE = textwrap.dedent("""\
    %x = input "x" : f32[n, 4]
    %ids = input "ids" : i32[m]
    %layer.w = variable "layer.w" : f32[4, 2]
    %0 = constant [[1, -2], [3, 4]] : i8[2, 2]
    %1 = full true : bool[n]
    %2 = iota {axis=0} : i64[n, 4]
    %3 = dim {size=(n // 2) + 1} : i64[]
    %4 = mul %x, -0.0 : f32[n, 4]
    %5 = less inf, %4 : bool[n, 4]
    %6 = where %5, nan, %x : f32[n, 4]
    %7 = cast %6 : bf16[n, 4]
    %8 = contract %x, %layer.w {subscripts="ab,bc->ac"} : f32[n, 2]
    %9 = softmax %8 {axes=[1]} : f32[n, 2]
    %10 = reshape %9 : f32[2*n]
    %11 = slice %10 {starts=[2*n - 1], steps=[-1]} : f32[min(2*n, 3)]
    %12 = check_index %ids {size=n, what="the index", wrap=true} : i64[m]
    %13 = gather %x, %12 {axes=[0]} : f32[m, 4]
    %14 = windows %13 {dilations=[1], sizes=[2], steps=[2]} : f32[m, 2, 2]
    %15 = argsort %14 {axis=0, count=m, descending=false} : i64[m, 2, 2]
    %16 = conform %13 {op="add"} : f32[n, 4]
    %17 = neg %layer.w : f32[4, 2]
    assume m == n
    kernel %4[0, 1], %5[0, 1]
    kernel %8[]
    update %layer.w = %17
    return %0, %1, %11, %15
""")


def reread(*outputs):
    return parse_module(format_module(Module.of(outputs))).outputs


def test_round_trips():
    assert format_module(parse_module(MODULE)) == MODULE


def test_types_names_and_comments_are_optional():
    terse = """
        %first = input "x" : f32[(n + n) // 2]  # A comment.

        %second = add %first, 1
        return %second
    """
    assert format_module(parse_module(terse)) == (
        '%x = input "x" : f32[n]\n%0 = add %x, 1.0 : f32[n]\nreturn %0\n'
    )


@pytest.mark.parametrize("dtype", dtypes.SHORT_NAMES, ids=str)
def test_constants_keep_their_bits(dtype):
    values = np.random.default_rng(0).integers(
        0, 2 if dtype == dtypes.BOOL else 256, 1600, np.uint8
    )
    values = values.view(dtype)
    if dtypes.is_float(dtype):
        # The last one is read wrongly from its shortest digits, if by way of float64.
        edges = [0.0, -0.0, np.inf, -np.inf, np.nan, np.uint32(0x15AE43FD).view(np.float32)]
        with np.errstate(invalid="ignore"):
            values = np.concatenate([values[values == values], np.array(edges).astype(dtype)])
    elif dtypes.is_integer(dtype):
        values = np.concatenate([values, np.array(dtypes.extremes(dtype), dtype)])
    [node] = reread(ops.constant(value=Literal(values)))
    assert node.attrs["value"] == Literal(values)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 0, 3)])
def test_scalar_and_empty_constants_keep_their_shape(shape):
    assert reread(ops.constant(value=Literal(np.zeros(shape))))[0].shape == shape


@pytest.mark.parametrize(
    "name", ["a b", 'q"\\', "#", "%x", "min", "nan", "0", "é", "a\nreturn", "."]
)
def test_names_are_opaque_text(name):
    size = Symbol(name).dim
    x, value = reread(ops.input_(name=name, shape=(size,), dtype=dtypes.BOOL), ops.dim(size=size))
    assert (x.attrs["name"], x.shape, value.attrs["size"].name) == (name, (size,), name)


def test_an_input_and_a_variable_may_share_a_name():
    attrs = {"name": "x", "shape": (), "dtype": dtypes.FLOAT32}
    nodes = reread(ops.input_(**attrs), ops.variable(**attrs))
    assert [node.op for node in nodes] == [ops.input_, ops.variable]


def test_a_constraint_keeps_its_complaint():
    text = '%x = input "x" : f32[n]\n%y = slice %x {starts=[0], steps=[1]} : f32[3]\nreturn %y'
    [constraint] = parse_module(format_module(parse_module(text))).constraints
    with pytest.raises(BoundsError, match="slice: out of range"):
        constraint.check({"n": 2})


def test_large_constants_can_be_elided():
    module = Module.of([ops.constant(value=Literal(np.arange(5)))])
    assert format_module(module, max_elements=4) == "%0 = constant [...] : i64[5]\nreturn %0\n"


def test_python_functions_are_refused_by_name():
    def relu(x):
        return x

    x = ops.input_(name="x", shape=(), dtype=dtypes.FLOAT32)
    with pytest.raises(InvalidModuleError, match="the op relu is a Python function"):
        reread(ops.UserOp(relu)(x))
    with pytest.raises(InvalidModuleError, match="the gradient of relu is a Python function"):
        reread(ops.custom_gradient(x, x, backward=relu))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y = frobnicate %x", "model.gx:2:6: expected the name of an op, found frobnicate"),
        ("%y = exp %z", "model.gx:2:10: expected the name of an earlier node, found %z"),
        ("%x = exp %x", "model.gx:2:1: expected a statement, or a new %name"),
        ("%y = exp %x : f32[5]", "expected the type f32[4]"),
        ("%y = exp %x %x", "expected the end of the line"),
        ("%y = exp %x, %x", "model.gx:2:1: exp: takes 1 operands, not 2"),
        ("%y = exp 1", "exp: needs an operand that is more than a number"),
        ("%y = not %x", "not: needs integers or bools, but got f32[4]"),
        ("%y = sum 3 {axes=[]}", "expected the name of an earlier node, found 3"),
        ("%y = sum %x", "expected the attribute axes, which sum needs"),
        ("%y = sum %x {axis=0}", "expected an attribute of sum, found axis"),
        ("%y = sum %x {axes=[0.0]}", "sum: axes cannot be [0.0]"),
        ("%y = concatenate {axis=0}", "concatenate: needs an operand"),
        ("%y = reshape %x", "expected the type, which reshape needs"),
        ("%y = reshape %x : f32[5]", "reshape: cannot make [5] of f32[4]"),
        ("%y = input 3 : f32[]", "expected a quoted name"),
        ('%y = input "y" : c64[]', "expected bool or i8"),
        ('%y = input "y" : f32[4 // 0]', "divided by zero"),
        ('%y = input "x" : f32[]', "there are two inputs named 'x'"),
        ("%y = constant [1.5] : i32[1]", "a value does not fit in i32[1]"),
        ("%y = constant [300] : i8[1]", "300"),
        ("%y = constant [1, 2] : i32[2, 1]", "the values do not have the shape [2, 1]"),
        ("%y = constant [...] : i32[9]", "expected a number, found ."),
        pytest.param("%y = constant " + "[" * 5000, "nests too deeply", id="deep"),
        ("update %x = %x", "is updated, but is no variable"),
        ("return", "model.gx:3:1: expected nothing after the return line"),
    ],
)
def test_errors_say_what_and_where(line, message):
    with pytest.raises(InvalidModuleError, match=re.escape(message)):
        parse_module(f'%x = input "x" : f32[4]\n{line}\nreturn %x', "model.gx")


def test_needs_a_return_line():
    with pytest.raises(InvalidModuleError, match="there is no return line"):
        parse_module("")


def test_damaged_text_is_refused_or_is_another_module():
    tokens = re.findall(r'"[^"]*"|[%\w.]+|\s+|.', MODULE)
    chooser, refused = random.Random(0), 0
    for _ in range(1000):
        damaged = list(tokens)
        damaged[chooser.randrange(len(tokens))] = chooser.choice([*tokens, ""])
        try:
            text = format_module(parse_module("".join(damaged)))
        except InvalidModuleError:
            refused += 1
        else:
            assert format_module(parse_module(text)) == text
    assert refused > 500
