"""The published all-MiniLM-L6-v2 from its ONNX file, against ONNX Runtime."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest

import graphcore as gx
from examples import hub
from graphcore.compilers.passes import run_passes
from graphcore.compilers.recover import recover
from graphcore.ir import Module

VOCABULARY = 30522


@pytest.fixture(scope="module")
def path():
    return hub.fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx" / "model.onnx"


@pytest.fixture(scope="module")
def graph(path):
    return gx.load(path)


@pytest.fixture(scope="module")
def program(graph):
    return graph.compile()


@pytest.fixture(scope="module")
def reference(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize(
    "lengths", [(1,), (16,), (7, 3), (33, 1, 20), (9, 64, 17, 40, 2), (130, 129), (512,)], ids=str
)
def test_one_compile_matches_onnx_runtime_on_padded_texts(program, reference, lengths):
    rng, shape = np.random.default_rng(0), (len(lengths), max(lengths))
    mask = (np.arange(shape[1]) < np.array(lengths)[:, None]).astype("int64")
    inputs = {
        "input_ids": rng.integers(1, VOCABULARY, shape) * mask,
        "attention_mask": mask,
        "token_type_ids": rng.integers(0, 2, shape) * mask,
    }
    [expected] = reference.run(["last_hidden_state"], inputs)
    found = program(inputs)["last_hidden_state"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, equal_nan=False, strict=True)


def test_recover_finds_every_layer_norm_gelu_and_attention(graph):
    *_, step = run_passes(Module.of(output.node for output in graph.outputs.values()), [recover])
    before, after = (Counter(n.op.name for n in m.live_nodes()) for m in (step.before, step.after))
    wholes = "standardize", "gelu", "attention"
    assert [before[name] for name in wholes] == [0, 0, 0]
    assert [after[name] for name in wholes] == [13, 6, 6]

    # Each softmax is now inside its attention, and no piece of any pattern is left.
    assert (before["softmax"], after["softmax"]) == (6, 0)
    assert not after.keys() & {"exp", "erf", "sqrt"}
