from itertools import islice

import numpy as np
import pytest
import typer
from safetensors.numpy import load_file

import graphcore as gx
from examples import gpt

LINE = "ein süßer Bär, "


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    """A text to train a small model on."""
    for name, size in {"CONTEXT": 8, "WIDTH": 32, "HEADS": 2, "LAYERS": 1}.items():
        monkeypatch.setattr(gpt, name, size)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bear.txt").write_text(LINE * 20, "utf-8")
    return tmp_path / "bear.txt"


def test_it_learns_a_text_and_writes_it_past_its_context(file, tmp_path, capsys):
    gpt.main(file, steps=150, prompt=LINE, length=3 * len(LINE), temperature=0)
    assert capsys.readouterr().out.endswith(LINE * 4 + "\n")
    assert (tmp_path / "runs/gpt-bear/loss.png").read_bytes().startswith(b"\x89PNG")


def test_it_resumes_exactly(file, tmp_path, capsys, monkeypatch, stopped_once):
    monkeypatch.setattr(gpt, "SAVE_EVERY", 2)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    options = {"backend": "numpy", "steps": 5, "length": 0}
    gpt.main(file, folder=whole, **options)
    stopped_once(gpt.main, file, folder=broken, **options)
    for done in 2, 5:
        gpt.main(file, folder=broken, **options)
        assert f"after step {done}\n" in capsys.readouterr().out
    np.testing.assert_equal(*(load_file(run / "checkpoint.safetensors") for run in (whole, broken)))

    for other in LINE.replace("B", "b"), LINE[::-1], LINE + "!":
        file.write_text(other * 20, "utf-8")
        with pytest.raises(typer.BadParameter, match="is of another text"):
            gpt.main(file, folder=broken, **options)


def test_the_cache_gives_what_the_whole_sequence_does():
    g = gx.Graph(seed=0)
    model = gpt.GPT(g, 30)
    ids = [3, 1, 4, *islice(gpt.sample(g, model, [3, 1, 4], 0, "numpy"), 6)]
    assert model(g.constant(ids[:-1]), training=False).argmax(-1).eval()[2:].tolist() == ids[3:]


def test_the_shortest_text_and_bad_ones(file, capsys):
    with pytest.raises(typer.BadParameter, match="characters that the text lacks: 'xy'"):
        gpt.main(file, prompt="ein yx")
    file.write_text("a" * (gpt.SHORTEST_TEXT - 1))
    with pytest.raises(typer.BadParameter, match="needs at least 20 characters"):
        gpt.main(file)
    file.write_text("a" * gpt.SHORTEST_TEXT)
    gpt.main(file, "numpy", steps=1, length=2)
    assert capsys.readouterr().out.endswith("aaa\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_it_loses_no_character_of_a_text_that_windows_saved(file, encoding, capsys):
    text = "Die Größe der Äpfel hängt vom Wetter ab.\n"
    file.write_text(text * 3, encoding, newline="\r\n")
    gpt.main(file, "numpy", steps=1, prompt=text, length=0)
    assert capsys.readouterr().out.endswith(text + "\n")
