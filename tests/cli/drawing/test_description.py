import json
from pathlib import Path

import onnx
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


def test_json_gives_kernels_their_nodes_across_a_size_that_data_decides(graphc, write):
    write("def build(): return gx.tanh(x[x > 0])")
    graph = described(graphc, "--stage", "kernels", "--backend", "numpy")
    assert {"less", "tanh"} <= {graph["nodes"][at]["op"] for own in graph["groups"] for at in own}


def test_json_has_the_times_of_a_profile(graphc):
    [kernel] = described(graphc, "--profile", "--dim", "n=4096")["kernels"]
    assert kernel["seconds"] > 0
    assert kernel["gbps"] == pytest.approx(2 * 4 * 4096 / kernel["seconds"] / 1e9)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--profile"], 2, "times go in html or json"),
        (["--profile", "--format", "html", "--stage", "graph"], 2, "times go in html or json"),
        (["--dim", "n=3"], 2, "it needs --profile or a page"),
        (["--profile", "--format", "json"], 1, "--dim n=SIZE"),
    ],
)
def test_refuses_a_profile_that_it_cannot_take_or_show(graphc, options, code, message):
    result = graphc("dump", "model.py:build", *options)
    assert result.code == code
    assert message in result.err


def test_json_has_an_onnx_nodes_own_name_and_place(graphc):
    text = """<ir_version: 8, opset_import: ["": 17]>
        model (float[2] x, bool flag) => (float[2] y) <float[2] w = {1, 2}> {
            [scaling] scaled = Mul(x, w)
            [choice] y = If(flag) <
                then_branch = a () => (float[2] t) { [inner] t = Tanh(scaled) },
                else_branch = b () => (float[2] e) { e = Neg(scaled) }>
        }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    nodes = json.loads(graphc("dump", "model.onnx", "--format", "json").out)["nodes"]
    assert {Path(node["source"]["file"]).name for node in nodes} == {"model.onnx"}
    found = {(x["op"], *list(x["model_node"].values())[:2], x["source"]["line"]) for x in nodes}
    assert found >= {
        ("input", "x", "input", 0),
        ("variable", "w", "initializer", 0),
        ("mul", "scaling", "Mul", 1),
        ("tanh", "inner", "Tanh", 2),
        ("neg", "e", "Neg", 2),
    }
