"""Progress shows for a long task, in a terminal or a notebook, and leaves nothing behind."""

import io
import time
import uuid

import pytest

import graphcore as gx
from graphcore.backends.numba.llvm import jit
from graphcore.runtime import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


def shown_by_a_compile(monkeypatch, kind, patience):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    monkeypatch.setattr("sys.stderr", stream := kind())
    monkeypatch.setattr(jit, "environment", lambda key=uuid.uuid4().bytes: key)  # noqa: B008
    g = gx.Graph()
    g.compile(g.input("x", (2,), "int64") * 3)
    return stream.getvalue()


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_long_compile_shows_a_line_and_erases_it(monkeypatch, kind):
    shown, last = shown_by_a_compile(monkeypatch, kind, 0), "Compiling: machine code 100%"
    assert shown.startswith("\rCompiling: passes   0%")
    assert shown.endswith(f"\r{last}\r{' ' * len(last)}\r")


def test_it_shows_in_the_midst_of_one_long_step(monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr("sys.stderr", stream := Terminal())
    with progress.of_compile():
        progress.report("the schedule")
        for _ in range(6000):
            time.sleep(0 if stream.getvalue() else 0.01)
        assert stream.getvalue() == "\rCompiling: the schedule   0%"


@pytest.mark.parametrize(("kind", "patience"), [(Terminal, 1e6), (io.StringIO, 0)])
def test_a_short_one_shows_nothing_and_nor_does_any_in_a_pipe(monkeypatch, kind, patience):
    assert shown_by_a_compile(monkeypatch, kind, patience) == ""


def test_a_host_with_no_standard_error_gets_no_exception(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr", None)
    with progress.of_task("Working") as advance:
        advance(0.5)
    assert capsys.readouterr().out == ""
