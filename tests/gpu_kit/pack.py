"""Packs the tree with the wheels that a machine with a GPU and no network lacks."""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from tests.gpu_kit.layout import ARCHIVE, ROOT, WHEELS

MAX_BYTES = 60 << 20

TOO_LARGE = "llvmlite", "numba", "numpy"
"""The dependencies that the machine has to have."""

FOR_THE_TESTS = "hypothesis", "mpmath", "pytest-xdist", "soundfile", "soxr"


def interpreter(choice, scratch):
    """`choice` is a path, or a version. If that is not this Python's, conda-forge supplies it."""
    if choice == "{}.{}".format(*sys.version_info):
        return sys.executable
    if found := shutil.which(choice):
        return found
    if not shutil.which("micromamba"):
        raise SystemExit(f"Name a Python {choice} in GPU_PYTHON=, or install micromamba")
    source = "--override-channels", "--channel=conda-forge", f"python={choice}"
    run("micromamba", "create", "--quiet", "--yes", "-p", scratch / "conda", *source)
    return scratch / "conda" / "bin" / "python"


def gather_wheels(python, scratch):
    """They are chosen and built by `python`, so that they fit that version."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    run(python, "-m", "venv", scratch / "venv")
    builder = scratch / "venv" / "bin" / "python"
    pip = builder, "-m", "pip", "--quiet", "--disable-pip-version-check"
    tools = project["optional-dependencies"]["test-cuda"]
    run(*pip, "install", "numpy", *(name for name in tools if not name.startswith("graphcore")))
    script = "from tests.cuda.install_pycuda import wheel; print(wheel())"
    pycuda = run(builder, "-c", script, stdout=subprocess.PIPE).stdout.splitlines()[-1]
    needed = [name for name in project["dependencies"] if not name.startswith(TOO_LARGE)]
    shutil.rmtree(WHEELS, ignore_errors=True)
    run(*pip, "download", "--only-binary=:all:", "--dest", WHEELS, pycuda, *needed, *FOR_THE_TESTS)
    # It registers the entry points. The tree's own code is what runs.
    run(*pip, "wheel", "--no-deps", "--wheel-dir", WHEELS, copy_of_the_tree(scratch / "tree"))
    for name in TOO_LARGE:
        for wheel in WHEELS.glob(f"{name}-*"):
            wheel.unlink()


def tree():
    """The files that Git tracks, or would."""
    command = "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    names = run(*command, stdout=subprocess.PIPE).stdout.split("\0")
    return [ROOT / name for name in names if name and os.path.lexists(ROOT / name)]


def copy_of_the_tree(folder):
    """setuptools would leave its work in the tree itself, and pack what is stale there."""
    for path in tree():
        (copy := folder / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy, follow_symlinks=False)
    return folder


def run(*command, **options):
    return subprocess.run(command, cwd=ROOT, check=True, text=True, **options)


def main():
    parser = argparse.ArgumentParser("python -m tests.gpu_kit.pack", description=__doc__)
    parser.add_argument("python", help="the machine's Python: its version, or the path of a twin")
    choice = parser.parse_args().python
    with tempfile.TemporaryDirectory() as name:
        gather_wheels(interpreter(choice, Path(name)), Path(name))
    files = [*tree(), *sorted(WHEELS.iterdir())]
    nbytes = sum(path.lstat().st_size for path in files)
    if nbytes > MAX_BYTES:
        raise SystemExit(f"The kit takes {nbytes / 2**20:.1f} MiB, of {MAX_BYTES >> 20} at most")
    with tarfile.open(ARCHIVE, "w:gz", compresslevel=1) as archive:
        for path in files:
            archive.add(path, "gpu-kit" / path.relative_to(ROOT))
    print(f"{ARCHIVE.relative_to(ROOT)} holds {nbytes / 2**20:.1f} MiB. On the machine, run:")
    print(f"  tar xf {ARCHIVE.name} && cd gpu-kit && python3 -m tests.gpu_kit")


if __name__ == "__main__":
    main()
