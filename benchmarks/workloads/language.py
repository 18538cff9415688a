"""Language models beside llama.cpp: reading a prompt, and then one token at a time.

llama.cpp rounds the activations to 8 bits for weights of 8 or 4, and holds its cache in float16. So
graphcore does too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from benchmarks import contenders
from benchmarks.model_files import Fetch, random_llama
from benchmarks.workload import Array, Call, Data, Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY, CONTEXT, DECODED = 49152, 2048, 48
BYTES = {"float32": 4, "bfloat16": 2, "int8": 1, "int4": 0.5}

TOLERANCES = {"float32": 0.003, "bfloat16": 0.03, "int8": 0.15, "int4": 0.6}
"""Each rounds the weights in its own way."""

Step: TypeAlias = Callable[[Array, int], Array]
"""From some tokens, and how many came before them, to the logits of the next."""


class Model(NamedTuple):
    title: str
    fetch: Fetch
    embedded: int
    multiplied: int
    """The parameters of the embedding, and those of the blocks' matrices."""


def _smol() -> Path:
    from examples import hub

    return hub.fetch(MODEL, "config.json", *hub.WEIGHTS)


SMALL = Model(MODEL, _smol, 28_311_552, 106_168_320)
LARGER = Model(
    "a Llama of 441M random weights",
    random_llama(
        "llama-441m",
        vocab_size=VOCABULARY,
        hidden_size=1536,
        intermediate_size=4096,
        num_hidden_layers=15,
        num_attention_heads=12,
        num_key_value_heads=2,
    ),
    75_497_472,
    365_690_880,
)


def _graphcore(folder: Path, weights: str) -> Step:
    from examples.language_models import BITS, logits_of

    narrow: dict[str, Any] = {"activations": "int8", "cache": "float16"} if weights in BITS else {}
    logits, _ = logits_of(folder, weights, CONTEXT, **narrow)
    program = contenders.compile_ours(logits.graph, logits)

    def step(ids: Array, past: int) -> Array:
        # A real text never comes back to a length that it has had.
        program._calls._prepared.clear()
        return np.asarray(program(ids=ids, past=past))

    return step


def llama_cpp_model(folder: Path, weights: str, **options: Any) -> Any:
    import llama_cpp

    from benchmarks.gguf_files import as_gguf

    return llama_cpp.Llama(
        str(as_gguf(folder, weights)),
        n_ctx=CONTEXT,
        n_threads=contenders.cores(),
        n_threads_batch=contenders.cores(),
        flash_attn=True,
        verbose=False,
        **options,
    )


def _llama_cpp(folder: Path, weights: str) -> Step:
    import llama_cpp

    model = llama_cpp_model(folder, weights)

    def step(ids: Array, past: int) -> Array:
        model.n_tokens = past
        model.eval(ids.tolist())
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), [VOCABULARY])

    return step


def _prefill(step: Step, ids: Array, prompt: int) -> Call:
    return partial(step, ids[:prompt], 0)


def _decode(step: Step, ids: Array, prompt: int) -> Call:
    """The tokens are given, so that contenders which round differently still do the same work."""

    def call() -> Array:
        for past in range(prompt, len(ids)):
            logits = step(ids[past : past + 1], past)
        return logits

    step(ids[:prompt], 0)
    return call


def _workload(
    name: str,
    work: Callable[[Step, Array, int], Call],
    prompt: int,
    weights: str,
    model: Model = SMALL,
) -> Workload:
    def set_up(load: Callable[[Path, str], Step], data: Data) -> Call:
        return work(load(model.fetch(), weights), data["ids"], prompt)

    what, tokens, passes = f"{prompt} tokens at once", prompt, 1
    if work is _decode:
        what = f"tokens {prompt + 1:,} to {prompt + DECODED:,} one at a time"
        tokens = passes = DECODED
    nbytes = model.embedded * max(BYTES[weights], 1) + model.multiplied * BYTES[weights]
    return Workload(
        name,
        f"{model.title}, {what}, {weights} weights",
        lambda rng: {"ids": rng.integers(VOCABULARY, size=prompt + DECODED)},
        {"graphcore": partial(set_up, _graphcore), "llama.cpp": partial(set_up, _llama_cpp)},
        flops=2 * model.multiplied * tokens,
        traffic=int(nbytes * passes),
        tokens=tokens,
        tolerance=TOLERANCES[weights],
    )


WORKLOADS = [
    *(_workload(f"decode-{weights}", _decode, 128, weights) for weights in TOLERANCES),
    _workload("decode-long-int8", _decode, 1900, "int8"),
    _workload("prefill", _prefill, 128, "float32"),
    *(_workload(f"prefill-{weights}", _prefill, 200, weights) for weights in ("int8", "int4")),
    *(
        _workload(f"larger-{work.__name__[1:]}-{weights}", work, prompt, weights, LARGER)
        for work, prompt in [(_decode, 128), (_prefill, 200)]
        for weights in ("int8", "int4")
    ),
]
