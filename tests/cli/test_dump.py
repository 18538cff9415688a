import json
import sys
from pathlib import Path

import numpy as np
import pytest

import graphcore as gx


def test_prints_the_graph_as_built(graphc):
    assert graphc("dump", "model.py:build") == (
        0,
        '%x = input "x" : f32[n]\n'
        "%0 = exp %x : f32[n]\n"
        "%1 = exp %x : f32[n]\n"
        "%2 = add %0, %1 : f32[n]\n"
        "return %2\n",
        "",
    )


@pytest.mark.parametrize(("passes", "count"), [("default", 1), ("dead_code", 2), ("", 2)])
def test_prints_the_graph_after_the_passes(graphc, backend, passes, count):
    options = "--stage", "optimized", "--backend", backend, "--passes", passes
    assert graphc("dump", "model.py:build", *options).out.count("= exp ") == count


@pytest.mark.parametrize("stage", ["kernels", "code"])
def test_prints_each_kernel_under_its_ops(graphc, backend, stage):
    g = gx.Graph()
    x = g.input("x", ("n",))
    kernels = g.compile(gx.exp(x) + gx.exp(x), backend=backend).kernels
    code, out, err = graphc("dump", "model.py:build", "--stage", stage, "--backend", backend)
    assert (code, err) == (0, "")
    remark = "//" if (backend, stage) == ("cuda", "code") else "#"
    assert [line for line in out.splitlines() if line.startswith(f"{remark} kernel")] == [
        f"{remark} kernel {number}: {', '.join(kernel.ops)}"
        for number, kernel in enumerate(kernels)
    ]
    assert "exp" in out.partition("\n")[2]


def test_the_default_backend_generates_llvm_code(graphc):
    assert "define " in graphc("dump", "model.py:build", "--stage", "code").out
    assert "define " not in graphc("dump", "model.py:build", "--stage", "kernels").out


def test_elides_large_constants_on_a_screen_only(graphc, write, monkeypatch):
    write("def build(): return g.constant(np.arange(17))")
    assert str(np.arange(17).tolist()) in graphc("dump", "model.py:build").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "constant [...] : i64[17]" in graphc("dump", "model.py:build").out


def described(graphc, *options):
    code, out, err = graphc("dump", "model.py:build", "--format", "json", *options)
    assert (code, err) == (0, "")
    return json.loads(out, parse_constant=pytest.fail)


def test_json_describes_the_graph(graphc, write):
    write("""
        w = g.parameter("w", np.ones(2, "float32"))
        def build(): return gx.maximum(x, -np.inf), {w: w + g.constant(np.float32([1, np.nan]))}
    """)
    graph = described(graphc)
    nodes, [output], [[old, new]] = graph["nodes"], graph["outputs"], graph["updates"]
    x, number = (nodes[at] for at in nodes[output].pop("operands"))
    assert nodes[output] == {
        "name": "%0",
        "op": "maximum",
        "attrs": {},
        "type": "f32[n]",
        "dtype": "float32",
        "shape": ["n"],
        "text": "%0 = maximum %x, -inf : f32[n]",
        "source": {"file": str(Path("model.py").resolve()), "line": 3, "function": "build"},
    }
    assert [nodes[at] for at in graph["inputs"]] == [x]
    assert (number["name"], number["attrs"]) == (None, {"value": "-inf"})
    assert nodes[old]["attrs"]["name"] == "w"
    assert nodes[nodes[new]["operands"][1]]["attrs"] == {"value": [1.0, "nan"]}
    assert (graph["version"], graph["stage"], "kernels" in graph) == (1, "graph", False)


def test_json_gives_each_node_to_one_of_its_kernels(graphc, write, backend):
    write("def build(): return (-x).sum(), gx.concatenate([-x, x])")
    graph = described(graphc, "--stage", "code", "--backend", backend)
    computing = [at for at, node in enumerate(graph["nodes"]) if node["operands"]]
    assert sorted(at for group in graph["groups"] for at in group) == computing
    for group, kernel in zip(graph["groups"], graph["kernels"], strict=True):
        assert set(group) <= set(kernel["nodes"])
        assert kernel["loops"]
        assert kernel["code"]


def test_dot_draws_a_box_around_each_kernel(graphc):
    assert graphc("dump", "model.py:build", "--format", "dot", "--stage", "kernels").out == (
        "digraph {\n"
        '  node [shape=box, style="rounded,filled", fillcolor=white, fontname=monospace]\n'
        '  n0 [label="%x = input \\"x\\"\\nf32[n]", fillcolor="#dbeafe"]\n'
        '  n1 [label="%0 = exp %x\\nf32[n]"]\n'
        '  n2 [label="%1 = add %0, %0\\nf32[n]\\noutput 0", penwidth=2]\n'
        '  subgraph cluster_0 { label="kernel 0: exp, add" n1 n2 }\n'
        "  n0 -> n1\n"
        "  n1 -> n2\n"
        "}\n"
    )


@pytest.mark.parametrize("stage", ["graph", "optimized", "kernels", "code"])
@pytest.mark.parametrize("form", ["text", "json", "dot", "html"])
def test_names_cannot_drive_a_terminal_or_start_a_line(graphc, write, form, stage):
    write(r"""
        name = '\x1b[2J\x9b\u202e"\nforged\ud800'
        def build(): return -g.input(name, (name,))
    """)
    code, out, _ = graphc("dump", "model.py:build", "--format", form, "--stage", stage)
    assert code == 0
    assert out.replace("\n", "").isprintable()
    assert "\nforged" not in out


def test_a_page_is_not_written_to_a_screen(graphc, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert graphc("dump", "model.py:build", "--format", "html")[:2] == (2, "")
