"""Measures what narrow weights cost a language model: `python -m benchmarks.perplexity`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.workload import Array
from benchmarks.workloads.language import llama_cpp_model
from examples import hub, language_models
from graphcore import nn

WINDOW = 1024
"""The tokens that are scored in one context. It is all that GPT-2 holds."""


def reference_manual() -> str:
    """The parts of The Python Language Reference that come with Python, for `help`."""
    return "\n".join(dict.fromkeys(text for _, text in sorted(topics.items())))


def _windows(ids: Array, context: int) -> Iterator[Array]:
    return (ids[start : start + context + 1] for start in range(0, len(ids) - 1, context))


def perplexity(folder: Path, weights: str, ids: Array, **options: Any) -> float:
    """Of each of `ids` after the first, given those before it in its window."""
    logits, context = language_models.logits_of(folder, weights, WINDOW, every=True, **options)
    targets = logits.graph.input("targets", ("length",), "int64")
    score = logits.graph.compile(nn.cross_entropy(logits, targets, reduction="sum"))
    windows = _windows(ids, context)
    total = sum(float(score(ids=each[:-1], targets=each[1:], past=0)) for each in windows)
    return math.exp(total / (len(ids) - 1))


def peers_perplexity(folder: Path, weights: str, ids: Array) -> float:
    """The same, by llama.cpp."""
    model, total = llama_cpp_model(folder, weights, logits_all=True), 0.0
    for each in _windows(ids, WINDOW):
        model.reset()
        model.eval(each[:-1].tolist())
        logits = model.scores[: len(each) - 1]
        logits = logits - logits.max(1, keepdims=True)
        losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), each[1:]]
        total += float(losses.sum(dtype=float))
    return math.exp(total / (len(ids) - 1))


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    text: Annotated[Path | None, typer.Option(help="By default, Python's reference.")] = None,
    tokens: Annotated[int, typer.Option(min=1, help="The most to score.")] = 8192,
    weights: Annotated[str, typer.Option(help="What to compare with float32.")] = "int8",
    activations: Annotated[str | None, typer.Option(help="int8 or bfloat16.")] = None,
    cache: str = "float32",
    peer: Annotated[
        bool, typer.Option(help="Also score llama.cpp's weights of that width.")
    ] = False,
) -> None:
    """Print the perplexity with float32 weights and with narrow ones, in Markdown."""
    folder = hub.fetch(model, *language_models.FILES, *hub.WEIGHTS)
    words = text.read_text("utf-8", "replace") if text else reference_manual()
    ids = np.array(hub.read_tokenizer(folder).encode(words).ids[: tokens + 1])
    if len(ids) < 2:
        raise hub.ModelError("the text needs at least two tokens")
    found = {
        "float32": perplexity(folder, "float32", ids),
        weights: perplexity(folder, weights, ids, activations=activations, cache=cache),
    }
    if peer:
        found[f"llama.cpp's {weights}"] = peers_perplexity(folder, weights, ids)
    print(f"| {model}, {len(ids) - 1:,} tokens | perplexity | change |\n|---|---|---|")
    for name, value in found.items():
        print(f"| {name} | {value:.3f} | {value / found['float32'] - 1:+.2%} |")


if __name__ == "__main__":
    hub.run(main)
