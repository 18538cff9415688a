import socket
import sys

import pytest
from huggingface_hub import constants

from examples import hub


@pytest.fixture
def no_network(tmp_path, monkeypatch):
    """An empty cache, and for a hub a port of our own on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        yield


@pytest.mark.usefixtures("no_network")
def test_a_folder_needs_no_network_but_a_name_says_that_it_does(tmp_path):
    assert hub.fetch(str(tmp_path), "config.json") == tmp_path
    with pytest.raises(hub.ModelError, match=r"cannot be downloaded .* Check the name and the net"):
        hub.fetch("publisher/model", "config.json")
    with pytest.raises(hub.ModelError, match="neither a folder nor"):
        hub.fetch(str(tmp_path / "absent"), "config.json")
    (tmp_path / "weights").touch()
    with pytest.raises(hub.ModelError, match="name the model's folder"):
        hub.fetch(str(tmp_path / "weights"))


def test_bad_input_ends_the_command_with_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example"])
    with pytest.raises(SystemExit, match=r"^error: the model in .* has no config.json$"):
        hub.run(lambda: hub.read_json(tmp_path / "config.json"))
