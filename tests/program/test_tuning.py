from types import SimpleNamespace

import numpy as np
import pytest

from graphcore.program import tuning
from tests.language.functions.oracle import refused


def test_numpys_scalars_are_budgets_too():
    given = [np.True_, np.False_, np.int64(3), np.float32(0.5)]
    assert [tuning.budget(tune) for tune in given] == [tuning.DEFAULT_SECONDS, 0, 3, 0.5]


@pytest.mark.parametrize("tune", [None, [1], np.inf, 2**1024], ids=lambda tune: type(tune).__name__)
def test_what_is_no_budget(tune):
    with refused(ValueError, "tune must be True, False or a number of seconds"):
        tuning.budget(tune)


@pytest.mark.parametrize("searches", [True, False])
def test_the_bar_shows_only_for_a_search_and_leaves_stdout_alone(searches, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)

    def tune(sizes, run, seconds, progress):
        if searches:
            progress(0)
        print("the host's line")

    tuning.search(SimpleNamespace(tune=tune), {}, None, 1)
    out, err = capsys.readouterr()
    assert (out, "Tuning" in err) == ("the host's line\n", searches)
