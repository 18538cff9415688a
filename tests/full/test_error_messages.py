"""Errors that take PyTorch, or several runs of Numba, to provoke."""

import numba
import pytest
import torch

import graphcore as gx


@pytest.mark.parametrize(
    "layer",
    [torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.ReLU(), torch.nn.LSTM(4, 4)],
    ids=lambda layer: type(layer).__name__,
)
def test_a_layer_of_pytorchs_is_named_at_the_users_line(layer):
    with pytest.raises(gx.GraphError, match=rf"s {type(layer).__name__} .*from_torch") as caught:
        torch.nn.Sequential(layer)(gx.Graph().input("x", (2, 4)))
    assert caught.value.source.file == __file__


@numba.njit
def checked(x, limit=0.0):
    if x < limit:
        raise ValueError(f"{x}0 is negative")
    return x


def through_a_helper(x):
    return checked(x)


def with_format(word):
    def formatted(x):
        if x < 0:
            raise ValueError(f"{x:.2f} is {word}")
        return x

    return formatted


@pytest.mark.parametrize("function", [through_a_helper, with_format("negative")])
def test_a_scalar_ops_exception_keeps_its_text(function):
    g = gx.Graph()
    program = g.compile(gx.scalar_op(function)(g.input("x", "n")), backend="numba")
    assert program([1, 2]).tolist() == [1, 2]
    with pytest.raises(gx.UsageError, match=r"raised ValueError: -2\.50 is negative"):
        program([1, -2.5])
