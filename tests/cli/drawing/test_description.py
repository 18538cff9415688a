import json
from pathlib import Path

import pytest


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
