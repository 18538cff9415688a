"""What an exported library and its example do with bad input: a status, a message, and no harm."""

import ctypes
import subprocess

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn, optim
from graphcore.ir import ops
from tests.full.export.library import Library, Span, StatusError, run, spans
from tests.full.export.programs import decoder, normal
from tests.processes import installed


def refused(message):
    return pytest.raises(StatusError, match=message)


def lookup(seed=0, width=8):
    g = gx.Graph(seed=seed)
    rows, calls = g.input("rows", ("n",), "int32"), g.state("calls", np.int64(0))
    found = nn.Embedding(g, 10, width)(rows)
    return g.compile([found, found.sum()], updates={calls: calls + 1})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Library(lookup(), tmp_path_factory.mktemp("m"), dims={"n": [range(1, 5), 8]}) as built:
        yield built


@pytest.fixture
def library(shared):
    """No failure may change its state."""
    yield shared
    assert shared.read("calls") == 0


@pytest.mark.parametrize("n", [0, 5, 9, -1, 2**63 - 1])
def test_a_size_out_of_range(library, n):
    with refused(f"BAD_SIZE: the dim n is {n}, but the model was exported for 1..4, 8"):
        library.call("run", library.model, library.sizes({"n": n}), None, None, None)


def test_an_index_out_of_range(library):
    with refused("CHECK_FAILED: .* 12 is out of range for size 10"):
        library(n=2, rows=[1, 12])


def test_buffers_that_are_short_missing_misaligned_or_shared(library):
    memory, dims = np.zeros(64, "int32"), library.sizes({"n": 2})
    rows, found, total = memory[:2], memory[8:24], memory[30:31]
    library.call("scratch_bytes", library.model, dims, ctypes.byref(needs := ctypes.c_size_t()))
    scratch = np.zeros(needs.value, "uint8")
    null, odd = Span(None, 8), Span(rows.ctypes.data + 1, 8)
    for inputs, outputs, lent, message in [
        (
            spans([rows[:1]]),
            [found, total],
            None,
            "SHORT.*'rows' has 8 bytes, but its buffer has 4",
        ),
        (spans([rows]), [found[1:], total], None, "SHORT.*the output 'output_?0' has 64 bytes"),
        (spans([rows]), [found, total], spans([scratch[1:]]), f"SHORT.*needs {needs.value} bytes"),
        (None, [found, total], None, "BAD_ARGUMENT: `inputs` is NULL"),
        (ctypes.byref(null), [found, total], None, "BAD_ARGUMENT: the input 'rows' is at NULL"),
        (ctypes.byref(odd), [found, total], None, "BAD_ARGUMENT: the input 'rows' is not aligned"),
        (spans([rows]), [found, rows[1:]], None, "an output overlaps the input 'rows'"),
        (spans([rows]), [found, found[15:]], None, "an output overlaps the output"),
        (spans([scratch[-8:]]), [found, total], spans([scratch]), "scratch memory overlaps"),
    ]:
        with refused(message):
            library.call("run", library.model, dims, inputs, spans(outputs), lent)
    assert not memory.any()


def test_other_bad_arguments(library):
    word = np.zeros(2, "int64")
    for *call, message in [
        ("run", None, None, None, None, None, "`model` is NULL"),
        ("run", library.model, None, None, None, None, "`dims` is NULL, but n can vary"),
        ("describe_state", 0, None, "`tensor` is NULL"),
        (
            "read_state",
            library.model,
            1,
            word.ctypes.data,
            8,
            "there is no state 1; the model has 1",
        ),
        ("read_state", library.model, -1, word.ctypes.data, 8, "there is no state -1"),
        ("read_state", library.model, 0, word.ctypes.data, 7, "SHORT_BUFFER"),
        ("write_state", library.model, 0, word.ctypes.data, 16, "has 8 bytes, not 16"),
        ("create", None, 0, word.ctypes.data, "`weights` is NULL"),
        ("create", b"w", -2, word.ctypes.data, "`threads` is -2"),
    ]:
        with refused(message):
            library.call(*call)


def test_any_damage_to_the_weights_is_found(library, tmp_path):
    whole, path = (library.folder / "model.weights").read_bytes(), tmp_path / "w%s%n"
    flipped = (whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in range(len(whole)))
    for content in [*flipped, *(whole[:at] for at in range(0, len(whole), 8)), whole + b"\0"]:
        path.write_bytes(content)
        with refused("DAMAGED_WEIGHTS: .*w%s%n "):
            library.create(path)
    for missing, reason in (tmp_path / "none", "No such file"), (tmp_path, "Is a directory"):
        with refused(f"UNREADABLE_FILE: cannot read .*: {reason}"):
            library.create(missing)


def test_weights_fit_the_models_of_the_same_structure_alone(library, tmp_path):
    gx.export(lookup(width=9), tmp_path / "wider")
    with refused("WRONG_WEIGHTS: .* was exported from another model"):
        library.create(tmp_path / "wider" / "model.weights")
    gx.export(retrained := lookup(seed=1), tmp_path / "new")
    with Library(lookup(), tmp_path / "old") as old:
        old.__exit__()
        old.model = old.create(tmp_path / "new" / "model.weights")
        np.testing.assert_array_equal(old(n=1, rows=[3])[0], retrained([3])[0])


def test_sizes_that_break_a_constraint_overflow_or_exceed_the_memory(tmp_path):
    g = gx.Graph()
    n, m = g.dim("n"), g.dim("m")
    y = gx.sort(gx.sin(g.arange(n * n // m))).max() + g.constant((3 - m) // 2)
    with Library(program := g.compile(y), tmp_path) as library:
        for sizes, message in [
            ({"n": 0, "m": 1}, "BAD_SIZE: .*it needs .*, and this call has m = 1, n = 0"),
            ({"n": 2, "m": 0}, "BAD_SIZE: a size is divided by m, which is 0"),
            ({"n": 2**32, "m": 1}, "BAD_SIZE: a tensor would be too large"),
            ({"n": 2**23, "m": 1}, "NO_MEMORY: cannot allocate"),
        ]:
            with refused(message):
                library(**sizes)
        assert library(n=5, m=6) == [program(n=5, m=6)]


def test_no_size_wraps_round_into_a_constraint(tmp_path):
    g = gx.Graph()
    whole, part = g.input("x", (8,)).node, g.input("part", (2,)).node
    written = ops.update_slice(whole, part, starts=(g.dim("k"),), steps=(1,))
    with Library(g.compile(g.core.wrap(written)), tmp_path) as library:
        for k in 7, 2**62, 2**63 - 2, 2**63 - 1:
            with refused("BAD_SIZE"):
                library(k=k, x=0, part=1)
        assert library(k=6, x=0, part=1)[0].tolist() == [0] * 6 + [1, 1]


def test_any_byte_but_0_takes_a_branch(tmp_path):
    g = gx.Graph()
    y = gx.cond(g.input("flag", (), "bool"), gx.exp, gx.sin, g.input("x", (4,)))
    with Library(g.compile(y), tmp_path) as library:
        inputs, found = [np.uint8([255]), np.zeros(4, "float32")], np.full(4, 9, "float32")
        library.call("run", library.model, None, spans(inputs), spans([found]), None)
    assert found.tolist() == [1] * 4


def test_a_cache_refuses_positions_that_it_does_not_hold(tmp_path):
    program, [prompt, token, *_] = decoder(gx.Graph(seed=0))
    with Library(program, tmp_path) as library:
        with refused("past is 61, but the sequence in the cache has only 0 positions"):
            library(**token)
        with refused("BAD_SIZE: .*capacity of 80"):
            library(**prompt | {"past": 20})
        library(**prompt)
        saved = {name: library.read(name) for name in library.state}
        [expected] = library(**token)
        library(**token | {"past": 0})
        with refused("has only 1 positions"):
            library(**token)
        for name, value in saved.items():
            library.write(name, value)
        np.testing.assert_array_equal(library(**token)[0], expected)


def test_a_learning_rate_is_state_and_a_loss_that_is_not_finite_changes_none(tmp_path):
    g = gx.Graph()
    w = g.parameter("w", np.float32([1, 2]))
    loss = (w * g.input("x", (2,))).sum()
    updates = optim.SGD([w], lr=0.5).step(gx.grad(loss, [w]))
    step = g.compile(loss, updates=updates, check_finite=True)
    with Library(step, tmp_path) as library:
        library(x=[1, 1])
        [rate] = (name for name in library.state if name.endswith("lr"))
        library.write(rate, np.full_like(library.read(rate), 2))
        library(x=[1, 0])
        with refused("CHECK_FAILED: check_finite"):
            library(x=[np.inf, 0])
        assert library.read("w").tolist() == [-1.5, 1.5]


def test_weights_that_are_asked_for_stay_writable_and_a_listed_input_keeps_its_place(tmp_path):
    g = gx.Graph()
    unused, x = g.input("unused", ("k",)), g.input("x", (9, 200))
    w = g.parameter("w", normal(200, 200))
    with Library(g.compile(x @ w, inputs=[unused, x]), tmp_path, state=w) as library:
        assert (library.inputs, library.state) == (["unused", "x"], ["w"])
        library.write("w", np.eye(200, dtype="float32"))
        np.testing.assert_array_equal(library(k=2, unused=0, x=normal(9, 200))[0], normal(9, 200))


def test_the_example_and_a_header_of_awkward_names(tmp_path):
    g, dim = gx.Graph(), 'rows "??/\n%s é'
    names = ["*/ #error\n\\", "a-b", "a b", "", "2", "INPUTS", "\u202e", "x" * 500]
    first, *others = (g.input(name or "_", (dim, 2) if name == names[0] else ()) for name in names)
    program = g.compile({names[0]: first * sum(others) + g.constant(g.dim("k"))})
    gx.export(program, folder := tmp_path / "9 odd-folder")
    run(installed("make"), "-s", "CFLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror", cwd=folder)
    (x := normal(3, 2)).tofile(tmp_path / "x")
    np.float32(1).tofile(tmp_path / "one")
    files = "x", *["one"] * len(others), "y"

    def main(*arguments):
        return subprocess.run([folder / "main", *arguments], cwd=tmp_path, capture_output=True)

    assert main("--dim", "k=1", *files).stdout.decode() == f"{names[0]}: float32[3, 2]\n"
    np.testing.assert_array_equal(np.fromfile(tmp_path / "y", "f"), (x * 7 + 1).ravel())
    for arguments, code, message in [
        (files, 2, "add --dim 'k=SIZE'"),
        (files[1:], 2, "usage: "),
        (("--dim", "j=1", *files), 2, "'j=1' is not NAME=SIZE"),
        (("--dim", "k=1", "--dim", f"{dim}=2", *files), 1, "x has 24 bytes"),
        (("--dim", "k=1", "none", *files[1:]), 1, "cannot read none"),
        (("--dim", "k=1", "--weights", "x", *files), 1, "x is too short for a weights file"),
    ]:
        done = main(*arguments)
        assert (done.returncode, message in done.stderr.decode()) == (code, True), done.stderr
