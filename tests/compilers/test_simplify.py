"""Each rule as text before and after. Every case is also run, both ways, on special values."""

import numpy as np
import pytest

from graphcore.backends.numpy import Interpreter
from graphcore.compilers.dead_code import dead_code
from graphcore.compilers.simplify import RULES, permute_contraction, simplify, slice_contraction
from graphcore.ir import dtypes
from graphcore.ir.spec import resolve_shape
from graphcore.ir.text.parser import parse_module
from tests.rewriting import assert_rewrites

INPUTS = """
    %x = input "x" : f32[n]
    %z = input "z" : f32[n]
    %h = input "h" : f16[n]
    %bf = input "bf" : bf16[n]
    %i = input "i" : i32[n]
    %p = input "p" : bool[n]
    %one = input "one" : f32[]
    %column = input "column" : f32[n, 1]
    %cube = input "cube" : f32[2, 3, 4]
"""
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, -3, 2049, 1e5, 3e38, 1e-40, 100, -200]
SIZES = {"n": len(SPECIAL)}

FIRES = {
    "arithmetic_of_fulls": [
        ("%a = full 2.0 : f32[n]; %e = sub %a, 1.0; power %x, %e", "%x"),
        ("%a = full 300.5 : f32[n]; cast %a : u8[n]", "full 255 : u8[n]"),
    ],
    "identity": [
        ("copy %x", "%x"),
        ("add %x, -0.0", "%x"),
        ("add 0, %i", "%i"),
        ("sub %x, 0.0", "%x"),
        ("mul 1.0, %x", "%x"),
        ("mul %bf, 1.0", "%bf"),
        ("div %x, 1.0", "%x"),
        ("power %i, 1", "%i"),
        ("or %p, false", "%p"),
        ("xor %i, 0", "%i"),
        ("shift_left %i, 0", "%i"),
        ("maximum %x, %x", "%x"),
        ("and %i, %i", "%i"),
        ("where %p, %x, %x", "%x"),
        ("%c = full true : bool[n]; where %c, %x, %z", "%x"),
        ("%c = full false : bool[n]; where %c, %x, %z", "%z"),
    ],
    "double_negation": [("%a = neg %x; neg %a", "%x"), ("%a = not %i; not %a", "%i")],
    "add_negation": [("%a = neg %z; add %a, %x", "sub %x, %z")],
    "integer_zero": [("mul %i, 0", "full 0 : i32[n]"), ("sub %i, %i", "full 0 : i32[n]")],
    "divide_by_power_of_two": [("div %x, 4.0", "mul %x, 0.25"), ("div %h, -0.5", "mul %h, -2.0")],
    "small_power": [
        ("power %x, 0.0", "full 1.0 : f32[n]"),
        ("power %h, 2.0", "mul %h, %h"),
        ("power %x, -1.0", "div 1.0, %x"),
        ("power %i, 3", "%a = mul %i, %i; mul %a, %i"),
        ("power %x, 4.0", "%a = mul %x, %x; mul %a, %a"),
    ],
    "same_type": [
        ("cast %x : f32[n]", "%x"),
        ("reshape %x : f32[n]", "%x"),
        ("broadcast %x : f32[n]", "%x"),
    ],
    "cast_through_wider": [
        ("%a = cast %h : f32[n]; cast %a : f16[n]", "%h"),
        ("%a = cast %i : i64[n]; cast %a : u8[n]", "cast %i : u8[n]"),
    ],
    "view_of_full": [
        ("%a = full 2.0 : f32[3, n]; permute %a {order=[1, 0]}", "full 2.0 : f32[n, 3]")
    ],
    "merge_reshapes": [
        ("%a = reshape %cube : f32[6, 4]; reshape %a : f32[24]", "reshape %cube : f32[24]")
    ],
    "merge_broadcasts": [
        (
            "%a = broadcast %x : f32[2, n]; broadcast %a : f32[3, 2, n]",
            "broadcast %x : f32[3, 2, n]",
        )
    ],
    "broadcast_adds_leading_axes": [
        ("%a = reshape %one : f32[1]; broadcast %a : f32[n]", "broadcast %one : f32[n]"),
        ("%a = reshape %x : f32[1, n]; broadcast %a : f32[3, n]", "broadcast %x : f32[3, n]"),
    ],
    "reshape_before_broadcast": [
        (
            "%a = broadcast %one : f32[n]; %b = reshape %a : f32[n, 1]; broadcast %b : f32[n, 3]",
            "broadcast %one : f32[n, 3]",
        ),
        (
            "%a = broadcast %column : f32[2, n, 3]; reshape %a : f32[2, n, 1, 3]",
            "%a = reshape %column : f32[1, n, 1, 1]; broadcast %a : f32[2, n, 1, 3]",
        ),
    ],
    "pad_before_reshape": [
        (
            "%a = reshape %cube : f32[6, 1, 4];"
            "pad %a {starts=[0, 0, 1], steps=[1, 1, 1]} : f32[6, 1, 7]",
            "%a = pad %cube {starts=[0, 0, 1], steps=[1, 1, 1]} : f32[2, 3, 7];"
            "reshape %a : f32[6, 1, 7]",
        ),
    ],
    "pad_before_widening": [
        (
            "%a = cast %x : i8[n]; %b = cast %a : i32[n];"
            "pad %b {starts=[1], steps=[1]} : i32[n + 1]",
            "%a = cast %x : i8[n]; %b = pad %a {starts=[1], steps=[1]} : i8[n + 1];"
            "cast %b : i32[n + 1]",
        ),
    ],
    "merge_permutes": [
        (
            "%a = permute %cube {order=[1, 2, 0]}; permute %a {order=[0, 2, 1]}",
            "permute %cube {order=[1, 0, 2]}",
        ),
        ("%a = permute %cube {order=[1, 2, 0]}; permute %a {order=[2, 0, 1]}", "%cube"),
    ],
    "merge_slices": [
        (
            "%a = slice %cube {starts=[1, 0, 3], steps=[-1, 2, -1]} : f32[2, 2, 4];"
            "slice %a {starts=[1, 1, 1], steps=[-1, 1, 2]} : f32[2, 1, 2]",
            "slice %cube {starts=[0, 2, 2], steps=[1, 2, -2]} : f32[2, 1, 2]",
        )
    ],
    "reduce_single_elements": [("max %column {axes=[1]}", "reshape %column : f32[n]")],
    "permute_contraction": [
        (
            '%a = contract %cube, %cube {subscripts="abc,adc->abd"}; permute %a {order=[2, 0, 1]}',
            'contract %cube, %cube {subscripts="abc,adc->dab"}',
        )
    ],
    "slice_contraction": [
        (
            '%a = contract %x, %z {subscripts="a,b->ab"};'
            "slice %a {starts=[0, 1], steps=[1, 2]} : f32[n, 3]",
            '%a = slice %z {starts=[1], steps=[2]} : f32[3];contract %x, %a {subscripts="a,b->ab"}',
        )
    ],
}

MUST_NOT_FIRE = [
    "mul %x, 0.0",
    "add %x, 0.0",
    "sub %x, -0.0",
    "sub 0.0, %x",
    "sub %x, %x",
    "div %x, %x",
    "div 1.0, %x",
    "div %x, 3.0",
    "div %x, 0.0",
    "div %x, inf",
    "div %h, 5.9604645e-08",
    "power 1.0, %x",
    "power %x, 0.5",
    "power %h, 3.0",
    "power %i, -1",
    "equal %x, %x",
    "shift_left 0, %i",
    "and %i, 1",
    "%a = exp %x; log %a",
    "%a = sqrt %x; mul %a, %a",
    "%a = add %x, 1.0; sub %a, 1.0",
    "%a = less %x, %z; not %a",
    "%a = cast %x : f16[n]; cast %a : f32[n]",
    "%a = cast %h : bf16[n]; cast %a : f16[n]",
    "%a = cast %x : i64[n]; cast %a : f32[n]",
    "%a = cast %i : f32[n]; cast %a : i32[n]",
    "sum %column {axes=[1]}",
    "max %x {axes=[0]}",
    "%a = full 1.0 : f32[n]; pad %a {starts=[1], steps=[1]} : f32[n + 2]",
    "%a = reshape %x : f32[n, 1]; broadcast %a : f32[n, n]",
    "%a = reshape %cube : f32[6, 4]; pad %a {starts=[1, 0], steps=[1, 1]} : f32[7, 4]",
    "%a = broadcast %x : f32[2, n]; reshape %a : f32[n, 2]",
    '%a = contract %x, %z {subscripts="a,b->ab"}; %b = permute %a {order=[1, 0]}; sub %a, %b',
]


def module_text(program):
    """`program` is lines joined by `;`. The last one is what it returns."""
    *lines, last = program.split(";")
    ending = [f"return {last}"] if last.startswith("%") else [f"%y = {last}", "return %y"]
    return "\n".join([INPUTS, *lines, *ending])


def run(program):
    module = parse_module(module_text(program))
    arrays = [
        dtypes.convert(np.resize(np.roll(SPECIAL, at), resolve_shape(x.shape, SIZES)), x.dtype)
        for at, x in enumerate(module.inputs)
    ]
    return Interpreter(module).prepare(SIZES)(arrays, [])[0].astype(float)


@pytest.mark.parametrize(("before", "after"), [case for cases in FIRES.values() for case in cases])
def test_rewrites(before, after):
    assert_rewrites([simplify, dead_code], before=module_text(before), after=module_text(after))
    old, new = run(before), run(after)
    np.testing.assert_allclose(new, old, rtol=2e-7 if before == "power %x, 4.0" else 0)
    np.testing.assert_array_equal(np.signbit(new[old == 0]), np.signbit(old[old == 0]))


@pytest.mark.parametrize("program", MUST_NOT_FIRE)
def test_leaves_alone(program):
    module = parse_module(module_text(program))
    assert simplify(module) is module


def test_every_rule_has_a_case():
    assert FIRES.keys() == {rule.name for rule in (*RULES, permute_contraction, slice_contraction)}


def test_a_deleted_view_leaves_its_constraint_behind():
    assert_rewrites(
        [simplify, dead_code],
        before="""
            %x = input "x" : f32[n]
            %a = reshape %x : f32[2, 3]
            %y = reshape %a : f32[n]
            return %y
        """,
        after="""
            %x = input "x" : f32[n]
            assume n == 6
            assume 6 == n
            return %x
        """,
    )
