"""Output files, pipes, exit codes and help."""

import os
import subprocess
from pathlib import Path

import pytest

from graphcore.cli.streams import write_result


@pytest.mark.parametrize("name", ["dump", "optimize"])
def test_a_file_gets_what_standard_output_would(graphc, name):
    arguments = name, "model.py:build", "--backend", "numpy"
    result = graphc(*arguments).out
    assert graphc(*arguments, "-o", "-").out == result
    assert graphc(*arguments, "-o", "out.gx")[:2] == (0, "")
    assert Path("out.gx").read_text() == result
    assert sorted(os.listdir()) == ["model.py", "out.gx"]


@pytest.mark.posix
def test_replacing_a_file_keeps_its_links_and_its_mode(graphc):
    target, link = Path("target.gx"), Path("link.gx")
    target.touch(0o600)
    link.symlink_to(target)
    assert graphc("dump", "model.py:build", "-o", "link.gx").code == 0
    assert link.is_symlink()
    assert target.read_text().endswith("return %2\n")
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.posix
def test_a_named_pipe_is_written_and_not_replaced(graphc):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert graphc("dump", "model.py:build", "-o", "pipe").code == 0
        assert reader.read().endswith("return %2\n")


def test_a_failure_leaves_the_old_file(graphc):
    Path("out.gx").write_text("old")
    assert graphc("dump", "model.py:absent", "-o", "out.gx").code == 1
    assert Path("out.gx").read_text() == "old"


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("absent/out.gx", "No such file or directory"),
        (".", "Is a directory"),
        ("model.py", "it is the source"),
    ],
)
def test_an_output_that_cannot_be_written(graphc, output, reason):
    result = graphc("dump", "model.py:build", "-o", output)
    assert result == (1, "", f"error: cannot write {Path(output)}: {reason}\n")
    assert "def build" in Path("model.py").read_text()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["dump"], "SOURCE"),
        (["undo"], "undo"),
        (["dump", "model.py:build", "--stage", "linked"], "linked"),
        (["dump", "model.py:build", "--format", "gif"], "gif"),
        (["dump", "model.py:build", "--backend", "[/b]tpu"], "[/b]tpu"),
        (["optimize", "model.py:build", "--passes", "cse,csee"], "csee"),
    ],
)
def test_bad_usage_exits_with_2(graphc, arguments, named):
    code, out, err = graphc(*arguments)
    assert (code, out) == (2, "")
    assert named in err


def test_a_reader_may_leave_early(command):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["optimize", "model.py:build", "--backend", "numpy", "--passes", ""]
    with open(writer, "wb") as pipe:
        done = subprocess.run([*command, *arguments], stdout=pipe, stderr=subprocess.PIPE)
    assert done.returncode == 0
    starts = [line.split()[0] for line in done.stderr.splitlines()]
    assert starts == [b"pass", b"(source)", b"memory"]


def test_help_loads_no_backend(command):
    traced = [command[0], "-X", "importtime", *command[1:], "--help"]
    done = subprocess.run(traced, capture_output=True, text=True, check=True)
    assert "optimize" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numba", "llvmlite", "networkx", "graphcore.backends"}


@pytest.mark.parametrize("command", ["dump", "optimize"])
@pytest.mark.parametrize("weights", [bytes(16), b"\xcd\xcc\x8c\x3f" * 4])
def test_text_does_not_replace_weights(graphc, command, weights):
    Path("model.onnx_data").write_bytes(weights)
    result = graphc(command, "model.py:build", "-o", "model.onnx_data")
    assert result.code == 1
    assert "binary data" in result.err
    assert Path("model.onnx_data").read_bytes() == weights


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_replaces_text(graphc, encoding):
    Path("old.gx").write_text("# " + "é€" * 3000, encoding)
    assert graphc("optimize", "model.py:build", "-o", "old.gx").code == 0
    assert Path("old.gx").read_text().startswith("graphcore 3")


@pytest.mark.parametrize("name", ["a.gxb", "a.ONNX", "a.safetensors"])
def test_text_does_not_take_the_name_of_a_binary_format(graphc, name):
    result = graphc("dump", "model.py:build", "-o", name)
    assert result.code == 1
    assert "the result is text" in result.err
    assert not Path(name).exists()


@pytest.mark.parametrize("form", ["json", "dot", "html"])
def test_the_suffix_chooses_the_format_unless_one_is_given(graphc, form):
    dump, path = ("dump", "model.py:build", "--stage", "graph"), Path(f"a.{form}")
    graphc(*dump, "-o", str(path))
    assert path.read_text("utf-8") == graphc(*dump, "--format", form).out
    graphc(*dump, "-o", str(path), "--format", "text")
    assert path.read_text("utf-8") == graphc(*dump).out


def test_a_result_reaches_the_disk_before_it_takes_its_name(tmp_path, monkeypatch):
    path, seen = tmp_path / "out.gx", []
    path.write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: seen.append(path.read_text()))
    write_result("new", path)
    assert seen == (
        ["old", "new"] if os.name == "posix" else ["old"]
    )  # Then its folder, if it can.
