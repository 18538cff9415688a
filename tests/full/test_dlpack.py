"""PyTorch's tensors work as inputs, in every dtype that both libraries have."""

import pytest
import torch

import graphcore as gx
from tests.language.functions.oracle import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_strided_tensor_is_read_and_left_as_it_was(dtype):
    given = (torch.arange(12) * 1.5).to(getattr(torch, dtype)).reshape(3, 4).T[1:]
    x = gx.Graph().input("x", ("n", 3), dtype)
    for _ in range(2):
        assert x.eval(given).astype("float64").tolist() == given.double().tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_parameters_that_require_gradients_load(dtype):
    theirs = torch.nn.Linear(3, 2, dtype=getattr(torch, dtype))
    ours = gx.nn.Linear(gx.Graph(), 3, 2, dtype=dtype)
    gx.load_weights(ours, dict(theirs.named_parameters()))
    assert ours.weight.get().astype("float64").tolist() == theirs.weight.tolist()


def test_pytorchs_dtypes_get_advice():
    with pytest.raises(gx.GraphError, match=r'write "float16", not torch\.float16'):
        gx.nn.Linear(gx.Graph(), 3, 2, dtype=torch.float16)
