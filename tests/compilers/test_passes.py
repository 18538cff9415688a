from dataclasses import replace

import pytest

import graphcore as gx
from graphcore.compilers.passes import run_passes
from graphcore.errors import InvalidModuleError
from graphcore.ir import Module, dtypes, ops
from graphcore.ir.text.parser import parse_module
from graphcore.runtime.pipelines import optimize, pipeline

MODULE = parse_module("""
    %x = input "x" : f32[4]
    %w = variable "w" : f32[4]
    %dead = exp %x
    %y = relu %x
    update %w = %y
    return %y
""")
STRANGER = ops.input_(name="z", shape=(4,), dtype=dtypes.FLOAT32)


@gx.Pass
def mine(module):
    return module


@pytest.mark.parametrize(
    ("passes", "names"),
    [
        (None, ["inline", "cse"]),
        ([], []),
        ("toposort", ["toposort"]),
        ([mine, "default", "dead_code"], ["mine", "inline", "cse", "dead_code"]),
    ],
)
def test_a_pipeline_expands_default(passes, names):
    assert [found.name for found in pipeline(passes, ["inline", "cse"])] == names


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        (["sce"], "'sce' is not one of the passes: constant_folding, cse"),
        ([len], "a pass is a name or a Pass"),
        (False, "passes must list names or Pass objects"),
    ],
)
def test_a_pipeline_refuses(passes, message):
    with pytest.raises(gx.GraphError, match=message):
        pipeline(passes, ())


def test_steps_report_what_each_pass_did():
    first, second = run_passes(MODULE, pipeline(["dead_code", mine], ()))
    assert (first.by.name, first.before, len(first.after.nodes)) == ("dead_code", MODULE, 3)
    assert second.before is second.after is first.after


def test_a_backend_gets_primitives_whatever_the_passes():
    assert optimize(MODULE, []).outputs[0].op is ops.maximum


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda m: None, "must return a Module, not NoneType"),
        (lambda m: replace(m, nodes=m.nodes[::-1]), "before it is defined"),
        (lambda m: Module.of([m.outputs[0] > 0], m.updates), "the types of the outputs"),
        (lambda m: replace(m, updates={}), "the variables that are updated have changed"),
        (lambda m: Module.of([STRANGER], m.updates), "there is a new input or variable"),
    ],
)
def test_a_pass_that_breaks_the_module_is_named(run, message):
    with pytest.raises(InvalidModuleError, match=f"after the pass 'broken': .*{message}"):
        optimize(MODULE, [mine, gx.Pass(run, "broken")])


def test_passes_leave_the_users_graph_alone():
    g = gx.Graph()
    x = g.input("x", 2)
    y = -gx.negative(x)
    assert len(g.compile(y, backend="numpy").module.nodes) == 1
    assert [tensor.node.op.name for tensor in g.toposort()] == ["input", "neg", "neg"]
