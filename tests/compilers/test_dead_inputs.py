from graphcore.compilers.dead_code import dead_code
from graphcore.compilers.dead_inputs import dead_inputs
from tests.rewriting import assert_rewrites, assert_unchanged


def test_deletes_inputs_that_only_dead_code_read():
    assert_rewrites(
        [dead_code, dead_inputs],
        before="""
            %x = input "x" : f32[4]
            %unread = input "unread" : f32[4]
            %z = input "z" : f32[4]
            %dead = exp %z
            %y = neg %x
            return %y
        """,
        after="""
            %x = input "x" : f32[4]
            %y = neg %x
            return %y
        """,
    )


def test_keeps_inputs_that_are_returned_or_stored():
    assert_unchanged(
        dead_inputs,
        """
        %x = input "x" : f32[4]
        %z = input "z" : f32[4]
        %w = variable "w" : f32[4]
        update %w = %z
        return %x
        """,
    )
