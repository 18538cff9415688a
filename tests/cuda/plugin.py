"""What `pytest --cuda` does: it runs tests/cuda, and each other test that takes a `backend`."""

import os
import re
import signal
from pathlib import Path

import pytest

import graphcore as gx
from graphcore.runtime import disk_cache
from tests.cuda import architectures, driver, harness

HERE = Path(__file__).parent

MISSING = re.compile(r"No module named '(PIL|matplotlib|sklearn|soundfile|soxr|tokenizers)'")
"""What only the examples need. A machine with a GPU may have no way to install it."""


def pytest_configure(config):
    config.addinivalue_line("markers", "one_order: the order of the threads does not matter")
    # A shell starts background jobs with Ctrl-C ignored, and one test presses it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    harness.start()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if not os.environ.get("CI") and (missing := MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, missing[0])
    return report


def pytest_report_header():
    return f"cuda: on {'the GPU' if driver.has_gpu() else 'the stand-in driver, with no GPU'}"


def pytest_generate_tests(metafunc):
    if not driver.has_gpu() and not metafunc.definition.get_closest_marker("one_order"):
        metafunc.parametrize("thread_order", ["forward", "reverse"], indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_chosen(item):
        is_shared = "backend" in item.fixturenames and not item.get_closest_marker("cpu_only")
        return is_shared or item.path.is_relative_to(HERE)

    number, count = map(int, config.getoption("share").split("/"))
    chosen = dict.fromkeys([*filter(is_chosen, items)][number - 1 :: count])
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = chosen
    refused = pytest.mark.xfail(reason="it runs no Python", raises=gx.BackendError, strict=True)
    for item in items:
        if "scalar_op" in item.name and "backend" in item.fixturenames:
            item.add_marker(refused)


def pytest_terminal_summary(terminalreporter):
    count = len(list(disk_cache.directory().glob("*.checked")))
    names = " and ".join(architectures.ARCHITECTURES)
    terminalreporter.write_line(f"{pytest_report_header()}; {count:,} kernels checked for {names}")


@pytest.fixture(autouse=True)
def thread_order(request):
    with harness.thread_order(getattr(request, "param", None) == "reverse"):
        yield
    harness.refresh()
    architectures.check_new_kernels()


@pytest.fixture
def stand_in():
    """The stand-in's switches and counters. A test that takes it is skipped on a GPU."""
    if driver.has_gpu():
        pytest.skip("it needs the stand-in driver")
    controls = driver.controls()
    limit = controls.memory_limit
    yield controls
    controls.memory_limit, controls.launches_until_failure = limit, 0
