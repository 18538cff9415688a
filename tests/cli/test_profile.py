import numpy as np
import pytest

import graphcore as gx
from graphcore.cli.profile import candidate_inputs
from graphcore.language.snapshot import snapshot
from graphcore.program import profiling


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(profiling, "MIN_SECONDS", 0)


def test_prints_each_kernel_with_its_line(graphc, backend):
    code, out, err = graphc("profile", "model.py:build", "--dim", "n=1000", "--backend", backend)
    heading, *rows, total = out.splitlines()
    assert (code, err) == (0, "")
    assert heading.split() == ["kernel", "µs", "share", "GFLOP/s", "GB/s", "ops", "source"]
    assert any("exp" in row for row in rows)
    assert all(row.endswith("model.py:2") for row in rows)
    assert total.split()[0] == "all"


def test_makes_up_inputs_that_suit_their_use():
    g = gx.Graph()
    ids, mask = g.input("ids", ("n",), "int32"), g.input("mask", ("n",), "uint8")
    x, flag = g.input("x", (), "bfloat16"), g.input("flag", (2,), "bool")
    outputs = g.arange(1000)[ids], g.arange(7)[ids.reshape(1, -1)], mask, x, flag
    inputs = next(candidate_inputs(snapshot(g, outputs, None), {"n": 200}))
    assert set(inputs["ids"]) == set(range(7))
    assert inputs["mask"].tolist() == [1] * 200
    assert inputs["flag"].all()
    assert 0 < inputs["x"] < 1
    assert [inputs[name].dtype for name in ("ids", "x")] == [np.int32, x.dtype]


@pytest.mark.parametrize(("index", "code"), [("i * 9", 0), ("i * 9 - 9", 0), ("i + 50", 1)])
def test_tries_other_integers_if_an_index_is_out_of_range(graphc, write, index, code):
    write(f"i = g.input('i', (99,), 'int64')\ndef build(): return x[{index}]")
    result = graphc("profile", "model.py:build", "--dim", "n=5", "--backend", "numpy")
    assert result.code == code
    assert ("program.profile with real ones\n  at model.py:3" in result.err) == bool(code)


def test_a_variable_gives_its_own_dim(graphc, write):
    write("""
        seen = g.state("seen", np.zeros(3, "float32"), ("past",))
        def build(): return seen.sum(), {seen: gx.concatenate([seen, x])}
    """)
    assert graphc("profile", "model.py:build", "--dim", "n=2", "--backend", "numpy").code == 0


@pytest.mark.parametrize(
    ("given", "code", "message"),
    [
        ([], 1, "dims: --dim n=SIZE"),
        (["m=3"], 1, "'m' is not a dim; the model has 'n'"),
        ([f"n={10**15}"], 1, "not enough memory"),
        (["n"], 2, "NAME=SIZE"),
        (["n=-1"], 2, "--dim"),
    ],
)
def test_refuses_bad_dims(graphc, given, code, message):
    result = graphc("profile", "model.py:build", *(f"--dim={each}" for each in given))
    assert (result.code, result.out) == (code, "")
    assert message in result.err
