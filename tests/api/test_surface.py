import re

import pytest

import graphcore.nn
from tests.api.surface import SNAPSHOT, surface


def test_the_public_api_is_as_released():
    """A line may be added, with `python -m tests.api.surface`. Changing one breaks users."""
    assert surface().splitlines() == SNAPSHOT.read_text("utf-8").splitlines()


def test_a_graph_has_no_private_member_for_other_code_to_reach_into():
    """What the library needs of a graph is a public member of one of the parts of `Graph.core`."""
    assert [name for name in dir(graphcore.Graph()) if re.match("_[^_]", name)] == []


def test_nn_is_loaded_on_request_and_its_absence_says_so(monkeypatch):
    monkeypatch.delattr(graphcore, "nn")
    with pytest.raises(AttributeError, match="no attribute 'nn'; use from graphcore import nn"):
        graphcore.nn  # noqa: B018
