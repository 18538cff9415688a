import re
import shlex
import subprocess
import sys

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import graphcore as gx
from examples import finetune, hub

pytestmark = pytest.mark.usefixtures("files")

WORDS = ["pad", "good", "bad", "the", "a", "very"]
ENCODER = """
    <ir_version: 10, opset_import: ["": 17]>
    encoder (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
        => (float[b, n, 16] last_hidden_state) {
        word = Gather(words, input_ids)
        kind = Gather(kinds, token_type_ids)
        last_hidden_state = Add(word, kind)
    }
"""
TABLES = dict(
    zip(
        ["words", "kinds"],
        np.random.default_rng(0).normal(size=(2, 6, 16)).astype("f"),
        strict=True,
    )
)


def write_encoder(folder, text=ENCODER):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in TABLES.items())
    onnx.save(model, folder / "model.onnx")


@pytest.fixture
def files(tmp_path):
    """A tiny random encoder, and texts whose last word gives their label."""
    write_encoder(tmp_path)
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "pad"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    starts = ["", "the", "a", "very", "the very", "a very", "a a", "the a"]
    rows = [f"{start} {word},{word}\n" for word in ("good", "bad") for start in starts]
    (tmp_path / "texts.csv").write_text("".join(["text,label\n", *rows]))


def run(folder, epochs=1):
    finetune.main(folder / "texts.csv", str(folder), epochs, folder / "out put", "numpy")


def test_it_learns_and_the_printed_command_runs_what_it_saved(tmp_path, capsys):
    run(tmp_path, epochs=15)
    *_, last_epoch, _, command = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"Epoch 15: loss 0\.[0-3]\d+, 4 of 4 held out right", last_epoch)
    assert (tmp_path / "out put" / "labels.txt").read_text() == "bad\ngood\n"

    arguments = [sys.executable, "-m", "graphcore.cli", *shlex.split(command)[1:]]
    printed = subprocess.check_output([*arguments, "--backend", "numpy"], text=True)
    assert "label: i64[4]\n[1, 1, 0, 0]\n" in printed

    saved = gx.load(tmp_path / "out put" / "classifier.gxb")
    assert list(saved.inputs) == ["input_ids", "attention_mask"]
    assert 1e-4 < np.abs(saved.tensor("words").get() - TABLES["words"]).max() < 1e-2


def test_padding_does_not_count(tmp_path):
    _, vectors = finetune.load_encoder(tmp_path)
    [found] = vectors.eval(input_ids=[[3, 1, 0]], attention_mask=[[1, 1, 0]])
    np.testing.assert_allclose(found, TABLES["words"][[3, 1]].mean(0) + TABLES["kinds"][0], 0, 1e-6)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "must name the columns"),
        (b"text,label\n", "two labels"),
        (b"text,label\n" + b"a,same\n" * 9, "two labels"),
        (b"text,label\na,good\nb,bad\n", "4 texts for one"),
        (b"sentence,label\na,good\n", "must name the columns 'text' and 'label'"),
        (b"text,label\na,good\nb\n", "line 3 of"),
        (b"text,label\nwell, then,good\n", "needs quotes"),
        (b'text,label\n"open,good\n', "is not CSV"),
        (b"text,label,\na,good,\nwell, then,good,\n", "line 3 of .* needs quotes"),
        (b"text,label,label\na,good,bad\n", "one column 'text' and one 'label'"),
        (
            b"text,label\na,Billing\nb,C\nc,C++\nd,billing.\n",
            "lines 2 and 5 of .* spell them alike",
        ),
    ],
)
def test_a_bad_table_is_refused(content, complaint, tmp_path):
    (tmp_path / "texts.csv").write_bytes(content)
    with pytest.raises(hub.ModelError, match=complaint):
        run(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        '\ufefftext,label\r\n"well, café",good\r\n,\r\n\r\nno,bad\r\n'.encode(),
        "Tickets, May\n\nLabel;Text;\ngood;well, café;\nbad ;no;\n".encode(),
        'id, text, label\n1, "well, café", good\n2, no, bad'.encode(),
        "text\tlabel\r\nwell, café\tgood\r\nno\tbad\r\n".encode("utf-16"),
        "text;label\r\nwell, café;good\r\nno;bad\r\n".encode("cp1252"),
        "text;label\nwell, cafe\u0301;good\ntext;label\nno;bad\n".encode(),
    ],
)
def test_a_table_is_read_as_people_save_it(content, tmp_path):
    (tmp_path / "texts.csv").write_bytes(content)
    assert finetune.read_table(tmp_path / "texts.csv") == (["well, café", "no"], ["good", "bad"])


def test_a_model_that_is_not_a_text_encoder_is_refused(tmp_path):
    write_encoder(tmp_path, ENCODER.replace("last_hidden_state", "logits"))
    with pytest.raises(hub.ModelError, match=r"to \['logits'\], where a text encoder"):
        run(tmp_path)
    (tmp_path / "model.onnx").unlink()
    with pytest.raises((gx.GraphError, OSError), match=r"model\.onnx"):
        run(tmp_path)


def test_a_label_takes_one_line(tmp_path):
    (tmp_path / "texts.csv").write_text('text,label\na,"very\ngood"\n')
    assert finetune.read_table(tmp_path / "texts.csv") == (["a"], ["very good"])


def test_a_model_whose_loss_is_not_finite_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setitem(TABLES, "kinds", np.full((6, 16), np.nan, "f"))
    write_encoder(tmp_path)
    with pytest.raises(hub.ModelError, match="not finite in epoch 1"):
        run(tmp_path)
    assert not (tmp_path / "out put" / "classifier.gxb").exists()
