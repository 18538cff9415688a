"""Continues a text with a published language model, of the Llama family or GPT-2.

Run it with `python examples/generate.py --prompt "Once upon a time"`.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import islice, takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import numpy as np
import typer

if not __package__:
    sys.path.insert(0, str(Path(__file__).parents[1]))

import graphcore as gx
from examples import decoding, hub, language_models
from examples.decoding import Logits
from examples.settings import Settings
from graphcore.formats.text_files import read_text

CHUNK = 512
"""A long prompt is read so many tokens at a time, which bounds the scratch memory."""
UTF8_BYTES = 4
"""The most bytes that a character takes, and so the most tokens."""


def sample(logits: Logits, temperature: float, top_p: float, random: np.random.Generator) -> int:
    """Draws from the fewest tokens whose chances add up to `top_p`. At 0, takes the likeliest."""
    if temperature == 0:
        return int(logits.argmax())
    with np.errstate(over="ignore"):
        chances = np.exp((logits - logits.max()).astype(np.float64) / temperature)
    chances /= chances.sum()
    # The tokens below this add up to less than 1 - top_p, so they need not be sorted.
    likely = np.flatnonzero(chances >= min((1 - top_p) / len(chances), chances.max()))
    likely = likely[np.argsort(-chances[likely], kind="stable")]
    totals = chances[likely].cumsum()
    totals = totals[: totals.searchsorted(top_p) + 1]
    return int(likely[totals.searchsorted(random.random() * totals[-1])])


def chooser(
    settings: Settings, prompt: Sequence[int], temperature: float, top_p: float, seed: int | None
) -> Callable[[Logits], int]:
    """A function that picks each next token, under the model's settings."""
    ids, random, top_k = list(prompt), np.random.default_rng(seed), 0
    if temperature:
        settings.require(decoding.ONLY_IN_DRAWS)
        top_k = settings.size("top_k", 0, least=0)

    def choose(logits: Logits) -> int:
        scores = decoding.adjusted(logits, ids, len(ids) - len(prompt), settings)
        if 0 < top_k < len(scores):
            scores[scores < np.partition(scores, -top_k)[-top_k]] = -np.inf
        ids.append(sample(scores, temperature, top_p, random))
        return ids[-1]

    return choose


def continuation(
    step: gx.Program, ids: Sequence[int], context: int, choose: Callable[[Logits], int]
) -> Iterator[int]:
    """The tokens after `ids`, until the context is full. One program reads them and the prompt."""
    for past in range(0, len(ids), CHUNK):
        logits = step(ids=np.array(ids[past : past + CHUNK]), past=past)
    for past in range(len(ids), context):
        yield (token := choose(logits))
        logits = step(ids=np.array([token]), past=past)
    yield choose(logits)


def as_chat(folder: Path, prompt: str) -> str:
    """`prompt` as a user's turn. The template is the publisher's code, so it runs in a sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(reason: str) -> NoReturn:
        raise ValueError(reason)

    path, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    settings = hub.read_json(path) if path.exists() else {}
    template = read_text(own_file) if own_file.exists() else settings.get("chat_template")
    if isinstance(template, list):
        named = (each for each in template if isinstance(each, dict))
        template = next((each["template"] for each in named if each["name"] == "default"), None)
    if not template:
        raise hub.ModelError("this model has no chat format; leave out --chat")
    special_tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in settings.items()
        if name.endswith("_token") and token
    }
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    try:
        text: str = sandbox.from_string(template).render(
            special_tokens,
            messages=[{"role": "user", "content": prompt}],
            add_generation_prompt=True,
            tools=None,
            raise_exception=refuse,
            strftime_now=datetime.now().strftime,
        )
    except Exception as error:  # A template can raise anything.
        raise hub.ModelError(f"the model's chat template failed: {error}") from None
    return text


def stream(tokenizer: Any, ids: list[int], tokens: Iterator[int]) -> list[float]:
    """Prints the text as it comes, in whole characters, and returns when each token came."""
    from tokenizers.decoders import DecodeStream

    # The decoder takes a last U+FFFD for half a character, and would give the prompt again.
    while tokenizer.decode(ids[-UTF8_BYTES:]).endswith("\N{REPLACEMENT CHARACTER}"):
        ids = ids[:-1]
    decoder, times = DecodeStream(ids, skip_special_tokens=True), []
    held: list[int] = []
    for token in tokens:
        times.append(time.perf_counter())
        text = decoder.step(tokenizer, token)
        held = [] if text else [*held, token]
        print(text or "", end="", flush=True)
    print(tokenizer.decode(held), flush=True)
    return times


def main(
    prompt: Annotated[str, typer.Option(help="The text to continue.")],
    model: Annotated[
        str, typer.Option(help="A name on Hugging Face, or a folder.")
    ] = "HuggingFaceTB/SmolLM2-135M-Instruct",
    max_tokens: Annotated[int, typer.Option(min=1)] = 128,
    temperature: Annotated[float, typer.Option(min=0, help="0 takes the likeliest token.")] = 0,
    top_p: Annotated[float, typer.Option(min=0, max=1, help="The share to draw from.")] = 0.9,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the draws.")] = None,
    chat: Annotated[bool, typer.Option(help="Answer the prompt, in the chat format.")] = False,
    weights: Annotated[
        Literal["stored", "float32", "bfloat16", "float16", "int8", "int4"],
        typer.Option(help="How to hold them."),
    ] = "stored",
    activations: Annotated[
        Literal["float32", "bfloat16", "int8"],
        typer.Option(help="What int8 or int4 weights are multiplied by."),
    ] = "float32",
    cache: Annotated[
        Literal["float32", "bfloat16", "float16"],
        typer.Option(help="How to hold the keys and values."),
    ] = "float32",
    context: Annotated[
        int | None, typer.Option(min=1, help="The most tokens to hold; by default, the model's.")
    ] = None,
    backend: str = "numba",
) -> None:
    """Continue a text with a language model of the Llama family, or GPT-2."""
    if not prompt:
        raise hub.ModelError("the prompt is empty; give some text to continue")
    if prompt.encode(errors="replace").decode() != prompt:
        raise hub.ModelError("the prompt is not valid UTF-8")
    if np.isnan([temperature, top_p]).any():
        raise hub.ModelError("--temperature and --top-p must be numbers")
    # The config comes first, so that no weights are downloaded for a model that cannot run.
    folder = hub.fetch(model, "config.json", "generation_config.json")
    language_models.read_config(folder)
    settings = decoding.read_settings(folder)
    folder = hub.fetch(model, *language_models.FILES, *hub.WEIGHTS)

    tokenizer = hub.read_tokenizer(folder)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    text = as_chat(folder, prompt) if chat else prompt
    if not (ids := tokenizer.encode(text, add_special_tokens=not chat).ids):
        raise hub.ModelError("the prompt has no tokens; give some text to continue")
    choose, stops = (
        chooser(settings, ids, temperature, top_p, seed),
        settings.tokens("eos_token_id"),
    )
    with hub.stage("Loading"):
        rounded = None if activations == "float32" else activations
        logits, context = language_models.logits_of(
            folder, weights, context, backend=backend, activations=rounded, cache=cache
        )
    if len(ids) > context:
        raise hub.ModelError(f"the prompt has {len(ids)} tokens, but the context holds {context}")
    with hub.stage("Compiling"):
        step = logits.graph.compile(logits, backend=backend)

    tokens = takewhile(lambda token: token not in stops, continuation(step, ids, context, choose))
    print("" if chat else prompt, end="", flush=True)
    start = time.perf_counter()
    times = stream(tokenizer, ids, islice(tokens, max_tokens))

    report = f"Read {len(ids)} tokens"
    report += f" in {times[0] - start:.2f} s" if times else ""
    report += f", and wrote {len(times)}"
    if len(times) > 1:
        report += f" at {(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s"
    full = len(ids) + len(times) > context
    print(report + (f"; the context of {context} is full" if full else ""), file=sys.stderr)


if __name__ == "__main__":
    hub.run(main)
