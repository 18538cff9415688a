import pytest

from graphcore.runtime import disk_cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHCORE_CACHE_DIR", str(tmp_path / "cache"))
    return disk_cache.directory()


def test_a_cache_that_was_never_made_is_empty(graphc, folder):
    assert graphc("cache") == (0, f"0 files, 0 bytes, in {folder}\n", "")
    assert graphc("cache", "clear").code == 0
    assert not folder.exists()


def test_counts_and_clears_its_own_files_only(graphc, folder):
    disk_cache.write("a" * 40, bytes(1968))
    disk_cache.show("b" * 40 + ".cu", "x" * 900)
    (folder / "tmp_k3.partial").write_bytes(bytes(100))
    (folder / "notes.txt").write_text("mine")
    assert graphc("cache", "size").out == f"3 files, 3.0 kB, in {folder}\n"
    assert graphc("cache", "clear").out == f"removed 3 files, 3.0 kB, from {folder}\n"
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_finds_what_the_backend_stores(graphc, write, folder):
    write("def build(): return x * 0.6180339")
    graphc("dump", "model.py:build", "--stage", "kernels")
    assert any(folder.iterdir())
    graphc("cache", "clear")
    assert not any(folder.iterdir())


@pytest.mark.posix  # Windows says that a folder below a file is missing.
def test_a_folder_that_cannot_be_read_is_an_error(graphc, folder):
    folder.parent.write_text("a file")
    code, out, err = graphc("cache", "clear")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"error: cannot clear {folder}: ")
