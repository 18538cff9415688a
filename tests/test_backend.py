import pytest

import graphcore as gx
from graphcore.backend import find_backend, thread_count
from graphcore.backends.numpy import NumpyBackend
from graphcore.runtime import plugins


def test_a_backend_is_a_name_or_an_object():
    own = NumpyBackend()
    assert find_backend(own) is own
    assert isinstance(find_backend("numpy"), NumpyBackend)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("nunpy", "'nunpy' is not one of the backends: .*numba, numpy"),
        (NumpyBackend, "a backend is a name, or an object"),
        (3, "a backend is a name, or an object"),
    ],
)
def test_refuses_other_backends(given, message):
    with pytest.raises(gx.GraphError, match=message):
        find_backend(given)


def test_a_plug_in_that_cannot_load_is_named(tmp_path, monkeypatch, request):
    find_backend("numpy")
    metadata = tmp_path / "broken-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[graphcore.backends]\nbroken = not_there:Backend\n")
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(plugins.installed.cache_clear)
    with pytest.raises(gx.BackendError, match="'broken' cannot be loaded: No module named"):
        find_backend("broken")


def test_the_argument_wins_over_the_environment(monkeypatch):
    monkeypatch.setenv("GRAPHCORE_THREADS", " 37 ")
    assert (thread_count(None), thread_count(2)) == (37, 2)


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "many"])
def test_refuses_other_thread_counts(value, monkeypatch):
    with pytest.raises(gx.GraphError, match="threads must be a whole number from 1 up"):
        thread_count(value)
    monkeypatch.setenv("GRAPHCORE_THREADS", str(value))
    with pytest.raises(gx.GraphError, match="GRAPHCORE_THREADS must be a whole number"):
        thread_count(None)
