"""Measures what narrow weights cost a language model: `python -m benchmarks.perplexity`."""

from __future__ import annotations

import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import Annotated

import numpy as np
import typer

from benchmarks.workload import Array
from examples import hub, language_models
from graphcore import nn

WINDOW = 1024
"""The tokens that are scored in one context. It is all that GPT-2 holds."""


def reference_manual() -> str:
    """The parts of The Python Language Reference that come with Python, for `help`."""
    return "\n".join(dict.fromkeys(text for _, text in sorted(topics.items())))


def perplexity(folder: Path, weights: str, ids: Array) -> float:
    """Of each of `ids` after the first, given those before it in its window."""
    logits, context = language_models.logits_of(folder, weights, WINDOW, every=True)
    targets = logits.graph.input("targets", ("length",), "int64")
    score = logits.graph.compile(nn.cross_entropy(logits, targets, reduction="sum"))
    windows = (ids[start : start + context + 1] for start in range(0, len(ids) - 1, context))
    total = sum(float(score(ids=each[:-1], targets=each[1:], past=0)) for each in windows)
    return math.exp(total / (len(ids) - 1))


def main(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    text: Annotated[Path | None, typer.Option(help="By default, Python's reference.")] = None,
    tokens: Annotated[int, typer.Option(min=1, help="The most to score.")] = 8192,
    weights: Annotated[str, typer.Option(help="What to compare with float32.")] = "int8",
) -> None:
    """Print the perplexity with float32 weights and with narrow ones, in Markdown."""
    folder = hub.fetch(model, *language_models.FILES, *hub.WEIGHTS)
    words = text.read_text("utf-8", "replace") if text else reference_manual()
    ids = np.array(hub.read_tokenizer(folder).encode(words).ids[: tokens + 1])
    if len(ids) < 2:
        raise hub.ModelError("the text needs at least two tokens")
    wide, narrow = (perplexity(folder, each, ids) for each in ("float32", weights))
    print(f"| model | tokens | float32 | {weights} | change |\n|---|---|---|---|---|")
    print(f"| {model} | {len(ids) - 1} | {wide:.3f} | {narrow:.3f} | {narrow / wide - 1:+.2%} |")


if __name__ == "__main__":
    hub.run(main)
