"""Whatever state the kernel cache is in, a kernel is right, and at worst is compiled again."""

import dataclasses
import errno
import os
import shutil
import stat
import tempfile
import threading
import uuid
from pathlib import Path

import llvmlite.binding
import pytest

import graphcore as gx
from graphcore.backends import numba as backend
from graphcore.backends.numba.llvm import jit
from graphcore.runtime import disk_cache, fingerprints
from tests.processes import in_a_child

A, B = "a" * 40, "b" * 40


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path / "cache"))
    return disk_cache.directory()


@pytest.fixture
def compilations(monkeypatch):
    """A function that runs a kernel as a new process would, and counts what had to be compiled."""
    g, factor = gx.Graph(), uuid.uuid4().int >> 70
    y, compiled, compile_one = g.input("x", (2,), "int64") * factor, [], jit._compiled
    with monkeypatch.context() as patches:  # The driver, which a process loads once.
        patches.setattr(disk_cache, "write", lambda key, payload: None)
        g.compile(-y)
    monkeypatch.setattr(jit, "_compiled", lambda *given: compiled.append(1) or compile_one(*given))

    def run():
        compiled.clear()
        monkeypatch.setattr(jit, "_loaded", {})
        assert g.compile(y)([1, 2]).tolist() == [factor, 2 * factor]
        return len(compiled)

    return run


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGE = {
    "emptied": lambda content: b"",
    "cut in the checksum": lambda content: content[:20],
    "cut by a byte": lambda content: content[:-1],
    "lengthened": lambda content: content + b"\0",
    "zeroed": lambda content: bytes(len(content)),
    "a bit of the checksum": lambda content: flipped(content, 3),
    "a bit of the code": lambda content: flipped(content, 200),
}


def test_a_damaged_entry_is_compiled_again_and_mended(folder, compilations):
    assert (compilations(), compilations()) == (1, 0)
    [entry] = folder.iterdir()
    for name, damage in DAMAGE.items():
        entry.write_bytes(damage(entry.read_bytes()))
        assert (compilations(), compilations()) == (1, 0), name


def test_an_entry_under_another_name_is_a_miss(folder):
    disk_cache.write(A, b"code")
    assert disk_cache.read(A) == b"code"
    (folder / A).rename(folder / B)
    assert disk_cache.read(B) is None


@pytest.mark.parametrize(
    "make",
    [
        os.mkdir,
        pytest.param(lambda path: os.mkfifo(path), marks=pytest.mark.posix),
        pytest.param(lambda path: path.symlink_to("nowhere"), marks=pytest.mark.posix),
    ],
    ids=["folder", "pipe", "link"],
)
def test_what_is_no_file_is_a_miss(folder, make):
    disk_cache.write(A, b"code")
    make(folder / B)
    assert disk_cache.read(B) is None


@pytest.mark.parametrize(
    ("change", "left"), [(lambda: disk_cache.write(A, b"new"), b"new"), (disk_cache.clear, None)]
)
def test_an_entry_that_is_being_read_can_be_replaced_or_removed(folder, change, left):
    disk_cache.write(A, b"old")
    with (folder / A).open("rb") as file:
        threading.Timer(0.05, file.close).start()
        change()
    assert disk_cache.read(A) == left


def another_source(package):
    def change(patches, scratch):
        shutil.copytree(Path(package.__file__).parent, scratch, ignore=lambda *_: ["__pycache__"])
        with max(scratch.rglob("*.py")).open("a") as source:
            source.write("#")
        patches.setattr(fingerprints, "_IMPORTED", 2**63)
        patches.setattr(package.__spec__, "origin", str(scratch / "__init__.py"))
        patches.setattr(fingerprints, "_of_source", fingerprints._of_source.__wrapped__)

    return change


def another(owner, name, value):
    return lambda patches, scratch: patches.setattr(owner, name, value)


def another_target(**options):
    def change(patches, scratch):
        other = dataclasses.replace(jit.host(), options=jit.host().options._replace(**options))
        patches.setattr(jit, "host", lambda: other)

    return change


CHANGES = {
    "the generators": another_source(backend),
    "Numba's settings": another_target(opt=1),
    "llvmlite": another(llvmlite, "__version__", "9.0"),
    "LLVM": another(llvmlite.binding, "llvm_version_info", (99, 0, 0)),
    "the CPU": another_target(features=""),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_another_version_or_cpu_compiled_is_a_miss(change, compilations, tmp_path):
    assert compilations() == 1
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(jit, "environment", jit.environment.__wrapped__)
        assert compilations() == 0
        CHANGES[change](patches, tmp_path / "source")
        assert (compilations(), compilations()) == (1, 0)
    assert compilations() == 0


def test_a_package_without_its_source_shares_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(backend.__spec__, "origin", str(tmp_path / "package.zip" / "module.py"))
    monkeypatch.setattr(fingerprints, "_of_source", fingerprints._of_source.__wrapped__)
    assert jit.environment.__wrapped__() != jit.environment.__wrapped__()


def test_nor_does_one_whose_source_has_changed_since_its_import(monkeypatch, tmp_path):
    another_source(backend)(monkeypatch, tmp_path / "source")
    assert jit.environment.__wrapped__() == jit.environment.__wrapped__()
    monkeypatch.setattr(fingerprints, "_IMPORTED", 0)
    assert jit.environment.__wrapped__() != jit.environment.__wrapped__()


def failing(code):
    def fail(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize(
    ("owner", "name", "code"),
    [(tempfile, "mkstemp", errno.EROFS), (os, "replace", errno.ENOSPC)],
    ids=["read-only", "full"],
)
def test_a_disk_that_takes_no_writes_gives_one_warning_and_still_serves(
    folder, compilations, monkeypatch, owner, name, code
):
    disk_cache.write(A, b"code")
    os.utime(folder / A, (0, 0))
    monkeypatch.setattr(owner, name, failing(code))
    monkeypatch.setattr(os, "utime", failing(code))
    with pytest.warns(RuntimeWarning, match=os.strerror(code)):
        assert compilations() == 1
    assert compilations() == 1
    assert disk_cache.read(A) == b"code"
    assert os.listdir(folder) == [A]


def test_a_write_that_stops_halfway_leaves_nothing(folder, compilations):
    resource = pytest.importorskip("resource")

    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with pytest.warns(RuntimeWarning, match=os.strerror(errno.EFBIG)):
            assert compilations() == 1

    assert in_a_child(child) == 0
    assert os.listdir(folder) == []


def test_a_folder_that_cannot_be_made_gives_one_warning(folder):
    folder.parent.touch()
    with pytest.warns(RuntimeWarning, match="cannot be cached"):
        disk_cache.write(A, b"code")
    disk_cache.write(B, b"code")
    assert disk_cache.read(B) is None


@pytest.mark.posix
def test_a_user_with_no_home_gets_a_warning(compilations, monkeypatch):
    monkeypatch.delenv("GRAPHCORE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with pytest.warns(RuntimeWarning, match="no home folder"):
        assert compilations() == 1


@pytest.mark.posix
def test_it_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        disk_cache.write(A, b"code")
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder.parent, folder, folder / A)]
    assert modes == [0o700, 0o700, 0o600]


@pytest.mark.posix
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
def test_a_folder_that_others_can_write_to_is_not_used(folder, compilations, mode):
    assert compilations() == 1
    folder.chmod(mode)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert compilations() == 1
    folder.chmod(0o755)
    assert compilations() == 0


@pytest.mark.posix
def test_an_entry_that_others_can_write_to_is_replaced(folder, compilations):
    assert compilations() == 1
    next(folder.iterdir()).chmod(0o666)
    assert (compilations(), compilations()) == (1, 0)


def pretend_owner(monkeypatch, path, user):
    """Only root could really give a file away."""
    inode = path.stat().st_ino

    def owned(look):
        def looked(*arguments, **options):
            status = look(*arguments, **options)
            changed = os.stat_result((*status[:4], user, *status[5:]))
            return changed if status.st_ino == inode else status

        return looked

    monkeypatch.setattr(Path, "stat", owned(Path.stat))
    monkeypatch.setattr(os, "fstat", owned(os.fstat))


@pytest.mark.posix
@pytest.mark.parametrize("name", [".", A], ids=["the folder", "an entry"])
@pytest.mark.parametrize(("is_root", "found"), [(False, None), (True, b"code")])
def test_what_belongs_to_another_user_is_a_miss_unless_that_is_root(
    folder, monkeypatch, name, is_root, found
):
    disk_cache.write(A, b"code")
    pretend_owner(monkeypatch, folder / name, 0 if is_root else os.geteuid() + 1)
    assert disk_cache.read(A) == found


@pytest.mark.posix
def test_nothing_is_written_to_another_users_folder(folder, monkeypatch):
    disk_cache.write(A, b"code")
    pretend_owner(monkeypatch, folder, os.geteuid() + 1)
    with pytest.warns(RuntimeWarning, match="belongs to another user"):
        disk_cache.write(B, b"code")
    assert os.listdir(folder) == [A]


@pytest.mark.parametrize("processes", ["one", "one for each entry"])
def test_it_stays_within_its_size_and_keeps_what_is_in_use(folder, monkeypatch, processes):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 400_000)
    disk_cache.write(A, b"in use")
    (folder / "notes.txt").write_text("not the cache's")
    (folder / "tmpleft.partial").write_text("a process was killed as it wrote this")
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    for at in range(1, 120):
        if processes != "one":
            disk_cache._room.clear()
        disk_cache.write(name := f"{at:040x}", bytes(at * 100))
        os.utime(folder / name, (at, at))
        assert disk_cache.read(A) == b"in use"
        assert sum(disk_cache.entries().values()) <= 400_000
    kept = sorted(int(path.name, 16) for path in disk_cache.entries() if path.name != A)
    assert kept == list(range(kept[0], 120))
    assert sum(disk_cache.entries().values()) > 300_000
    assert (folder / "notes.txt").exists()
