"""Numba chooses the target, and a warm start does without it."""

import pytest
from numba.core.codegen import JITCPUCodegen

import graphcore as gx
from graphcore.backends.numba.llvm import numba_api
from tests.processes import finished, started

PROGRAM = """
import sys
{}
import graphcore as gx
from graphcore.backends.numba.llvm.target import host

g = gx.Graph()
print(g.compile(g.input("x", ("n",)).sum())([1, 2]), host().options.opt, end=" ")
print(*(name for name in ("numba", "networkx") if name in sys.modules))
"""


def test_numba_is_asked_again_only_if_its_answer_may_differ(tmp_path):
    def run(first="", **variables):
        process = started(PROGRAM.format(first), GRAPHCORE_CACHE_DIR=tmp_path, **variables)
        return finished(process)[0].split()

    assert run() == ["3.0", "3", "numba"]
    assert run(NUMBA_OPT=1) == ["3.0", "1", "numba"]
    assert run("import numba; numba.config.OPT = numba.core.config._OptLevel(2)")[1] == "2"
    assert run() == ["3.0", "3"]


def test_a_numba_that_has_changed_is_named(monkeypatch):
    monkeypatch.delattr(JITCPUCodegen, "_customize_tm_options")
    with pytest.raises(gx.BackendError, match=r"Numba [\d.]+ has changed .*_customize_tm_options"):
        numba_api.target_options()
