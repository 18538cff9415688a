import networkx as nx
import numpy as np

import graphcore as gx
from tests.language.functions.oracle import refused


def test_an_input_declared_again_is_the_same_tensor():
    g = gx.Graph()
    assert g.input("x", ("n", 2)) is g.input("x", (g.dim("n"), 2)) is g.tensor("x")
    with refused(ValueError, r"input: 'x' is declared as f32\[n, 2\]"):
        g.input("x", ("n", 3))


def test_a_repeated_variable_name_gets_a_suffix():
    g = gx.Graph()
    _, _, state = g.parameter("w", [1.0]), g.parameter("w", [2.0]), g.state("s", 0)
    assert [p.name for p in g.parameters()] == ["w", "w_1"]
    assert g.tensor("s") is state


def test_default_dtypes():
    g = gx.Graph()
    tensors = g.constant([1.5]), g.constant(1), g.constant(np.ones(2)), g.full(2, True), g.zeros(2)
    assert [t.dtype for t in tensors] == ["float32", "int64", "float64", "bool", "float32"]
    assert g.parameter("w", np.ones(2, "float16")).dtype == "float16"
    assert g.constant(g.dim("n") * 2, "float32").eval(n=3) == np.float32(6)


def test_a_constant_is_a_copy():
    source = np.zeros(2)
    constant = gx.Graph().constant(source)
    source += 1
    assert constant.eval().tolist() == [0, 0]


def test_a_state_with_a_named_dim_grows(backend):
    g = gx.Graph()
    log = g.state("log", np.zeros(0, "float32"), shape=["past"])
    program = g.compile(
        log.sum(), updates={log: gx.concatenate([log, g.input("x", "n")])}, backend=backend
    )
    assert [program([1, 2]), program([4]), program([])] == [0, 3, 7]
    assert log.get().tolist() == [1, 2, 4]


def test_toposort_and_networkx():
    g = gx.Graph()
    x = g.input("x", 2)
    y = gx.exp(x) * x
    assert [t.node.op.name for t in g.toposort()] == ["input", "exp", "mul"]
    graph = g.to_networkx()
    assert nx.dag_longest_path(graph) == [t.id for t in g.toposort()]
    assert graph.nodes[y.id]["tensor"] is y


def test_bad_arguments():
    g = gx.Graph()
    with refused(ValueError, "Graph: the seed must be an integer"):
        gx.Graph(seed=-1)
    with refused(TypeError, "input: the name must be a string"):
        g.input((2, 3), "x")
    with refused(TypeError, "input: unsupported dtype"):
        g.input("x", 2, "complex64")
    with refused(TypeError, "parameter 'w' must hold floats"):
        g.parameter("w", [1, 2])
    with refused(ValueError, "state: variable 's' must be"):
        g.state("s", [1, 2], shape=(3,))
    with refused(KeyError, "the graph has no tensor named 'y'"):
        g.tensor("y")
