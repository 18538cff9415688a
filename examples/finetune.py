"""Fine-tunes a sentence encoder from its ONNX file to classify texts, and saves it as a graph file.

Run it with `python examples/finetune.py [FILE.csv]`. By default it learns `tickets.csv`, made-up
messages to a shop, which a language model wrote and labelled.
"""

import csv
import io
import shlex
import sys
import unicodedata
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console
from rich.progress import track

import graphcore as gx
from graphcore import nn, optim
from graphcore.formats.text_files import read_text

if not __package__:
    sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import hub

TICKETS = Path(__file__).with_name("tickets.csv")
BATCH = 8
MAX_TOKENS = 128
"""all-MiniLM-L6-v2 was trained on no more."""
HELD_OUT = 4
"""One text of each label in so many is kept for the test."""
ENCODER_LR, HEAD_LR = 3e-5, 1e-2
"""The encoder is nearly right already, while the head starts from nothing."""


def read_table(path: Path) -> tuple[list[str], list[str]]:
    """The columns `text` and `label`. The row that names them also tells the delimiter."""
    lines = list(io.StringIO(unicodedata.normalize("NFC", read_text(path))))
    start, delimiter, names = find_header(lines, path)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and [*map(str.lower, cells)] != names:  # Joined files repeat the header.
                rows[start + reader.line_num] = cells
    except csv.Error as error:
        raise hub.ModelError(f"{path}:{start + reader.line_num} is not CSV: {error}") from None
    width = max(len(names), min(map(len, rows.values()), default=0))
    texts, labels = [], []
    for line, cells in rows.items():
        named = dict(zip(names, cells, strict=False))
        too_long = len(cells) > width or any(cells[len(names) :])
        if too_long or not named.get("text") or not named.get("label"):
            raise hub.ModelError(
                f"line {line} of {path} does not fit: each row must have a text and a label, "
                f"and a text with {delimiter!r} in it needs quotes"
            )
        texts.append(named["text"])
        labels.append(" ".join(named["label"].split()))  # Each takes one line of labels.txt.
    check_spellings(dict(zip(rows, labels, strict=True)), path)
    return texts, labels


def find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """How many lines the titles and the header take, the delimiter, and the columns' names."""
    for count, line in enumerate(lines, 1):
        for delimiter in ",;\t":
            [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            if {"text", "label"} <= {*(names := [cell.strip().lower() for cell in cells])}:
                if names.count("text") + names.count("label") > 2:
                    raise hub.ModelError(f"{path} must have one column 'text' and one 'label'")
                return count, delimiter, names
    raise hub.ModelError(f"a line of {path} must name the columns 'text' and 'label'")


def check_spellings(labels: dict[int, str], path: Path) -> None:
    """Refuses `Billing` beside `billing.`, which would be learnt as two. The keys are lines."""
    first: dict[str, int] = {}
    for line, label in labels.items():
        other = first.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), line)
        if labels[other] != label:
            raise hub.ModelError(
                f"lines {other} and {line} of {path} have the labels {labels[other]!r} and "
                f"{label!r}: spell them alike, or if they are two labels, rename one"
            )


def split(labels: Any) -> tuple[Any, Any]:
    """The rows to train on, and those to test on."""
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    held_out = [row for rows in groups for row in rows[HELD_OUT - 1 :: HELD_OUT]]
    if len(groups) < 2 or not held_out:
        raise hub.ModelError(f"it takes two labels to learn from, and {HELD_OUT} texts for one")
    return np.delete(np.arange(len(labels)), held_out), np.sort(held_out)


def load_encoder(folder: Path) -> tuple[gx.Graph, gx.Tensor]:
    """The graph, and in it a vector for each text: the mean over its tokens."""
    nested = folder / "onnx" / "model.onnx"
    g = gx.load(nested if nested.exists() else folder / "model.onnx")
    if "last_hidden_state" not in g.outputs or not {"input_ids", "attention_mask"} <= {*g.inputs}:
        raise hub.ModelError(
            f"the model takes {list(g.inputs)} to {list(g.outputs)}, where a text encoder takes "
            "input_ids and attention_mask to last_hidden_state"
        )
    tokens, mask = g.outputs["last_hidden_state"], g.inputs["attention_mask"][..., None]
    if (types := g.inputs.get("token_type_ids")) is not None:  # A lone text is all of one type.
        tokens = gx.substitute(tokens, {types: gx.zeros_like(g.inputs["input_ids"])})
    return g, (tokens * mask).sum(1) / mask.sum(1)


def main(
    file: Annotated[Path, typer.Argument(help="CSV, with the columns text and label.")] = TICKETS,
    model: Annotated[str, typer.Option(help="A name or a folder.")] = "Xenova/all-MiniLM-L6-v2",
    epochs: Annotated[int, typer.Option(min=1)] = 3,
    folder: Annotated[Path, typer.Option(help="Where the results go.")] = Path("runs/finetune"),
    backend: str = "numba",
) -> None:
    """Fine-tune a sentence encoder to classify texts, and save it for `graphc run`."""
    texts, named = read_table(file)
    names, labels = np.unique(named, return_inverse=True)
    training, held_out = split(labels)
    folder.mkdir(parents=True, exist_ok=True)

    published = hub.fetch(model, "tokenizer.json", "model.onnx", "onnx/model.onnx")
    tokenizer = hub.read_tokenizer(published)
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding()

    def encoded(rows: Any) -> dict[str, Any]:
        batch = tokenizer.encode_batch([texts[row] for row in rows])
        ids, mask = np.array([(text.ids, text.attention_mask) for text in batch]).swapaxes(0, 1)
        return {"input_ids": ids, "attention_mask": mask}

    with hub.stage("Compiling"):
        g, vectors = load_encoder(published)
        tuning = optim.AdamW(g.parameters(), lr=ENCODER_LR)
        head = nn.Linear(g, int(vectors.shape[1]), len(names))
        learning = optim.AdamW(head.parameters(), lr=HEAD_LR)
        scores = head(vectors)
        loss = nn.cross_entropy(scores, g.input("labels", scores.shape[:1], "int64"))
        grads = gx.grad(loss, g.parameters())
        train = g.compile(loss, updates=[tuning.step(grads), learning.step(grads)], backend=backend)
        outputs = {"label": scores.argmax(-1), "chances": nn.softmax(scores)}
        predict = g.compile(outputs["label"], backend=backend)

    console = Console(stderr=True)
    for epoch in range(1, epochs + 1):
        order = gx.batches(np.random.default_rng(epoch).permutation(training), BATCH)
        steps = track(order, "Training", console=console, disable=not console.is_terminal)
        losses = [train(**encoded(rows), labels=labels[rows]) for rows in steps]
        if not np.isfinite(losses).all():
            raise hub.ModelError(f"the loss is not finite in epoch {epoch}, so nothing was saved")
        tests = gx.batches(held_out, BATCH)
        right = sum((predict(encoded(rows)) == labels[rows]).sum() for rows in tests)
        print(
            f"Epoch {epoch}: loss {np.mean(losses):.3f}, {right} of {len(held_out)} held out right"
        )

    saved, inputs = folder / "classifier.gxb", folder / "held_out.npz"
    g.save(saved, outputs)
    np.savez(inputs, **encoded(held_out))
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in names), "utf-8")
    print(f"Saved in {folder}, with the labels' names. To run it on the held-out texts:")
    print(shlex.join(["graphc", "run", str(saved), "--input", str(inputs)]))


if __name__ == "__main__":
    hub.run(main)
