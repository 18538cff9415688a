"""Trains a character-level GPT on a text file, and then writes in its style.

Run it with `python examples/gpt.py FILE`. Stop it at any time: the same command goes on from the
last checkpoint, and once the steps are done it only writes.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib.figure import Figure
from rich.progress import track

import graphcore as gx
from graphcore import nn, optim
from graphcore.formats.text_files import read_text

BATCH, CONTEXT = 16, 64
WIDTH, HEADS, LAYERS = 128, 4, 4
SAVE_EVERY = 50
SHORTEST_TEXT = 20
"""A tenth is held out, and that needs one character to read and one to predict."""


class Block(nn.Module):
    def __init__(self, g: gx.Graph) -> None:
        self.norm = nn.LayerNorm(g, WIDTH)
        rotary = nn.RotaryEmbedding(WIDTH // HEADS)
        self.attention = nn.GroupedQueryAttention(g, WIDTH, HEADS, rotary=rotary)
        self.mlp = nn.Sequential(
            nn.LayerNorm(g, WIDTH),
            nn.Linear(g, WIDTH, 4 * WIDTH),
            nn.GELU(),
            nn.Linear(g, 4 * WIDTH, WIDTH),
            nn.Dropout(0.1),
        )

    def forward(self, x: gx.Tensor, cache: nn.KVCache | None, past: gx.Dim | int) -> Any:
        x = x + self.attention(self.norm(x), cache, past)
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, g: gx.Graph, characters: int) -> None:
        self.embedding = nn.Embedding(g, characters, WIDTH)
        self.blocks = [Block(g) for _ in range(LAYERS)]
        self.head = nn.Sequential(nn.LayerNorm(g, WIDTH), nn.Linear(g, WIDTH, characters))

    def forward(
        self, ids: gx.Tensor, caches: Sequence[nn.KVCache] = (), past: gx.Dim | int = 0
    ) -> Any:
        """Scores for the character that follows each of `ids`."""
        x = self.embedding(ids)
        for at, block in enumerate(self.blocks):
            x = block(x, caches[at] if caches else None, past)
        return self.head(x)


def passages(ids: Any, count: int, *seed: int) -> Any:
    """Random runs of the text. Each step has a seed of its own, so resuming replays nothing."""
    runs = np.lib.stride_tricks.sliding_window_view(ids, min(CONTEXT + 1, len(ids)))
    return runs[np.random.default_rng(seed).integers(len(runs), size=count)]


def fit(
    g: gx.Graph, model: GPT, optimizer: optim.Optimizer, ids: Any, steps: range, backend: str
) -> Iterator[list[float]]:
    """Takes the steps. Now and then it yields their count, their loss, and the held-out loss."""
    text = g.input("text", ("batch", g.dim("length") + 1), "int64")

    def loss_of(training: bool) -> gx.Tensor:
        return nn.cross_entropy(model(text[:, :-1], training=training).mT, text[:, 1:])

    loss = loss_of(training=True)
    grads = gx.grad(loss, model.parameters()).clip_by_global_norm(1.0)
    train = g.compile(loss, updates=optimizer.step(grads), backend=backend)
    evaluate = g.compile(loss_of(training=False), backend=backend)

    cut, losses = len(ids) - len(ids) // 10, []
    held_out = passages(ids[cut:], 2 * BATCH, g.seed)
    for step in track(steps, description="Training"):
        losses.append(train(passages(ids[:cut], BATCH, g.seed, step)))
        if step % SAVE_EVERY == 0 or step == steps[-1]:
            yield [step, float(np.mean(losses)), float(evaluate(held_out))]
            losses.clear()


def sample(
    g: gx.Graph, model: GPT, prompt: list[int], temperature: float, backend: str
) -> Iterator[int]:
    """Goes on from `prompt` for ever. One program reads the prompt and each character after it."""
    caches = [block.attention.new_cache(CONTEXT) for block in model.blocks]
    scores = model(g.input("new", "n", "int64"), caches, g.dim("past"), training=False)[-1]
    # The highest score under Gumbel noise is a draw from their softmax.
    noise = -gx.log(-gx.log(g.uniform(scores.shape).clip(1e-30, None)))
    draw = g.compile((scores + temperature * noise).argmax(), backend=backend)

    window, past = prompt[-CONTEXT:], 0
    while True:
        window.append(int(draw(new=window[past:], past=past)))
        yield window[-1]
        past = len(window) - 1
        if past == CONTEXT:  # The cache is full, so start it again from its later half.
            window, past = window[CONTEXT // 2 :], 0


def plot(history: list[list[float]], path: Path) -> None:
    figure, table = Figure(layout="tight"), np.array(history)
    axes = figure.add_subplot(xlabel="step", ylabel="cross-entropy")
    axes.plot(table[:, 0], table[:, 1:], ".-", label=["training", "held out"])
    axes.locator_params("x", integer=True)
    axes.legend()
    figure.savefig(path)


def main(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The text to learn.")],
    backend: str = "numba",
    steps: Annotated[int, typer.Option(min=1)] = 1000,
    prompt: Annotated[str, typer.Option(help="By default, the text's first character.")] = "",
    length: Annotated[int, typer.Option(min=0, help="How many characters to write.")] = 500,
    temperature: Annotated[float, typer.Option(min=0)] = 0.8,
    seed: Annotated[int, typer.Option(min=0, help="For a new run.")] = 0,
    folder: Annotated[Path | None, typer.Option(help="By default, runs/gpt-FILE.")] = None,
    resume: Annotated[bool, typer.Option(help="Go on from the checkpoint, if any.")] = True,
) -> None:
    """Train a character-level GPT on a text file, and sample from it."""
    if len(text := read_text(file)) < SHORTEST_TEXT:
        raise typer.BadParameter(f"{file} needs at least {SHORTEST_TEXT} characters")
    alphabet, prompt = "".join(sorted(set(text))), prompt or text[0]
    if unknown := "".join(sorted(set(prompt) - set(alphabet))):
        raise typer.BadParameter(f"the prompt has characters that the text lacks: {unknown!r}")
    id_of = {character: at for at, character in enumerate(alphabet)}
    ids = np.fromiter(map(id_of.get, text), np.int32)

    g = gx.Graph(seed=seed)
    model = GPT(g, len(alphabet))
    optimizer = optim.AdamW(model.parameters(), lr=3e-3, betas=(0.9, 0.99), weight_decay=0.1)

    folder = folder or Path("runs", f"gpt-{file.stem}")
    checkpoint = folder / "checkpoint.safetensors"
    digest = hashlib.sha256(text.encode()).hexdigest()
    run: dict[str, Any] = {"text": digest, "alphabet": alphabet, "steps": 0, "history": []}
    if resume and checkpoint.exists():
        advice = "name another --folder, or replace it with --no-resume"
        try:
            run = gx.load_checkpoint(checkpoint, model, optimizer)
        except ValueError as error:  # An alphabet of another size changes the weights' shapes.
            raise typer.BadParameter(f"{error}\nIf it is of another text, {advice}") from None
        if run.get("text") != digest:
            raise typer.BadParameter(f"{checkpoint} is of another text; {advice}")
        print(f"Resuming {checkpoint}, with its seed {g.seed}, after step {run['steps']}")
    folder.mkdir(parents=True, exist_ok=True)
    optimizer.schedule = optim.CosineDecay(steps, final=0.1, warmup=steps // 20)

    if remaining := range(run["steps"] + 1, steps + 1):
        for record in fit(g, model, optimizer, ids, remaining, backend):
            run |= {"steps": record[0], "history": [*run["history"], record]}
            gx.save_checkpoint(checkpoint, model, optimizer, metadata=run)
    plot(run["history"], folder / "loss.png")
    _, loss, held_out = run["history"][-1]
    print(f"Loss: {loss:.3f}, and {held_out:.3f} held out, plotted in {folder / 'loss.png'}\n")

    print(prompt, end="")
    drawn = sample(g, model, [id_of[character] for character in prompt], temperature, backend)
    for _ in range(length):
        print(alphabet[next(drawn)], end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        typer.run(main)
    except (gx.GraphError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
