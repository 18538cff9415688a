import sys

import numpy as np
import pytest

import graphcore as gx


def test_prints_the_graph_as_built(graphc):
    assert graphc("dump", "model.py:build") == (
        0,
        '%x = input "x" : f32[n]\n'
        "%0 = exp %x : f32[n]\n"
        "%1 = exp %x : f32[n]\n"
        "%2 = add %0, %1 : f32[n]\n"
        "return %2\n",
        "",
    )


@pytest.mark.parametrize(("passes", "count"), [("default", 1), ("dead_code", 2), ("", 2)])
def test_prints_the_graph_after_the_passes(graphc, backend, passes, count):
    options = "--stage", "optimized", "--backend", backend, "--passes", passes
    assert graphc("dump", "model.py:build", *options).out.count("= exp ") == count


@pytest.mark.parametrize("stage", ["kernels", "code"])
def test_prints_each_kernel_under_its_ops(graphc, backend, stage):
    g = gx.Graph()
    x = g.input("x", ("n",))
    kernels = g.compile(gx.exp(x) + gx.exp(x), backend=backend).kernels
    code, out, err = graphc("dump", "model.py:build", "--stage", stage, "--backend", backend)
    assert (code, err) == (0, "")
    remark = "//" if (backend, stage) == ("cuda", "code") else "#"
    assert [line for line in out.splitlines() if line.startswith(f"{remark} kernel")] == [
        f"{remark} kernel {number}: {', '.join(kernel.ops)}"
        for number, kernel in enumerate(kernels)
    ]
    assert "exp" in out.partition("\n")[2]


def test_the_default_backend_generates_llvm_code(graphc):
    assert "define " in graphc("dump", "model.py:build", "--stage", "code").out
    assert "define " not in graphc("dump", "model.py:build", "--stage", "kernels").out


def test_elides_large_constants_on_a_screen_only(graphc, write, monkeypatch):
    write("def build(): return g.constant(np.arange(17))")
    assert str(np.arange(17).tolist()) in graphc("dump", "model.py:build").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "constant [...] : i64[17]" in graphc("dump", "model.py:build").out


@pytest.mark.parametrize("stage", ["graph", "optimized", "kernels", "code"])
@pytest.mark.parametrize("form", ["text", "json", "dot", "html"])
def test_names_cannot_drive_a_terminal_or_start_a_line(graphc, write, form, stage):
    write(r"""
        name = '\x1b[2J\x9b\u202e"\nforged\ud800'
        def build(): return -g.input(name, (name,))
    """)
    code, out, _ = graphc("dump", "model.py:build", "--format", form, "--stage", stage)
    assert code == 0
    assert out.replace("\n", "").isprintable()
    assert "\nforged" not in out


def test_a_page_is_not_written_to_a_screen(graphc, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert graphc("dump", "model.py:build", "--format", "html")[:2] == (2, "")
