"""A few of the random graphs that `make test-cuda` goes on to check by the thousand."""

from dataclasses import replace

import pytest

from tests.fuzz.failures import report
from tests.fuzz.generator import cases


@pytest.mark.one_order  # The checks themselves run each graph in both.
def test_random_graphs():
    for case in cases(10, 1002):
        if failure := report(replace(case, backend="cuda")):
            pytest.fail(failure, pytrace=False)
