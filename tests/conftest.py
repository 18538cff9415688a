"""What every test shares: the backends, a private kernel cache, verifiers, a seeded Hypothesis."""

import gc
import os
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from graphcore.runtime import fingerprints
from tests import verifying

pytest.register_assert_rewrite("tests.processes", "tests.rewriting")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
verifying.install()


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="test the cuda backend, and only it")
    parser.addoption("--share", default="1/1", help="with --cuda: 2/3 is the second third of them")


def pytest_configure(config):
    """Keeps the run out of the user's cache. xdist's workers inherit the folder, and share it."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="graphcore-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["GRAPHCORE_CACHE_DIR"] = folder.name
    config.addinivalue_line("markers", "cpu_only: it takes `backend`, but not that of --cuda")
    config.addinivalue_line("markers", "posix: it needs what Windows lacks, such as fork or links")
    if config.getoption("cuda"):
        config.pluginmanager.import_plugin("tests.cuda.plugin")


def pytest_ignore_collect(collection_path, config):
    if collection_path == Path(__file__).with_name("cuda") and not config.getoption("cuda"):
        return True
    if collection_path == Path(__file__).with_name("benchmarks") and os.name != "posix":
        return True  # They stop their workers with signals.
    return None


def pytest_collection_finish():
    """Many tests collect garbage, which would each time walk over all the tests and libraries."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("it needs a POSIX system")


def pytest_generate_tests(metafunc):
    """A test that takes `backend` gets the name of each backend in turn."""
    if "backend" in metafunc.fixturenames:
        names = ["cuda"] if metafunc.config.getoption("cuda") else ["numpy", "numba"]
        metafunc.parametrize("backend", names)


@pytest.fixture
def monkeypatch(monkeypatch):
    """A patched compiler has the same source, so it gets schedules and graphs of its own."""
    own = uuid.uuid4().bytes
    monkeypatch.setattr(fingerprints, "of_passes", lambda: own)
    return monkeypatch


@pytest.fixture
def no_automatic_collection():
    """So that garbage stays until something asks for it to go."""
    gc.disable()
    yield
    gc.enable()
