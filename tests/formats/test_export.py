"""What `gx.export` writes and refuses. tests/full/export builds and runs the result."""

import numpy as np
import pytest

import graphcore as gx
from graphcore.formats.errors import FileError

FILES = ["Makefile", "main.c", "model.h", "model.o", "model.weights"]


@pytest.fixture
def program():
    g = gx.Graph()
    return g.compile(g.input("x", ("n", "m")) * g.parameter("w", np.float32(2)), backend="numpy")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_needs_no_compiler_and_gives_the_same_files_each_time(program, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    dims = {"n": [8, range(1, 4), 4], "m": range(2, 9, 3)}
    written = gx.export(program, folder := tmp_path / "new" / "My-Net", dims=dims, target="arm")
    first = contents(folder)
    assert sorted(path.name for path in written) == sorted(first) == FILES
    assert first["model.o"][:4] + first["model.o"][18:20] == b"\x7fELF\xb7\0"
    assert b'  GX_MY_NET_DIM_N, // "n": 1..4, 8\n' in first["model.h"]
    assert b'  GX_MY_NET_DIM_M, // "m": 2, 5, 8\n' in first["model.h"]

    (folder / "main.c").write_bytes(edited := first["main.c"] + b"// Mine.\n")
    with pytest.warns(UserWarning, match="main.c has edits of its own"):
        gx.export(program, folder, dims=dims, target="arm")
    assert contents(folder) == first | {"main.c": edited}


@pytest.mark.parametrize("name", ["model.h", "model.o", "model.weights"])
def test_a_file_that_no_export_wrote_is_not_replaced(program, tmp_path, name):
    (tmp_path / name).write_bytes(b"mine\n")
    with pytest.raises(gx.UsageError, match=f"{name} would be lost"):
        gx.export(program, tmp_path)
    with pytest.raises(FileError, match="it is not a folder"):
        gx.export(program, tmp_path / name)
    assert contents(tmp_path) == {name: b"mine\n"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"k": 1}}, "'k' is not a dim; the program has 'n', 'm'"),
        ({"dims": {"n": -1}}, "from 0 up"),
        ({"dims": {"n": range(4, 4)}}, "needs from 1 to"),
        ({"dims": {"n": range(0, 2**40, 2)}}, "needs from 1 to"),
        ({"dims": {"n": "1..4"}}, "takes a size, a list or a range, not '1..4'"),
        ({"dims": {"n": [1.5]}}, "not 1.5"),
        ({"dims": 4}, "dims is a dict"),
        ({"target": "sparc"}, "the target is one of host, avx2, .*, not 'sparc'"),
        ({"name": "a(); b"}, "a name is small ASCII letters and digits"),
        ({"name": "Net"}, "a name is small"),
    ],
)
def test_bad_options_write_nothing(program, tmp_path, options, message):
    with pytest.raises(gx.GraphError, match=message):
        gx.export(program, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_what_could_never_run_or_be_written_is_refused(tmp_path):
    g = gx.Graph()
    x, other = g.input("x", ("n",)), g.parameter("other", [1.0])
    program = g.compile(x.reshape(-1, 4), backend="numpy")
    with pytest.raises(gx.ShapeError, match="n = 7"):
        gx.export(program, tmp_path, dims={"n": 7})
    with pytest.raises(gx.UsageError, match="not a variable that the program reads"):
        gx.export(program, tmp_path, state=other)
    with pytest.raises(gx.BackendError, match=r"kept tensor .* has a dim in its shape"):
        gx.export(g.compile(x.sum(), keep=x + 1, backend="numpy"), tmp_path)


def test_a_tensor_that_no_machine_could_hold_is_refused(tmp_path):
    g = gx.Graph()
    huge = gx.broadcast_to(g.input("x", (4,)), (2**31, 2**31, 4))
    with pytest.raises(gx.BackendError, match="has too many elements"):
        gx.export(g.compile(gx.sin(huge), backend="numpy"), tmp_path)


def test_all_that_needs_python_is_refused_by_name(tmp_path):
    @gx.scalar_op
    def twice(x):
        return 2 * x

    g = gx.Graph()
    x, seen = g.input("x", (3, 3)), g.state("seen", np.zeros(1, "float32"), shape=("k",))
    outputs = [gx.linalg.cholesky(x), gx.nonzero(x), twice(x)]
    program = g.compile(outputs, updates={seen: gx.concatenate([seen, x[0]])}, backend="numpy")
    with pytest.raises(gx.BackendError, match="cannot be exported") as caught:
        gx.export(program, tmp_path / "out")
    for cause in "cholesky calls LAPACK", "nonzero", "op twice", "'seen' changes its shape":
        assert cause in str(caught.value)
    assert not list(tmp_path.iterdir())
