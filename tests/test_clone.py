"""A clone as Git for Windows makes it, with no symbolic links and with `core.autocrlf`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = "graphcore", "compilers", "backends", "tests/formats/samples"

pytestmark = pytest.mark.skipif(
    not shutil.which("git") and not os.environ.get("CI"), reason="it needs Git"
)

SCRIPT = """
import sys

# An editable install's finder would supply what the clone lacks.
sys.meta_path = [each for each in sys.meta_path if "editable" not in each.__module__]

import graphcore as gx

g = gx.Graph()
assert g.compile(g.input("x", ()) * 2, backend="numpy")(4) == 8
for name in "graphcore", "graphcore.compilers", "graphcore.backends":
    print(sys.modules[name].__path__[0])
"""


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree's package and samples, added to a repository and checked out again."""
    folder = tmp_path_factory.mktemp("clone")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}

    def git(*arguments):
        subprocess.run(["git", "-C", folder, *arguments], env=variables, check=True)

    git("init", "--quiet")
    git("--work-tree", ROOT, "add", ".gitattributes", *FOLDERS)
    git("-c", "core.symlinks=false", "-c", "core.autocrlf=true", "checkout-index", "--all")
    return folder


def test_the_package_is_imported_whole_from_its_root(clone):
    assert (clone / "graphcore" / "compilers").is_file()
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=clone, text=True)
    assert list(map(Path, printed.splitlines())) == [clone / name for name in FOLDERS[:3]]


def test_no_line_ending_changes(clone):
    for name in "graphcore/__init__.py", "tests/formats/samples/version3.gx":
        assert (clone / name).read_bytes() == (ROOT / name).read_bytes()
