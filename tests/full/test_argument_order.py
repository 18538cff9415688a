"""An argument given by position means what it means in PyTorch, or is refused."""

import inspect

import numpy as np
import pytest
import torch

import graphcore as gx
from graphcore import nn, optim

THEIRS = {"axis": "dim", "labels": "target"}
# A dtype stands where PyTorch has an option that we lack, and no value of that is a dtype.
OURS_ALONE = {"g", "dtype"}
# These take other things than PyTorch's do, and refuse those.
DIFFERENT = {"layer_norm", "rms_norm", "TransformerEncoder", "TransformerDecoder"}


def by_position(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]


def pairs():
    for ours, homes in (nn, [torch.nn, torch.nn.functional]), (optim, [torch.optim]):
        for name in sorted(set(ours.__all__) - DIFFERENT):
            for theirs in (vars(home)[name] for home in homes if name in vars(home)):
                if callable(theirs) and not inspect.isbuiltin(theirs) and by_position(theirs):
                    yield pytest.param(getattr(ours, name), theirs, id=name)


@pytest.mark.parametrize(("ours", "theirs"), list(pairs()))
def test_the_places_are_pytorchs(ours, theirs):
    names = [THEIRS.get(name, name) for name in by_position(ours) if name not in OURS_ALONE]
    first = 0 if inspect.isclass(ours) else 1  # The name of a function's operand is free.
    places = list(zip(names, by_position(theirs), strict=False))[first:]
    assert [(a, b) for a, b in places if a != b] == []


def test_an_argument_in_another_place_is_refused_with_its_name():
    g = gx.Graph()
    x = g.parameter("x", np.ones((3, 2), "float32"))
    for name, call in {
        "reduction=": lambda: nn.cross_entropy(x, [0, 1, 0], "sum"),
        "ceil_mode=": lambda: nn.MaxPool2d(2, 2, 0, 1, True),
        "weight_decay=": lambda: optim.RMSprop([x], 0.1, 0.9, 1e-8, 1e-4),
        "normalized_shape": lambda: nn.layer_norm(x, (3, 2)),
    }.items():
        with pytest.raises(gx.DTypeError, match=name):
            call()
