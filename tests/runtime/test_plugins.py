import sys
from pathlib import Path
from subprocess import run

import pytest

ROOT = Path(__file__).parents[2]

SCRIPT = """
from importlib.metadata import distributions

import graphcore as gx
from graphcore.backend import find_backend
from graphcore.runtime import plugins

assert not [each for each in distributions() if "graphcore" in each.name]
passes = [plugins.load("passes", name) for name in plugins.installed("passes")]
assert passes and all(isinstance(each, gx.Pass) for each in passes)
for name in plugins.installed("backends"):
    find_backend(name)
    print(name)
g = gx.Graph()
for backend in "numpy", "numba":
    print(g.compile(g.input("x", ()) * 2, backend=backend)(4))
"""


@pytest.mark.posix
def test_a_source_tree_that_is_not_installed_finds_the_built_in_plug_ins(tmp_path):
    """The interpreter is given the package and its dependencies, but none of its metadata."""
    (tmp_path / "graphcore").symlink_to(ROOT / "graphcore")
    for folder in (Path(entry) for entry in sys.path if entry.endswith("-packages")):
        for entry in folder.glob("*"):
            is_ours = "graphcore" in entry.name or "tiny" in entry.name
            if not is_ours and not (tmp_path / entry.name).exists():
                (tmp_path / entry.name).symlink_to(entry)
    command = [sys.executable, "-E", "-S", "-c", SCRIPT]
    done = run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["cuda", "numba", "numpy", "8.0", "8.0"], done.stderr
