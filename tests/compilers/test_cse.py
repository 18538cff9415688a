from graphcore.compilers.cse import cse
from tests.rewriting import assert_rewrites, assert_unchanged


def test_merges_equal_subexpressions():
    assert_rewrites(
        cse,
        before="""
            %x = input "x" : f32[4]
            %a = exp %x
            %b = exp %x
            %y = add %a, %b
            return %y
        """,
        after="""
            %x = input "x" : f32[4]
            %a = exp %x
            %y = add %a, %a
            return %y
        """,
    )


def test_merges_whole_chains_constants_and_checks():
    assert_rewrites(
        cse,
        before="""
            %i = input "i" : i64[n]
            %table = constant [1.0, nan] : f32[2]
            %a = check_index %i {size=2, what="the index", wrap=true}
            %b = gather %table, %a {axes=[0]}
            %c = mul %b, 2.0
            %again = constant [1.0, nan] : f32[2]
            %d = check_index %i {size=2, what="the index", wrap=true}
            %e = gather %again, %d {axes=[0]}
            %f = mul %e, 2.0
            return %c, %f
        """,
        after="""
            %i = input "i" : i64[n]
            %table = constant [1.0, nan] : f32[2]
            %a = check_index %i {size=2, what="the index", wrap=true}
            %b = gather %table, %a {axes=[0]}
            %c = mul %b, 2.0
            return %c, %c
        """,
    )


def test_keeps_apart_what_only_looks_equal():
    assert_unchanged(
        cse,
        """
        %x = input "x" : f32[2, 2]
        %z = input "z" : f32[2, 2]
        %a = add %x, 0.0
        %b = add %x, -0.0
        %c = sum %x {axes=[0]}
        %d = sum %x {axes=[1]}
        %e = sub %x, %z
        %f = sub %z, %x
        %g = full 1 : i32[n]
        %h = full 1.0 : f32[n]
        %i = full true : bool[n]
        %j = full true : bool[m]
        return %a, %b, %c, %d, %e, %f, %g, %h, %i, %j
        """,
    )
