"""Runs `graphc` in a folder that holds a small model."""

import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from graphcore.cli import main

PRELUDE = "import numpy as np; import graphcore as gx; g = gx.Graph(); x = g.input('x', ('n',))\n"


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file whose first line makes the graph `g` and its input `x`."""
    monkeypatch.chdir(tmp_path)

    def write(body, name="model.py"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(PRELUDE + textwrap.dedent(body).lstrip("\n"), encoding="utf-8")

    write("def build(): return gx.exp(x) + gx.exp(x)")
    return write


@pytest.fixture
def graphc(write, capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(arguments)
        return Result(caught.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def command(write):
    """Starts `graphc` as a process of its own."""
    return [sys.executable, "-m", "graphcore.cli"]
