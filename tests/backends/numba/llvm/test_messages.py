import runpy

import pytest

from graphcore.backends.numba.llvm.messages import without_messages

SOURCE = """
import math

def shifted(x):
    if math.floor(x) < 0:
        raise ValueError(f"{x:.2f} is negative")
    assert x < 9, f"{x:.2f} is large"
    return math.sqrt(x) + 2
"""


@pytest.fixture
def function(tmp_path):
    (tmp_path / "ops.py").write_text(SOURCE)
    return runpy.run_path(str(tmp_path / "ops.py"))["shifted"]


def test_only_the_messages_go(function):
    bare = without_messages(function)
    assert bare(4) == 4
    for x, error in (-1, ValueError), (9, AssertionError):
        with pytest.raises(error, match=r"^$"):
            bare(x)


@pytest.mark.parametrize(("old", "new"), [("+", "*"), ("2\n", "2.0\n"), ("sqrt(x)", "sqrt(-x)")])
def test_a_source_that_was_edited_is_not_the_functions(function, tmp_path, old, new):
    (tmp_path / "ops.py").write_text(SOURCE.replace(old, new))
    assert without_messages(function) is None
