"""Every way to name, and to get wrong, a `file.py:function`."""

import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("returned", "outputs", "updates"),
    [
        ("x", 1, 0),
        ("[x, -x]", 2, 0),
        ("x, -x", 2, 0),
        ("{'a': x, 'b': [-x, x * 2]}", 3, 0),
        ("x, {'named': -x}", 2, 0),
        ("x, None", 1, 0),
        ("x, {}", 1, 0),
        ("x, {v: v + 1}", 1, 1),
        ("[x, -x], [{v: v + 1}, {w: 3.0}]", 2, 2),
        ("[], {v: v + 1}", 0, 1),
    ],
)
def test_tells_outputs_from_updates(graphc, write, returned, outputs, updates):
    write(f"v, w = g.state('v', 1.0), g.state('w', 2.0)\ndef build(): return {returned}")
    code, out, _ = graphc("dump", "model.py:build")
    assert code == 0
    assert out.splitlines()[-1].count("%") == outputs
    assert out.count("\nupdate ") == updates


@pytest.mark.parametrize(
    "name", ["my models/a b.py", "run:1/a.py:b.py", "[red]é.py", "graphcore.py", "numpy.py"]
)
def test_takes_any_path(graphc, write, name):
    write("def build(): return -x", name)
    assert graphc("dump", f"{name}:build").out.endswith("%0 = neg %x : f32[n]\nreturn %0\n")


def test_runs_the_file_like_a_script_but_not_its_main_block(graphc, write):
    write("def layer(t): return -t", "project/sibling_of_model.py")
    write(
        """
        import argparse, dataclasses, os
        argparse.ArgumentParser().parse_args()
        os.chdir(os.path.dirname(__file__))

        @dataclasses.dataclass
        class Config:
            width: "int" = 4

        def build():
            from sibling_of_model import layer
            return layer(x)

        if __name__ == "__main__":
            raise SystemExit("trained")
        """,
        "project/model.py",
    )
    before = [*sys.path], [*sys.argv]
    assert graphc("dump", "project/model.py:build", "-o", "out.gx") == (0, "", "")
    assert "neg %x" in Path("out.gx").read_text()
    assert (sys.path, sys.argv) == before


def test_what_the_file_prints_stays_out_of_the_result(graphc, write):
    write("""
        import os
        print("on import")
        def build():
            os.write(1, b"from below Python\\n")
            return x
    """)
    code, out, err = graphc("dump", "model.py:build")
    assert (code, out) == (0, '%x = input "x" : f32[n]\nreturn %x\n')
    assert err == "on import\nfrom below Python\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.py:build", "cannot read absent.py: No such file or directory"),
        ("folder.py:build", "cannot read folder.py: it is a folder"),
        ("model.py", "model.py: name the function that builds the graph, as in model.py:build"),
        ("model.py:", "model.py: name the function that builds the graph, as in model.py:build"),
        ("model.py:biuld", "model.py has no function 'biuld'; it has build"),
        ("model.py:x", "model.py:x must be a function, not Tensor"),
        (
            "a.txt",
            "SOURCE must be a .gx, .gxb, .onnx or .pt2 file, or file.py:function, not 'a.txt'",
        ),
        ("", "SOURCE must be a .gx, .gxb, .onnx or .pt2 file, or file.py:function, not ''"),
        ("[b]\x9b2J.py:f", "cannot read [b]\\x9b2J.py: No such file or directory"),
        pytest.param(
            "[b]\x1b[2J.py:f",
            "cannot read [b]\\x1b[2J.py: No such file or directory",
            marks=pytest.mark.posix,
        ),
    ],
)
def test_a_source_that_names_nothing(graphc, source, message):
    Path("folder.py").mkdir()
    assert graphc("dump", source) == (1, "", f"error: {message}\n")


@pytest.mark.parametrize(
    ("body", "start", "line"),
    [
        ("def build(:", "SyntaxError: ", "2, in <module>"),
        ("import absent_module", "ModuleNotFoundError: No module named", "2, in <module>"),
        ("def build():\n  return 1 / 0", "ZeroDivisionError: division by zero", "3, in build"),
        ("def build(): return np.stack([])", "ValueError: need at least one", "2, in build"),
        ("def build(): raise SystemExit(0)", "SystemExit: 0", "2, in build"),
        ("def build(): assert not g", "AssertionError\n", "2, in build"),
        ("def build(): return build()", "RecursionError: ", "2, in build"),
        ("def build(): return g.ones((2, 3)) @ g.ones((4, 5))", "matmul: ", "2, in build"),
        ("def build(size): ...", "model.py:build must be callable with no arguments", None),
        ("def build(): ...", "model.py:build must return tensors, or (outputs, updates)", None),
        ("def build(): return []", "model.py:build must return tensors", None),
        ("def build(): return g", "model.py:build must return tensors", None),
        ("def build(): return x, 3", "model.py:build must return tensors", None),
        ("def build(): return np.ones(9999)", "model.py:build must return tensors", None),
        ("def build(): return x, {x: -x}", "updates: ", None),
        ("def build(): return x, gx.Graph().ones(2)", "compile: ", None),
    ],
)
def test_a_faulty_file_gets_a_message_and_the_users_line(graphc, write, body, start, line):
    write(body)
    code, out, err = graphc("dump", "model.py:build")
    assert (code, out) == (1, "")
    assert err.startswith(f"error: {start}")
    assert err.splitlines()[1:] == ([f"  at model.py:{line}"] if line else [])


def test_a_file_that_is_not_text(graphc):
    Path("model.py").write_bytes(b"\x93NUMPY\x00\x01")
    code, _, err = graphc("dump", "model.py:build")
    assert code == 1
    assert err.startswith("error: model.py: ")
