"""`graphc run`, with each kind of SOURCE, of input and of output."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import graphcore as gx
from graphcore.runtime import resources

X, Y = np.array([1.0, 2.0]), np.array([10, 20])


@pytest.fixture
def run(graphc):
    g = gx.Graph()
    x, y = g.input("x", ("n",)), g.input("a=b", ("n",), "int32")
    for name in "pair.gx", "pair.gxb":
        g.save(name, {"sum": x + y, "file": (x / 4).astype("bfloat16")})
    np.save("x.npy", X)
    np.savez("both.npz", **{"x": X, "a=b": Y, "other": Y})
    np.savez_compressed("lone.npz", Y)
    safetensors.numpy.save_file({"x": X, "ids": Y}, "both.safetensors")
    Path("table.csv").write_text("label;x;y\ncat;1,0;10\ndog;2,0;20\n")

    def run(source, *arguments):
        return graphc("run", source, "--backend", "numpy", *arguments)

    return run


@pytest.mark.parametrize("source", ["pair.gx", "pair.gxb"])
@pytest.mark.parametrize(
    "inputs",
    [
        ["both.npz"],
        ["x=x.npy", "a=b=lone.npz"],
        ["x=both.safetensors", "a=b=both.safetensors:ids"],
        ["x=table.csv:x", "a=b=table.csv:y"],
    ],
)
def test_reads_each_format(run, source, inputs):
    result = run(source, *(f"--input={each}" for each in inputs))
    assert result == (0, "sum: f32[2]\n[11.0, 22.0]\nfile: bf16[2]\n[0.25, 0.5]\n", "")


def test_a_lone_input_needs_no_name_and_the_default_backend_runs(run, graphc):
    assert graphc("run", "model.py:build", "-i", "x.npy", "-o", "y.npy").err == "output: f32[2]\n"
    np.testing.assert_allclose(np.load("y.npy"), 2 * np.exp(X), rtol=1e-6)


def test_writes_outputs_by_name(run):
    assert run("pair.gx", "-i", "both.npz", "-o", "out.npz")[:2] == (0, "")
    with np.load("out.npz") as saved:
        assert {k: v.tolist() for k, v in saved.items()} == {"sum": [11, 22], "file": [0.25, 0.5]}
    assert run("pair.gx", "-i", "both.npz", "-o", "out.safetensors").code == 0
    assert safetensors.numpy.load_file("out.safetensors")["file"].dtype == "bfloat16"


def test_flags_settle_an_empty_row_and_a_comment(run):
    Path("gaps.csv").write_text("id,x\na,-inf\n,\n#7,-inf\n")
    arguments = "model.py:build", "-i", "gaps.csv:x"
    assert "gaps.csv:4: this line may be a comment" in run(*arguments, "--empty", "nan").err
    assert "gaps.csv:3: the row is empty" in run(*arguments, "--no-comments").err
    assert run(*arguments, "--no-comments", "--empty", "nan").out.endswith("[0.0, nan, 0.0]\n")
    assert run(*arguments, "--comments", "--empty", "skip").out.endswith("[0.0]\n")


def test_says_that_it_skips_empty_rows_at_the_end(run):
    Path("padded.csv").write_text("id,x\na,-inf\n,\n")
    code, out, err = run("model.py:build", "-i", "padded.csv:x")
    assert (code, out) == (0, "output: f32[1]\n[0.0]\n")
    assert err.startswith("note: padded.csv:3: skipped 1 empty row at the end; give --empty nan")


def test_takes_dims(run, write):
    write("def build(): return g.arange(g.dim('a=b'))")
    assert run("model.py:build", "--dim", "a=b=3").out == "output: i64[3]\n[0, 1, 2]\n"
    assert "no input fixes the dim 'a=b'" in run("model.py:build").err
    assert run("model.py:build", "--dim", "a=b=-1").code == 2
    assert "not enough memory" in run("model.py:build", "--dim", f"a=b={2**55}").err


def test_check_finite_names_the_op_and_the_line_of_a_file(run):
    Path("log.gx").write_text(
        '%x = input "x" : f32[n]\n%less = sub %x, 2\n%y = log %less\nreturn %y'
    )
    assert run("log.gx", "-i", "x.npy").out == "output: f32[2]\n[nan, -inf]\n"
    assert run("log.gx", "-i", "x.npy", "--check-finite", "-o", "out.npz") == (
        1,
        "",
        "error: check_finite: log gave nan at [0] of f32[n], from -1.0, though its operands are "
        "finite\n  at log.gx:3, in %y\n",
    )
    assert not Path("out.npz").exists()


def test_check_finite_follows_a_gradient_to_its_line(run, write):
    write("root = gx.sqrt(x - 1)\ndef build(): return gx.grad(root.sum(), x)[x]")
    code, _, err = run("model.py:build", "-i", "x.npy", "--check-finite")
    assert code == 1
    assert "div gave inf at [0]" in err
    assert "at model.py:2, in <module>" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "the model needs 'x', f32[n], and 'a=b', i32[n], as in --input NAME=FILE"),
        ("-i z=x.npy", "'z' is not an input; the model has 'x', 'a=b'"),
        ("-i x.npy", "say which input x.npy is"),
        ("-i x=x.npy -i both.npz", "the input 'x' is given twice"),
        ("-i x=absent.npy", "cannot read absent.npy: No such file"),
        ("-i x=.", "it is a folder"),
        ("-i x=model.py", "model.py is of no known kind"),
        ("-i x=both.npz:z", "both.npz has no array 'z'; it has 'x', 'a=b', 'other'"),
        ("-i x=x.npy -i a=b=x.npy", "input 'a=b' must be int32, but is float64"),
        ("-i x=cut.npy", "cut.npy is cut short"),
        ("-i x=cut.npz", "cut.npz is cut short"),
        ("-i x=cut.safetensors", "cut.safetensors is not a safetensors file"),
        ("-i x=twice.npy", "twice.npy holds more than one array"),
        ("-i x=objects.npy", "pickled objects, which are never loaded"),
        ("-i x=words.npy", "must hold real numbers or bools"),
        ("-i x=vast.npz", "the size of an array in bytes is 8,000,000,000,000"),
        ("-i both.npz --dim m=1", "'m' is not a dim; the model has 'n'"),
        ("-i both.npz -o both.npz", "cannot write both.npz: it is the source"),
        ("-i both.npz -o out.npy", "a .npy file holds one array, not 2"),
        ("-i both.npz -o absent/out.npz", f"cannot write {Path('absent/out.npz')}"),
    ],
)
def test_bad_input_gets_one_line(run, arguments, message):
    for whole in map(Path, ["x.npy", "both.npz", "both.safetensors"]):
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:-9])
    Path("twice.npy").write_bytes(Path("x.npy").read_bytes() * 2)
    np.save("objects.npy", np.array([{}]))
    np.save("words.npy", np.array(["a"]))
    with zipfile.ZipFile("vast.npz", "w") as archive, archive.open("x.npy", "w") as entry:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(entry, header)
    code, out, err = run("pair.gx", *arguments.split())
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize("command", ["run", "optimize", "dump"])
@pytest.mark.parametrize("name", ["pair.gx", "pair.gxb"])
def test_a_damaged_source_gets_one_line_and_harms_no_output(run, graphc, command, name):
    Path(name).write_bytes(Path(name).read_bytes()[:-12])
    Path("out.npz").write_text("old")
    code, out, err = graphc(command, name, "-o", "out.npz")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"error: {name}")
    assert Path("out.npz").read_text() == "old"


def test_a_finite_number_does_not_become_an_infinity(run):
    np.save("large.npy", [np.inf, 1e300])
    code, _, err = run("model.py:build", "-i", "large.npy")
    assert (code, err) == (1, "error: input 'x' holds 1e+300, which is too large for float32\n")


def test_an_array_is_judged_before_it_is_allocated(run, monkeypatch):
    np.savez_compressed("square.npz", np.zeros((9, 9)))
    np.savez_compressed("long.npz", np.zeros(1000))
    monkeypatch.setattr(resources, "memory_bytes", lambda: 10_000)
    monkeypatch.delattr(np.lib.format, "read_array")
    assert "must be f32[n], but has the shape [9, 9]" in run("pair.gx", "-i", "x=square.npz").err
    assert "the inputs need 12.0 kB, of 10.0 kB" in run("pair.gx", "-i", "x=long.npz").err
