"""A Windows machine under Wine: conda-forge's Python, and a clone as Git for Windows makes one.

All of it is in one folder. It needs `wine`, `micromamba`, `git` and GNU's `ld` on the path.
"""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("GRAPHCORE_WINDOWS_BUILD") or ROOT / "build" / "windows").resolve()
CONDA, PREFIX, VENV, CLONE = (FOLDER / name for name in ("conda", "prefix", "venv", "clone"))
PYTHON = VENV / "Scripts" / "python.exe"

VERSION = "3.11"
"""Python 3.12 calls `CopyFile2` and `VariantToString`, which Wine 8 lacks."""

OVERRIDES = "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winemenubuilder.exe="
"""Microsoft's own C library, which comes with that Python; and nothing that opens a dialog."""

NOT_INHERITED = "PYTHON", "GIT_", "CI"


@contextmanager
def booted():
    """Makes the machine unless it is there, clones the working tree afresh, and keeps Wine up."""
    if missing := [tool for tool in ("wine", "micromamba", "git", "ld") if not shutil.which(tool)]:
        raise SystemExit(f"The Windows machine needs {' and '.join(missing)} on the path")
    PREFIX.mkdir(parents=True, exist_ok=True)
    _clone()
    try:
        # Else the first command would start Wine's services, and they would hold its pipe open.
        for command in ["wineserver", "--persistent"], ["wineboot"]:
            _run(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if not PYTHON.with_name("pip.exe").exists():  # The last thing that venv makes.
            _set_up()
        yield
    finally:
        subprocess.run(["wineserver", "--kill"], env=_environment(), check=False)


def run(program, *arguments):
    """Runs a program for Windows in the clone, and exits if that fails."""
    # Under Wine, Python cannot start with a plain file for its output.
    with subprocess.Popen(
        ["wine", program, *arguments],
        cwd=CLONE,
        env=_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
    if process.returncode:
        raise SystemExit(process.returncode)


def _set_up():
    print(f"Installing Python for Windows into {FOLDER}", file=sys.stderr)
    shutil.rmtree(CONDA, ignore_errors=True)
    source = "--platform=win-64", "--override-channels", "--channel=conda-forge"
    _run("micromamba", "create", "--quiet", "--yes", "-p", CONDA, *source, f"python={VERSION}")
    _run("wine", "winecfg", "-v", "win10")
    _supply_random_bytes()
    run(CONDA / "python.exe", "-m", "venv", _on_windows(VENV))


def _supply_random_bytes():
    """Wheels made with Rust import `ProcessPrng`, which Wine 8 has only by its older name."""
    library = PREFIX / "drive_c" / "windows" / "system32" / "bcryptprimitives.dll"
    if not library.exists():
        exports = FOLDER / "bcryptprimitives.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        _run("ld", "-m", "i386pep", "--shared", "--entry=0", "-o", library, exports)


def _clone():
    """Commits the working tree to a repository of its own, so that edits are tested too."""
    origin = FOLDER / "origin"
    for folder in origin, CLONE:
        shutil.rmtree(folder, ignore_errors=True)
    _run("git", "init", "--quiet", origin)
    git = "git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.com"
    _run(*git, "--work-tree", ROOT, "add", "--all")
    _run(*git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=The working tree")
    settings = "--config=core.symlinks=false", "--config=core.autocrlf=true"
    _run("git", "clone", "--quiet", *settings, origin, CLONE)


def _run(*command, **options):
    subprocess.run(command, env=_environment(), stdin=subprocess.DEVNULL, check=True, **options)


def _environment():
    kept = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    return kept | {
        "PYTHONUNBUFFERED": "1",
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": OVERRIDES,
        "WINEPATH": ";".join(map(_on_windows, [PYTHON.parent, CONDA, CONDA / "Library" / "bin"])),
        "WINEPREFIX": str(PREFIX),
    }


def _on_windows(path):
    return "Z:" + str(path).replace("/", "\\")
