"""The published all-MiniLM-L6-v2 from its ONNX file, against transformers."""

import re

import numpy as np
import torch
from transformers import AutoTokenizer, BertModel

import graphcore as gx
from examples import finetune, hub
from graphcore.cli.run import run

REFERENCE = "sentence-transformers/all-MiniLM-L6-v2"


def test_vectors_and_gradients_are_those_of_transformers():
    texts, _ = finetune.read_table(finetune.TICKETS)
    batch = AutoTokenizer.from_pretrained(REFERENCE)(texts[:4], padding=True, return_tensors="pt")
    reference, mask = BertModel.from_pretrained(REFERENCE), batch.attention_mask[..., None]
    expected = (reference(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    torch.square(expected).sum().backward()

    g, vectors = finetune.load_encoder(hub.fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    first = "embeddings.position_embeddings.weight"  # Its gradient comes through every layer.
    [gradient] = gx.grad((vectors**2).sum(), g.tensor(first)).values()
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
    found, found_gradient = g.compile([vectors, gradient])(inputs)
    np.testing.assert_allclose(found, expected.detach(), rtol=0, atol=1e-3)
    np.testing.assert_allclose(found_gradient, reference.get_parameter(first).grad, 1e-3, 1e-3)


def test_it_learns_the_tickets_and_graphc_runs_what_it_saved(tmp_path, capsys):
    finetune.main(folder=tmp_path)
    right = int(re.findall(r"(\d+) of 24 held out right", capsys.readouterr().out)[-1])
    assert right >= 21

    inputs, results = tmp_path / "held_out.npz", tmp_path / "results.npz"
    run(str(tmp_path / "classifier.gxb"), [str(inputs)], output=results)
    with np.load(results) as found:
        names = np.array((tmp_path / "labels.txt").read_text().split())[found["label"]]
    assert (names == finetune.read_table(finetune.TICKETS)[1][3::4]).sum() == right
