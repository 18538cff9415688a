from textwrap import dedent

import pytest

from graphcore.compilers.fusion import fuse
from graphcore.compilers.kernels.text import format_kernel
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.errors import InvalidModuleError
from graphcore.ir.text.parser import parse_module


def lowered(text):
    return [format_kernel(kernel) for kernel in build_schedule(fuse(parse_module(text))).kernels]


def assert_lowers(text, kernel):
    assert lowered(text) == [dedent(kernel).lstrip("\n")]


def test_dense_loops_merge_through_a_reshape():
    text = """
        %x = input "x" : f32[n, 6]
        %r = reshape %x : f32[n, 2, 3]
        %y = exp %r
        return %y
    """
    kernel = """
        kernel(b0: f32, b1: f32, n)
        parallel %j1 < 6*n:
          %0 = b0[%j1] : f32
          %1 = exp %0 : f32
          b1[%j1] = %1
    """
    assert_lowers(text, kernel)


def test_a_loop_splits_where_its_index_would_be_divided():
    text = """
        %x = input "x" : f32[4, 6]
        %t = permute %x {order=[1, 0]}
        %r = reshape %t : f32[24]
        %y = neg %r
        return %y
    """
    kernel = """
        kernel(b0: f32, b1: f32)
        parallel %j0 < 6, %j1 < 4:
          %0 = b0[%j0 + 6*%j1] : f32
          %1 = neg %0 : f32
          b1[4*%j0 + %j1] = %1
    """
    assert_lowers(text, kernel)


def test_a_value_that_a_later_loop_reads_waits_in_a_local_buffer():
    text = """
        %x = input "x" : f32[n, 8]
        %e = exp %x
        %s = sum %e {axes=[1]}
        %k = reshape %s : f32[n, 1]
        %b = broadcast %k : f32[n, 8]
        %y = div %e, %b
        return %y
    """
    kernel = """
        kernel(b0: f32, b1: f32, n)
        parallel %i0 < n:
          local0: f32[8]
          for %k1 < 8:
            %0 = b0[8*%i0 + %k1] : f32
            %1 = exp %0 : f32
            %2 = reduce add %1 : f32
            local0[%k1] = %1
          for %k2 < 8:
            %3 = local0[%k2] : f32
            %4 = div %3, %2 : f32
            b1[8*%i0 + %k2] = %4
    """
    assert_lowers(text, kernel)


def test_padding_guards_the_load_and_then_the_value():
    text = """
        %x = input "x" : f32[n]
        %e = exp %x
        %y = pad %e {starts=[1], steps=[1]} : f32[n + 2]
        return %y
    """
    kernel = """
        kernel(b0: f32, b1: f32, n)
        parallel %i0 < n + 2:
          %0 = 0 <= %i0 - 1 < n : bool
          %1 = b0[%i0] if %0 : f32
          %2 = exp %1 : f32
          %3 = where %0, %2, f32(0.0) : f32
          b1[%i0] = %3
    """
    assert_lowers(text, kernel)


def test_kernels_that_differ_only_in_offsets_have_one_text():
    first, second = lowered("""
        %a = input "a" : f32[5]
        %b = input "b" : f32[5]
        %y = concatenate %a, %b {axis=0}
        return %y
    """)
    assert first == second


@pytest.mark.parametrize(
    ("kernels", "complaint"),
    [("kernel %a[0, 1], %y[0, 1]", "another row"), ("kernel %a[0, 1], %y[0]", "kernel's rows")],
)
def test_a_group_written_by_hand_is_checked(kernels, complaint):
    module = parse_module(f"""
        %x = input "x" : f32[8, 8]
        %a = exp %x
        %t = permute %a {{order=[1, 0]}}
        %y = neg %t
        {kernels}
        return %y
    """)
    with pytest.raises(InvalidModuleError, match=complaint):
        build_schedule(module)
