"""An emulated Arm machine: qemu, Debian's Python for arm64, and the wheels that the tests need.

All of it is unpacked into one folder. Nothing is installed in the system, and no root is needed.
"""

import compileall
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = Path(os.environ.get("GRAPHCORE_ARM_BUILD") or ROOT / "build" / "arm").resolve()
QEMU = FOLDER / "qemu" / "usr" / "bin" / "qemu-aarch64"
SYSROOT = FOLDER / "sysroot"
PYTHON = FOLDER / "venv" / "bin" / "python"

CPU = "neoverse-n1"
"""The default, if QEMU_CPU names no other. qemu's own has SVE and signs pointers, very slowly."""

PACKAGES = "python3-minimal", "libpython3-stdlib", "libstdc++6", "libgomp1"
WHEEL_PLATFORMS = [
    f"manylinux{tag}_aarch64" for tag in ("_2_28", "_2_27", "_2_26", "_2_24", "2014")
]


def set_up():
    """Makes the machine, unless it is there and up to date."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    recipe = Path(__file__).read_text(), project["dependencies"], project["optional-dependencies"]
    stamp = FOLDER / f"made-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]}"
    if stamp.exists():
        return
    if not shutil.which("apt-get"):
        raise SystemExit("The emulated Arm machine is made of Debian's packages: it needs apt-get")
    print(f"Unpacking qemu and Python for Arm into {FOLDER}", file=sys.stderr)
    for old in FOLDER.glob("made-*"):
        old.unlink()
    for part in "qemu", "sysroot", "venv":
        shutil.rmtree(FOLDER / part, ignore_errors=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    _unpack(["qemu-user-static"], FOLDER / "qemu")
    if not QEMU.exists():  # Its name until Debian 13.
        QEMU.symlink_to("qemu-aarch64-static")
    _unpack(PACKAGES, SYSROOT, "APT::Architecture=arm64", "APT::Architectures=arm64")
    _make_venv((SYSROOT / "usr" / "bin" / "python3").resolve())
    stamp.touch()


def _unpack(packages, folder, *settings):
    """Unpacks Debian's packages, and those that they depend on."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "status").touch()
        for part in "lists", "archives":
            (scratch / part / "partial").mkdir(parents=True)
        own = f"Dir::State={name}", f"Dir::State::status={name}/status", f"Dir::Cache={name}"
        options = [f"-o{each}" for each in (*own, "APT::Sandbox::User=root", *settings)]
        apt = ["apt-get", "-qq", "-oDebug::NoLocking=1", *options]
        subprocess.run([*apt, "update"], check=True)
        download = [*apt, "install", "--download-only", "--no-install-recommends", *packages]
        subprocess.run(download, check=True)
        for package in (scratch / "archives").glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, folder], check=True)


def _make_venv(interpreter):
    """Its `python` is a script that starts qemu, so `sys.executable` needs no binfmt_misc."""
    venv = PYTHON.parents[1]
    PYTHON.parent.mkdir(parents=True)
    (venv / "pyvenv.cfg").write_text(f"home = {interpreter.parent}\n")
    qemu, sysroot, python = (shlex.quote(str(path)) for path in (QEMU, SYSROOT, interpreter))
    PYTHON.write_text(
        f'#!/bin/sh\nexec {qemu} -cpu "${{QEMU_CPU:-{CPU}}}" -L {sysroot} -0 "$0" {python} "$@"\n'
    )
    PYTHON.chmod(0o755)
    install = [
        *(sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"),
        *("--target", venv / "lib" / interpreter.name / "site-packages", "--only-binary=:all:"),
        *("--python-version", interpreter.name.removeprefix("python")),
        *(f"--platform={platform}" for platform in WHEEL_PLATFORMS),
    ]
    subprocess.run([*install, "--editable", f"{ROOT}[test]"], check=True)
    # Bytecode is the same on every CPU, and is made ten times as fast outside the emulator.
    compileall.compile_dir(SYSROOT / "usr" / "lib" / interpreter.name, quiet=2)
