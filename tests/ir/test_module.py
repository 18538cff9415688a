from graphcore.ir import Composite, Module, dtypes, ops
from graphcore.ir.text.parser import parse_module
from graphcore.runtime.pipelines import optimize

TEXT = """
    %x = input "x" : f32[n]
    %w = variable "w" : f32[n]
    %a = exp %x
    %b = neg %a
    update %w = %a
    return %b
"""


def test_a_rewrite_that_changes_nothing_gives_the_same_module():
    module = parse_module(TEXT)
    assert module.rewrite(lambda node: node) is module


def test_a_rewrite_reaches_readers_and_updates_and_keeps_the_line():
    module = parse_module(TEXT)
    new = module.rewrite(lambda node: ops.sin(*node.operands) if node.op is ops.exp else node)
    [value] = new.updates.values()
    assert (value.op, value.source.line) == (ops.sin, 4)
    assert new.outputs[0].operands == (value,)
    assert module.outputs[0].operands[0].op is ops.exp


def test_a_check_inside_a_composite_becomes_one_of_the_module():
    @Composite
    def checked(index):
        return ops.check_index(index, size=3, wrap=False, what="the index")

    index = ops.input_(name="i", shape=(), dtype=dtypes.INT32)
    module = optimize(Module.of([checked(index)]), [])
    assert module.checks == module.outputs


def test_finds_dims_in_shapes_attributes_and_constraints():
    module = parse_module('%x = input "x" : f32[n]\n%d = dim {size=m}\nassume k <= 3\nreturn %d')
    assert module.dim_names() == {"n", "m", "k"}


def test_equal_attributes_give_equal_keys_however_they_are_written():
    x = ops.input_(name="x", shape=[2], dtype="float32")
    assert ops.cast(x, dtype="int32").key() == ops.cast(x, dtype=dtypes.INT32).key()
    assert {ops.sum_(x, axes=[0]).key()} == {ops.sum_(x, axes=(0,)).key()}
    assert ops.cast(x, dtype="int32").attrs["dtype"] is dtypes.INT32
