"""PyTorch's tensors work as inputs, in every dtype that both libraries have."""

import pytest
import torch

import graphcore as gx
from tests.functions.oracle import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_strided_tensor_is_read_and_left_as_it_was(dtype):
    given = (torch.arange(12) * 1.5).to(getattr(torch, dtype)).reshape(3, 4).T[1:]
    x = gx.Graph().input("x", ("n", 3), dtype)
    for _ in range(2):
        assert x.eval(given).astype("float64").tolist() == given.double().tolist()
