"""A published language model beside llama.cpp: reading a prompt, and then one token at a time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from benchmarks import contenders
from benchmarks.workload import Array, Call, Data, Workload

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY, CONTEXT, PROMPT, DECODED = 49152, 256, 128, 48
WEIGHTS, MULTIPLIED = 134_515_008, 106_168_320
"""All the parameters, and those of the blocks' matrices, which every token is multiplied by."""
BYTES = {"float32": 4, "bfloat16": 2, "int8": 1}

TOLERANCES = {"float32": 0.003, "bfloat16": 0.03, "int8": 0.15}
"""llama.cpp holds its cache in float16, and rounds the activations to the width of the weights."""

Step: TypeAlias = Callable[[Array, int], Array]
"""From some tokens, and how many came before them, to the logits of the next."""


def _folder() -> Path:
    from examples import hub

    return hub.fetch(MODEL, "config.json", *hub.WEIGHTS)


def _graphcore(weights: str) -> Step:
    from examples.language_models import logits_of

    logits, _ = logits_of(_folder(), weights, CONTEXT)
    program = contenders.compile_ours(logits.graph, logits)

    def step(ids: Array, past: int) -> Array:
        # A real text never comes back to a length that it has had.
        program._calls._prepared.clear()
        return np.asarray(program(ids=ids, past=past))

    return step


def _llama_cpp(weights: str) -> Step:
    import llama_cpp

    from benchmarks.gguf_files import as_gguf

    model = llama_cpp.Llama(
        str(as_gguf(_folder(), weights)),
        n_ctx=CONTEXT,
        n_threads=contenders.cores(),
        n_threads_batch=contenders.cores(),
        flash_attn=True,
        verbose=False,
    )

    def step(ids: Array, past: int) -> Array:
        model.n_tokens = past
        model.eval(ids.tolist())
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), [VOCABULARY])

    return step


def _prefill(step: Step, ids: Array) -> Call:
    return partial(step, ids[:PROMPT], 0)


def _decode(step: Step, ids: Array) -> Call:
    """The tokens are given, so that contenders which round differently still do the same work."""

    def call() -> Array:
        for past in range(PROMPT, len(ids)):
            logits = step(ids[past : past + 1], past)
        return logits

    step(ids[:PROMPT], 0)
    return call


def _workload(
    name: str, what: str, work: Callable[[Step, Array], Call], tokens: int, weights: str
) -> Workload:
    def set_up(load: Callable[[str], Step], data: Data) -> Call:
        return work(load(weights), data["ids"])

    return Workload(
        name,
        f"{MODEL}, {what}, {weights} weights",
        lambda rng: {"ids": rng.integers(VOCABULARY, size=PROMPT + DECODED)},
        {"graphcore": partial(set_up, _graphcore), "llama.cpp": partial(set_up, _llama_cpp)},
        flops=2 * MULTIPLIED * tokens,
        traffic=WEIGHTS * BYTES[weights] * (tokens if work is _decode else 1),
        tokens=tokens,
        tolerance=TOLERANCES[weights],
    )


_SPAN = f"tokens {PROMPT + 1} to {PROMPT + DECODED} one at a time"
WORKLOADS = [
    *(_workload(f"decode-{weights}", _SPAN, _decode, DECODED, weights) for weights in TOLERANCES),
    _workload("prefill", f"{PROMPT} tokens at once", _prefill, PROMPT, "float32"),
]
