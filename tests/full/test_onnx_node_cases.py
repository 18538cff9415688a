"""The onnx package's node tests: all on the reference backend, and a fixed sample compiled."""

from tests.formats.onnx.node_cases import assert_sample


def test_the_node_tests(backend):
    assert_sample(1 if backend == "numpy" else 7, backend)
