from graphcore.compilers.dead_code import dead_code
from tests.rewriting import assert_rewrites, assert_unchanged


def test_deletes_unread_chains_and_variables_but_no_input():
    assert_rewrites(
        dead_code,
        before="""
            %x = input "x" : f32[4]
            %z = input "z" : f32[4]
            %w = variable "w" : f32[4]
            %a = mul %z, %w
            %b = exp %a
            %y = neg %x
            return %y
        """,
        after="""
            %x = input "x" : f32[4]
            %z = input "z" : f32[4]
            %y = neg %x
            return %y
        """,
    )


def test_keeps_updates_and_checks_that_no_output_reads():
    assert_unchanged(
        dead_code,
        """
        %i = input "i" : i64[4]
        %w = variable "w" : f32[4]
        %next = add %i, 1
        %checked = check_index %next {size=3, what="the index", wrap=true}
        %zeros = full 0.0 : f32[4]
        update %w = %zeros
        return
        """,
    )
