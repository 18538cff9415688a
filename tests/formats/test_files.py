import errno
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file

import graphcore as gx
from graphcore.formats.files import replacing
from graphcore.runtime import windows_files

LIMIT = 4096

# It ends in the middle of its write, and cleans nothing up.
KILLED = f"""
import os, sys
import numpy as np
import graphcore as gx
from graphcore.formats import checksums

checksums.with_header_checksum = lambda header: os._exit(9)
gx.save_checkpoint(sys.argv[1], {{"w": gx.Graph().state("w", np.zeros({LIMIT}))}})
"""


def save(path, size=1):
    gx.save_checkpoint(path, {"w": gx.Graph().state("w", np.ones(size))})


@pytest.fixture
def path(tmp_path):
    save(tmp_path / "run.safetensors")
    return tmp_path / "run.safetensors"


def test_a_kill_leaves_the_previous_file_whole(path):
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == 9
    assert path.read_bytes() == before
    save(path, 2)
    assert path.read_bytes() != before


def test_running_out_of_room_leaves_the_previous_file_and_nothing_else(path):
    resource = pytest.importorskip("resource")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LIMIT, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*run.safetensors: File too") as caught:
            save(path, LIMIT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(caught.value, gx.GraphError)
    assert caught.value.errno == errno.EFBIG
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_disk_that_is_found_full_only_when_flushed_does_too(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(gx.GraphError, match="No space left"):
        save(path, 2)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_an_interrupt_does_too(path):
    def write():
        with replacing(path) as temp:
            temp.write_bytes(b"half")
            raise KeyboardInterrupt

    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write()
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.posix
def test_a_new_file_has_the_usual_mode_and_an_old_one_keeps_its_mode_and_its_links(path):
    usual, link = path.with_name("usual"), path.with_name("latest")
    usual.touch()
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    save(link, 1000)
    assert link.is_symlink()
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_size > 8000) == (0o640, True)


def test_a_file_that_is_being_read_is_replaced(path):
    with path.open("rb") as file:
        threading.Timer(0.05, file.close).start()
        save(path, 2)
    assert load_file(path)["w"].tolist() == [1, 1]


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace such files")
def test_a_file_that_stays_open_or_is_read_only_is_left_as_it_is(path, monkeypatch):
    monkeypatch.setattr(windows_files, "PATIENCE_SECONDS", 0.05)
    before = path.read_bytes()
    with path.open("rb"), pytest.raises(gx.GraphError, match="cannot write"):
        save(path, 2)
    path.chmod(stat.S_IREAD)
    with pytest.raises(gx.GraphError, match="it is read-only"):
        save(path, 2)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.posix
def test_refuses_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(gx.GraphError, match="not a regular file"):
        save(tmp_path / "pipe")


def test_refuses_what_is_no_place_for_a_file(tmp_path):
    with pytest.raises(gx.GraphError, match="it is a folder"):
        save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"cannot write .*absent.run: No such file"):
        save(tmp_path / "absent" / "run")


def temp_folders(path):
    return set(path.parent.glob(".graphcore-*.partial"))


def test_a_save_removes_the_folder_of_a_dead_writer_and_not_of_a_live_one(path):
    with replacing(path) as temp:
        temp.write_text("whole")
        subprocess.run([sys.executable, "-c", KILLED, path])
        assert len(temp_folders(path)) == 2
        for each in temp.parent, *temp.parent.iterdir():
            os.utime(each, (0, 0))
        save(path)
        assert temp_folders(path) == {temp.parent}
    assert (path.read_text(), temp_folders(path)) == ("whole", set())


def test_a_folder_with_no_lock_is_removed_once_it_has_long_been_idle(path):
    with replacing(path) as temp:
        folder = temp.parent
    folder.mkdir()
    (folder / "run").touch()
    os.utime(folder, (0, 0))
    save(path)
    assert temp_folders(path) == {folder}
    os.utime(folder / "run", (0, 0))
    save(path)
    assert not temp_folders(path)


def test_a_save_does_not_list_the_folder_of_its_file(path, monkeypatch):
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    save(path)
    assert str(path.parent) not in map(str, listed)


def test_many_writers_of_one_path_each_write_a_whole_file(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: save(path, 3), range(40)))
    assert (load_file(path)["w"].tolist(), temp_folders(path)) == ([1, 1, 1], set())
