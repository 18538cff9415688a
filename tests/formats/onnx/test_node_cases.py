"""A small fixed sample of the onnx package's node tests. `make test-onnx` runs them all."""

from tests.formats.onnx.node_cases import assert_sample


def test_a_sample_of_the_node_tests():
    """One test for both backends, so that only one worker spends the time to make the cases."""
    assert_sample(17, "numpy")
    assert_sample(211, "numba")
