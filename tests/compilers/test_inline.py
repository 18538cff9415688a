from graphcore.compilers.dead_code import dead_code
from graphcore.compilers.inline import inline
from graphcore.ir import Composite, Module, dtypes, ops
from graphcore.ir.text.parser import parse_module
from tests.rewriting import assert_rewrites


def test_replaces_a_composite_by_its_primitives():
    assert_rewrites(
        inline,
        before="""
            %x = input "x" : f32[n]
            %y = relu %x
            return %y
        """,
        after="""
            %x = input "x" : f32[n]
            %y = maximum %x, 0.0
            return %y
        """,
    )


def test_annotations_vanish_and_their_constraints_stay():
    assert_rewrites(
        [inline, dead_code],
        before="""
            %x = input "x" : f32[n]
            %a = stop_gradient %x
            %b = require %a {bounds=false, complaint="max: empty", high=n, low=1}
            return %b
        """,
        after="""
            %x = input "x" : f32[n]
            assume 1 <= n
            return %x
        """,
    )


def test_inlines_composites_of_composites():
    @Composite
    def twice(x):
        return ops.relu(-ops.relu(x))

    x = ops.input_(name="x", shape=(), dtype=dtypes.FLOAT32)
    names = [node.op.name for node in inline(Module.of([twice(x)])).nodes]
    assert names == ["input", "full", "maximum", "neg", "full", "maximum"]


def test_the_primitives_keep_the_composites_line():
    module = inline(parse_module('%x = input "x" : f32[4]\n%y = softmax %x {axes=[0]}\nreturn %y'))
    assert {node.source.line for node in module.nodes[1:]} == {2}
