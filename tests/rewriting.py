"""Tests of passes, written as the text form before and after."""

from graphcore.compilers.passes import run_passes
from graphcore.ir.text.parser import parse_module
from graphcore.ir.text.printer import format_module
from graphcore.runtime.pipelines import pipeline


def assert_rewrites(passes, *, before, after):
    """Checks that a pass, or a list of them, turns `before` into `after`, whatever the names."""
    module = parse_module(before)
    for step in run_passes(module, pipeline(passes, default=())):
        module = step.after
    assert format_module(module) == format_module(parse_module(after))


def assert_unchanged(passes, text):
    assert_rewrites(passes, before=text, after=text)
