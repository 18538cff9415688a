import pytest

from graphcore.compilers.constant_folding import MAX_FOLDED_BYTES, constant_folding
from graphcore.compilers.dead_code import dead_code
from graphcore.ir import ops
from graphcore.ir.text.parser import parse_module
from tests.rewriting import assert_rewrites, assert_unchanged

FOLD = [constant_folding, dead_code]


def test_folds_up_to_the_first_input():
    assert_rewrites(
        FOLD,
        before="""
            %x = input "x" : f32[2]
            %c = constant [[1.0, 2.0], [3.0, 4.0]] : f32[2, 2]
            %row = constant [1.0, -1.0] : f32[2]
            %rows = broadcast %row : f32[2, 2]
            %signed = mul %c, %rows
            %total = sum %signed {axes=[0]}
            %y = add %x, %total
            return %y
        """,
        after="""
            %x = input "x" : f32[2]
            %total = constant [4.0, -6.0] : f32[2]
            %y = add %x, %total
            return %y
        """,
    )


def test_one_value_everywhere_becomes_a_full_at_any_size():
    assert_rewrites(
        FOLD,
        before="""
            %c = constant [2.0, -2.0] : f32[2]
            %same = abs %c
            %zeros = mul %c, 0.0
            %big = full 3.0 : f32[n, 1000000]
            %root = mul %big, %big
            return %same, %zeros, %root
        """,
        after="""
            %same = full 2.0 : f32[2]
            %zeros = constant [0.0, -0.0] : f32[2]
            %root = full 9.0 : f32[n, 1000000]
            return %same, %zeros, %root
        """,
    )


def test_folding_rounds_and_wraps_as_running_does():
    assert_rewrites(
        FOLD,
        before="""
            %h = constant [2048.0, 60000.0] : f16[2]
            %a = add %h, 1.0
            %b = add %a, %a
            %i = constant [127, 7] : i8[2]
            %c = add %i, 1
            %d = floor_div %i, 0
            return %b, %c, %d
        """,
        after="""
            %b = constant [4096.0, inf] : f16[2]
            %c = constant [-128, 8] : i8[2]
            %d = full 0 : i8[2]
            return %b, %c, %d
        """,
    )


@pytest.mark.parametrize(("extra", "op"), [(0, ops.constant), (1, ops.pad)])
def test_stops_at_the_size_cap(extra, op):
    module = parse_module(f"""
        %c = constant [1, 2] : u8[2]
        %y = pad %c {{starts=[0], steps=[1]}} : u8[{MAX_FOLDED_BYTES + extra}]
        return %y
    """)
    assert constant_folding(module).outputs[0].op is op


def test_leaves_what_is_free_changeable_symbolic_or_failing():
    assert_unchanged(
        FOLD,
        """
        %c = constant [1, 5] : i64[2]
        %rows = broadcast %c : i64[8, 2]
        %a = neg %rows
        %positions = iota {axis=0} : i64[8]
        %b = neg %positions
        %w = variable "w" : i64[2]
        %d = add %w, %c
        %e = pad %c {starts=[0], steps=[1]} : i64[n + 2]
        %f = check_index %c {size=3, what="the index", wrap=true}
        return %a, %b, %d, %e, %f
        """,
    )


def test_a_check_that_passes_is_gone():
    module = parse_module("""
        %c = constant [1, -1] : i64[2]
        %i = check_index %c {size=3, what="the index", wrap=true}
        return %i
    """)
    folded = constant_folding(module)
    assert (folded.checks, folded.outputs[0].attrs["value"].array.tolist()) == ((), [1, 2])
