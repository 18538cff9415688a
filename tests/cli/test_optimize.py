import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import graphcore as gx
from graphcore.cli.reports import changes
from graphcore.formats import graph_files
from graphcore.ir import Module
from graphcore.ir.text.parser import parse_document, parse_module
from graphcore.ir.text.printer import format_document, format_module


def table(err):
    """The rows of the report, less the time."""
    rows = [re.split(r"\s{2,}", line) for line in err.splitlines()]
    assert rows[0] == ["pass", "nodes", "ops", "kernels", "memory", "ms", "changes"]
    return [row[:5] + row[6:] for row in rows[1:] if len(row) > 1]


def test_reports_what_each_pass_changed(graphc):
    options = "--backend", "numpy", "--passes", "cse, dead_code,dead_code", "--dim", "n=1000"
    code, out, err = graphc("optimize", "model.py:build", *options)
    assert code == 0
    assert out.splitlines()[2:] == [
        "%0 = exp %x : f32[n]",
        "%1 = add %0, %0 : f32[n]",
        'return {"output": %1}',
    ]
    assert table(err) == [
        ["(source)", "4", "3", "3", "8.0 kB"],
        ["cse", "3", "2", "2", "4.0 kB", "-1 exp"],
        ["dead_code", "3", "2", "2", "4.0 kB", "none"],
        ["dead_code", "3", "2", "2", "4.0 kB", "none"],
    ]


def test_reports_a_change_that_leaves_the_counts_alone():
    before = parse_module("""
        %x = input "x" : f32[4]
        %a = exp %x
        %b = neg %x
        %y = add %a, %b
        return %y
    """)
    x, a, b, y = before.nodes
    assert changes(before, replace(before, nodes=(x, b, a, y))) == "reordered"
    assert changes(before, Module.of([b + a])) == "rewired"


def test_counts_kernels_once_fused_and_prints_text_that_reads_back(graphc):
    code, out, err = graphc("optimize", "model.py:build")
    assert code == 0
    [row] = [row for row in table(err) if row[0] == "fuse"]
    assert row[3:] == ["1", "0 bytes", "grouped into kernels"]
    assert err.endswith("memory is for n = 256; --dim NAME=SIZE sets a size\n")
    assert format_document(parse_document(out, "out.gx")) == out


def test_counts_what_is_in_a_loop(graphc, write):
    write("def build(): return gx.scan(lambda h, row: (gx.tanh(h + row), None), x[0], x)[0]")
    nodes = json.loads(graphc("dump", "model.py:build", "--format", "json").out)["nodes"]
    assert any("region" in node for node in nodes)
    rows = table(graphc("optimize", "model.py:build").err)
    fused = json.loads(graphc("dump", "model.py:build", "--format=json", "--stage=optimized").out)
    assert (rows[0][1], rows[-1][3]) == (str(len(nodes)), str(len(fused["groups"])))


def test_what_is_done_before_the_first_pass_has_its_own_row(graphc):
    Path("model.gx").write_text(
        'graphcore 3\n%x = input "x" : f32[4]\n%0 = copy %x\n%1 = exp %0\nreturn {"y": %1}\n'
    )
    rows = table(graphc("optimize", "model.gx", "--passes", "cse").err)
    assert [row[:2] for row in rows] == [["(source)", "3"], ["prepare", "2"], ["cse", "2"]]
    assert "-1 copy" in graphc("optimize", "model.gx", "--passes", "cse").err.splitlines()[2]


@pytest.mark.parametrize(
    ("result", "options", "sizes"),
    [
        ("g.ones(80)[: g.dim('n')] + x", [], "n = 80"),
        ("x + g.ones(16000)", [], "n = 16000"),
        ("g.input('y', ('m',)) + gx.concatenate([x] * 3)", [], "m = 255, n = 85"),
        ("g.input('y', ('m',)) + gx.concatenate([x] * 3)", ["--dim", "n=2"], "m = 6, n = 2"),
        ("g.input('y', ('m',)) + gx.concatenate([x] * 3)", ["--dim", "m=2"], "m = 2, n = 256"),
    ],
)
def test_memory_is_for_sizes_that_the_constraints_allow(graphc, write, result, options, sizes):
    write(f"def build(): return {result}")
    assert f"memory is for {sizes};" in graphc("optimize", "model.py:build", *options).err


def test_printing_after_each_pass_leaves_the_result_alone(graphc):
    arguments = "optimize", "model.py:build", "--backend", "numpy", "--passes", "dead_code,cse"
    result = graphc(*arguments).out
    code, out, err = graphc(*arguments, "--print-after-each")
    assert (code, out) == (0, result)
    source = graphc("dump", "model.py:build").out
    after = format_module(parse_module(result))
    assert err.startswith(f"# after dead_code\n{source}\n# after cse\n{after}\n")


TRAINING = """
    from graphcore import nn, optim
    def build():
        model = nn.Sequential(nn.Linear(g, 1, 3), nn.BatchNorm1d(g, 3), nn.Dropout(0.5))
        loss = nn.gelu(model(x[:, None], training=True)).mean()
        step = optim.Adam(model.parameters()).step(gx.grad(loss, model.parameters()))
        return {"loss": loss}, step
"""


@pytest.mark.parametrize(("passes", "name"), [("default", "out.gxb"), ("cse", "out.gx")])
def test_the_result_loads_again_and_trains_the_same(graphc, write, passes, name):
    write(TRAINING)
    assert graphc("optimize", "model.py:build", "--passes", "", "-o", name).code == 0
    before = gx.load(name).compile(backend="numpy")
    assert graphc("optimize", name, "--passes", passes, "-o", name).code == 0
    after = gx.load(name).compile(backend="numpy")
    losses = [[float(step(x=[1, 2, 4])["loss"]) for _ in range(3)] for step in (before, after)]
    assert losses[0] == losses[1]
    assert len(set(losses[0])) == 3


@pytest.mark.parametrize(
    ("result", "passes"),
    [
        ("w * gx.stop_gradient(w)", "default"),
        ("s * g.ones(64) @ w", "quantize"),
        ("gx.nn.relu(w)", "inline"),
    ],
)
def test_a_gradient_that_the_passes_changed_raises(graphc, write, backend, result, passes):
    write(f"""
        s, w = g.input("s", ()), g.parameter("w", np.ones((64, 64), "f"))
        def build(): return ({result}).mean()
    """)
    assert graphc("optimize", "model.py:build", "--passes", passes, "-o", "out.gxb").code == 0
    assert graphc("optimize", "out.gxb", "-o", "out.gxb").code == 0
    assert graphc("dump", "out.gxb", "--format", "dot").out.count("inference_only") > 0
    g = gx.load("out.gxb")
    y, scale = g.outputs["output"], g.parameter("scale", 1.0)
    with pytest.raises(gx.UsageError, match="train from its source"):
        gx.grad(y, g.tensor("w"))
    on_top = g.compile(gx.grad(y * scale, scale)[scale], backend=backend)
    assert on_top(dict.fromkeys(g.inputs, 1 / 64)) == pytest.approx(1)


def test_a_gradient_that_the_passes_kept_still_works(graphc, write):
    write("def build(): return (x * x + x * x).sum()")
    assert graphc("optimize", "model.py:build", "-o", "out.gx").code == 0
    g = gx.load("out.gx")
    x = g.inputs["x"]
    assert gx.grad(g.outputs["output"], x)[x].eval(x=[3]) == 12


def test_the_result_still_refuses_what_the_source_did(graphc, write):
    write("""
        i, unread = g.input("i", (), "int64"), g.input("unread", ("m",))
        def build(): return g.constant([5, 6])[i] * 0, g.ones(unread.shape)[:g.dim("n")] + x
    """)
    assert graphc("optimize", "model.py:build", "-o", "out.gx").code == 0
    assert "gather" not in Path("out.gx").read_text()
    program = gx.load("out.gx").compile(backend="numpy")
    zero, ones = program(x=[1, 2], i=1, unread=np.zeros(3)).values()
    assert (zero, ones.tolist()) == (0, [2, 3])
    with pytest.raises(IndexError, match="2 is out of range"):
        program(x=[1, 2], i=2, unread=np.zeros(3))
    with pytest.raises(ValueError, match="it needs n <= m"):
        program(x=[1, 2], i=1, unread=np.zeros(1))


def test_what_would_not_load_is_shown_but_not_saved(graphc, write, monkeypatch):
    write("@gx.scalar_op\ndef own(a): return a\ndef build(): return own(x)")
    assert "@own %x" in graphc("optimize", "model.py:build").out
    code, _, err = graphc("optimize", "model.py:build", "-o", "out.gx")
    assert code == 1
    assert "the op 'own' is a Python function" in err

    monkeypatch.setattr(graph_files, "MAX_TEXT_NUMBERS", 99)
    write("def build(): return g.state('w', np.ones(100))")
    code, out, err = graphc("optimize", "model.py:build")
    assert (code, out) == (1, "")
    assert "-o FILE.gxb keeps them" in err
    assert "write a .gxb file" in graphc("optimize", "model.py:build", "-o", "out.gx").err
    assert graphc("optimize", "model.py:build", "-o", "out.onnx").code == 2
    assert not list(Path().glob("out.*"))


def test_attention_counts_as_one_kernel_beside_other_composites(graphc, write):
    write("""
        q = g.input("q", (2, 8, 4))
        def alone(): return gx.nn.attention(q, q, q)
        def other(): return gx.nn.gelu(x)
        def both(): return [alone(), other()]
    """)

    def kernels(name):
        return int(table(graphc("optimize", f"model.py:{name}", "--passes", "").err)[0][3])

    assert kernels("both") == kernels("alone") + kernels("other")


def test_quantize_takes_its_options_and_no_other_pass_does(graphc, write):
    write("""
        def build(): return g.input("rows", ("n", 64)) @ g.constant(np.eye(64, dtype="f"))
    """)
    command = "optimize", "model.py:build", "--bits", "4", "--activations", "int8"
    assert "add --passes quantize" in graphc(*command).err
    assert graphc(*command, "--passes", "quantize,default", "-o", "out.gxb").code == 0
    assert "block_product" in graphc("dump", "out.gxb", "--format", "dot").out
    x = np.arange(64)[None]
    np.testing.assert_allclose(gx.load("out.gxb").compile()(x)["output"], x, atol=0.6)


@pytest.mark.parametrize(
    ("result", "memory"),
    [
        ("[e, e.sum()]", "0 bytes"),
        ("[e.reshape(-1), e.sum()]", "0 bytes"),
        ("e.sum()", "4.0 kB"),
        ("gx.scan(lambda c, _: ((c[:, None] * c).sum(0), ()), v, length=1000)[0]", "40.4 kB"),
    ],
)
def test_memory_counts_what_a_loop_makes_and_not_the_results(graphc, write, result, memory):
    write(f"""
        e, v = gx.exp(g.input("m", (10, 100))), g.input("v", (100,))
        def build(): return {result}
    """)
    assert table(graphc("optimize", "model.py:build", "--passes", "").err)[0][4] == memory


def test_recovering_a_composite_saves_kernels(graphc, write):
    write("""
        e = gx.exp(x - x.max(-1, keepdims=True))
        def build(): return e / e.sum(-1, keepdims=True)
    """)
    rows = table(graphc("optimize", "model.py:build", "--passes", "recover").err)
    before, after = (int(row[3]) for row in rows)
    assert before > after == 1


def test_an_assumption_that_the_ops_imply_adds_nothing_to_a_loaded_graph(tmp_path):
    (path := tmp_path / "m.gx").write_text("""graphcore 3
        %x = input "x" : f32[k]
        %y = slice %x {starts=[700], steps=[1]} : f32[1]
        assume 700 <= k - 1
        return {"y": %y}
    """)
    [y] = gx.load(path).outputs.values()
    assert [node.op.name for node in Module.of([y.node]).nodes] == ["input", "slice"]
