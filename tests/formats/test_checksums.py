"""A changed byte anywhere in a checkpoint or a `.gxb` file is refused, and nothing changes."""

import json

import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

import graphcore as gx
from graphcore import optim
from graphcore.formats import checksums
from graphcore.formats.array_files import open_arrays

NEIGHBOURS = {ord(" "): ord("\t"), ord("a"): ord("A")}
"""Changes after which JSON, or a hexadecimal number, would still mean the same."""


def damaged(path):
    """Leaves each byte of the file changed in turn."""
    whole = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for at, byte in enumerate(whole):
            file.seek(at)
            file.write(bytes([NEIGHBOURS.get(byte, byte ^ 1)]))
            yield at
            file.seek(at)
            file.write(bytes([byte]))


def read_one_array(path, w, optimizer):
    with open_arrays(path) as readers:
        readers["w"](lambda *_: None)


LOADS = {
    "load_checkpoint": lambda path, w, optimizer: gx.load_checkpoint(path, {"w": w}, optimizer),
    "the model alone": lambda path, w, optimizer: gx.load_checkpoint(path, {"w": w}),
    "load_weights": lambda path, w, optimizer: gx.load_weights({"w": w}, path, strict=False),
    "load": lambda path, w, optimizer: gx.load(path),
    "graphc's inputs": read_one_array,
}


@pytest.mark.parametrize(
    ("name", "load"),
    [
        *(("run.safetensors", load) for load in LOADS if load != "load"),
        *(("model.gxb", load) for load in ("load", "load_weights")),
    ],
)
def test_every_byte_is_checked(tmp_path, name, load):
    path, w = tmp_path / name, gx.Graph().parameter("w", [1.0, 2.0])
    optimizer = optim.SGD([w], 0.5, 0.5)
    if path.suffix == ".gxb":
        w.graph.save(path, w * [3.0, 4.0])
    else:
        gx.save_checkpoint(path, {"w": w}, optimizer, metadata={"epoch": 3})
    w.set([0, 0])
    optimizer.lr = 0.25
    for _ in damaged(path):
        with pytest.raises(ValueError, match="damaged"):
            LOADS[load](path, w, optimizer)
    assert (w.get().tolist(), optimizer.lr) == ([0, 0], 0.25)
    LOADS[load](path, w, optimizer)


@pytest.mark.parametrize("names", ["ab", "a"])
def test_every_chunk_is_checked_whether_or_not_it_is_needed(tmp_path, monkeypatch, names):
    monkeypatch.setattr(checksums, "CHUNK_BYTES", 4)
    g, path = gx.Graph(), tmp_path / "run.safetensors"
    saved = {name: g.state(name, np.arange(11, dtype="uint8")) for name in "ab"}
    gx.save_checkpoint(path, saved)
    wanted = {name: g.state(name, np.zeros(11, "uint8")) for name in names}
    for _ in damaged(path):
        with pytest.raises(gx.GraphError, match="damaged"):
            gx.load_weights(wanted, path, strict=False)
    gx.load_weights(wanted, path, strict=False)
    assert wanted["a"].get().tolist() == list(range(11))


def test_a_file_that_is_edited_on_purpose_loads_without_its_checksums(tmp_path):
    w, path = gx.Graph().parameter("w", 1.0), tmp_path / "run.safetensors"
    gx.save_checkpoint(path, w.graph)
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    edited = {"w": np.asarray(load_file(path)["w"] * 2)}
    save_file(edited, path, metadata)
    with pytest.raises(gx.GraphError, match=r"drop the entries graphcore\.checksum\.\*"):
        gx.load_checkpoint(path, w.graph)
    save_file(edited, path, {key: text for key, text in metadata.items() if "checksum" not in key})
    gx.load_checkpoint(path, w.graph)
    assert w.get() == 2


@pytest.mark.posix  # Windows replaces no file that is open.
def test_a_file_that_is_replaced_as_it_is_opened_is_opened_again(tmp_path, monkeypatch):
    w, path = gx.Graph().parameter("w", 1.0), tmp_path / "run.safetensors"
    path.write_text("not yet a checkpoint")

    def replaced_first(*arguments, **keywords):
        monkeypatch.undo()
        gx.save_checkpoint(path, w.graph, metadata={"new": True})
        return safetensors.safe_open(*arguments, **keywords)

    monkeypatch.setattr(safetensors, "safe_open", replaced_first)
    assert gx.load_checkpoint(path, w.graph) == {"new": True}


def test_a_header_in_an_odd_form_is_refused(tmp_path):
    text = json.dumps({"w": ["U8", [1], [0, 1]]}).encode()
    (tmp_path / "odd").write_bytes(len(text).to_bytes(8, "little") + text + b"\0")
    with pytest.raises(gx.GraphError, match="is not a safetensors file"):
        gx.load_weights(gx.Graph(), tmp_path / "odd")
