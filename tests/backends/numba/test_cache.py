import os
import subprocess
import sys

import pytest

from graphcore.compilers import disk_cache

SCRIPT = """
import graphcore as gx
from graphcore.backends.numba import jit

compiled, compile_one = [], jit._compiled
jit._compiled = lambda *arguments: compiled.append(1) or compile_one(*arguments)
g = gx.Graph()
print(g.compile(g.input("x", ("n",)) * 3)([1, 2]).tolist(), len(compiled))
"""


def run(folder):
    environment = os.environ | {"GRAPHCORE_CACHE_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)


def test_a_new_process_compiles_only_what_is_missing_or_damaged(tmp_path):
    assert run(tmp_path) == "[3.0, 6.0] 2\n"
    assert run(tmp_path) == "[3.0, 6.0] 0\n"
    entry = next((tmp_path / "kernels").iterdir())
    entry.write_bytes(entry.read_bytes()[:-100])
    assert run(tmp_path) == "[3.0, 6.0] 1\n"


def test_an_entry_under_another_name_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path))
    disk_cache.write("a", b"code")
    assert disk_cache.read("a") == b"code"
    (disk_cache.directory() / "a").rename(disk_cache.directory() / "b")
    assert disk_cache.read("b") is None


def test_a_folder_that_cannot_be_made_gives_one_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(RuntimeWarning, match="cannot be cached"):
        disk_cache.write("a", b"code")
    disk_cache.write("b", b"code")
    assert disk_cache.read("b") is None
