import numpy as np
import pytest

import graphcore as gx
from graphcore.cli import main
from graphcore.ir import dtypes, ops

TEXT = """\
%x = input "x" : f32[n]
%zero = full 0.0 : f32[n]
%positive = less %zero, %x
%checked = check %positive {error="ValueError", message="x must be positive"}
%log = log %x
%y = where %checked, %log, %zero
return %y
"""


def checked(holds, error="ValueError"):
    return holds.graph.core.wrap(ops.check(holds.node, error=error, message="it does not hold"))


@pytest.mark.parametrize("error", [ValueError, IndexError, FloatingPointError])
@pytest.mark.parametrize("passes", [None, []])
def test_one_false_element_fails_the_call_and_changes_nothing(backend, error, passes):
    g = gx.Graph()
    x, count = g.input("x", ("n",)), g.state("count", 0)
    holds = checked(x > 0, error.__name__)
    updates = {count: count + 1}
    step = g.compile(gx.where(holds, x, 0), updates=updates, backend=backend, passes=passes)
    assert (step([1, 2]).tolist(), step([]).tolist()) == ([1, 2], [])
    with pytest.raises(error) as caught:
        step([1] * 98 + [-1])
    assert (caught.value.message, caught.value.source) == ("it does not hold", holds.node.source)
    assert count.get() == 2


def test_it_runs_when_the_passes_leave_it_no_reader(backend):
    x = gx.Graph().input("x", (2,))
    program = x.graph.compile(gx.where(checked(x > 0), x, x), backend=backend)
    assert program.module.outputs == program.module.inputs
    with pytest.raises(ValueError, match="it does not hold"):
        program([1, -1])


def test_check_finite_leaves_other_checks_their_own_error(backend):
    x = gx.Graph().input("x", (2,))
    y = gx.where(checked(x > 0), x, 0)
    with pytest.raises(ValueError, match="it does not hold"):
        x.graph.compile(y, check_finite=True, backend=backend)([1, -1])


def test_tuning_leaves_a_failure_to_the_call():
    x = gx.Graph().input("x", (1,))
    with pytest.raises(FloatingPointError, match="log gave nan"):
        x.graph.compile(gx.log(x), check_finite=True, tune=True)([-1])


def test_refuses_numbers_and_unknown_errors():
    with pytest.raises(gx.DTypeError, match="check: needs bools"):
        ops.check(ops.dim(size=1), error="ValueError", message="")
    with pytest.raises(gx.UsageError, match="not 'KeyError'"):
        ops.check(ops.input_(name="x", shape=(), dtype=dtypes.BOOL), error="KeyError", message="")


@pytest.mark.parametrize("suffix", [".gx", ".gxb"])
@pytest.mark.parametrize("result", ["%y", "%log"])
def test_is_saved_and_loaded_whether_or_not_it_is_read(tmp_path, suffix, result):
    (source := tmp_path / "source.gx").write_text(TEXT.replace("return %y", f"return {result}"))
    gx.load(source).save(saved := tmp_path / f"saved{suffix}")
    program = gx.load(saved).compile(backend="numpy")
    assert np.ravel(list(program([1]).values())).tolist() == [0]
    with pytest.raises(ValueError, match="x must be positive"):
        program([-1])


@pytest.mark.parametrize("stage", ["graph", "kernels"])
@pytest.mark.parametrize("form", ["json", "dot"])
def test_is_drawn(tmp_path, stage, form):
    (source := tmp_path / "source.gx").write_text(TEXT)
    drawn = tmp_path / "drawn"
    with pytest.raises(SystemExit, match="0"):
        main(["dump", str(source), "--stage", stage, "--format", form, "-o", str(drawn)])
    assert "x must be positive" in drawn.read_text()
