"""What every test shares: the CPU backends, a private kernel cache, and a seeded Hypothesis."""

import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.rewriting")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keeps the run out of the user's cache. xdist's workers inherit the folder, and share it."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="graphcore-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["GRAPHCORE_CACHE_DIR"] = folder.name


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    """The name of each CPU backend in turn."""
    return request.param
