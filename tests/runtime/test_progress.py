"""Progress shows for a long task, in a terminal or a notebook, and leaves nothing behind."""

import io
import uuid

import pytest

import graphcore as gx
from graphcore.runtime import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


def shown_by_a_compile(monkeypatch, kind, patience):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", patience)
    monkeypatch.setattr("sys.stderr", stream := kind())
    g = gx.Graph()
    g.compile(g.input("x", (2,), "int64") * (uuid.uuid4().int >> 70))
    return stream.getvalue()


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_long_compile_shows_a_line_and_erases_it(monkeypatch, kind):
    assert shown_by_a_compile(monkeypatch, kind, 0).endswith(f"\rCompiling 100%\r{' ' * 14}\r")


@pytest.mark.parametrize(("kind", "patience"), [(Terminal, 1e9), (io.StringIO, 0)])
def test_a_short_one_shows_nothing_and_nor_does_any_in_a_pipe(monkeypatch, kind, patience):
    assert shown_by_a_compile(monkeypatch, kind, patience) == ""


def test_a_host_with_no_standard_error_gets_no_exception(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr", None)
    with progress.progress("Working", patience=0) as advance:
        advance(0.5)
    assert capsys.readouterr().out == ""
