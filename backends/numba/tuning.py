"""Searches for each kernel's best tiling and split between threads, by timing them on this host.

Kernels are timed in their places in the program, where the caches hold what they really will.
Each tries its next candidate in the same run, so a search takes few runs however many there are.
"""

from __future__ import annotations

import hashlib
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from graphcore.backend import Timer
from graphcore.backends.numba import jit
from graphcore.backends.numba.layout import Choice, Code
from graphcore.backends.numba.segment import Segment
from graphcore.backends.numba.selection import tilings
from graphcore.compilers import disk_cache

SPLITS = 0, 1, 3, 32
"""Chunks for each thread. With 0, a kernel runs on one thread."""

MIN_GAIN = 0.03
"""A candidate has to win by more than the noise."""

MIN_SHARE = 0.005
"""A kernel with less of the time than this is left as it is."""

CALLS = 3, 200
"""The fewest and the most from which a candidate is judged."""

Run: TypeAlias = Callable[[Timer], Sequence[float]]
Times: TypeAlias = dict[str, float]


def tune(
    segment: Segment,
    sizes: Mapping[str, int],
    run: Run,
    seconds: float,
    progress: Callable[[float], None],
) -> Segment:
    """The segment with the winners. `run` gives a timer a call's inputs and variables."""
    deadline, codes = time.perf_counter() + seconds, {code.text: code for code in segment.codes}
    numbers = {text: code.numbers(sizes) for text, code in codes.items()}
    keys = {text: _key(text, numbers[text], segment.threads) for text in codes}
    choices = {text: _recalled(key, numbers[text]) for text, key in keys.items()}
    best = {text: choice for text, choice in choices.items() if choice}
    segment = segment.with_choices(best) if best else segment
    if len(best) == len(codes):
        return segment

    [times] = _timed([segment], sizes, run, 0)
    busy = [t for t in codes if t not in best and times[t] >= MIN_SHARE * sum(times.values())]
    best = {text: Choice(sizes=numbers[text]) for text in codes} | best
    rounds = _rounds([codes[text] for text in busy], segment.threads)
    for done, changes in enumerate(rounds):
        if (left := deadline - time.perf_counter()) <= 0:
            return segment  # What is unfinished is not remembered.
        candidates = {text: best[text]._replace(**change) for text, change in changes.items()}
        rival = segment.with_choices(best | candidates)
        old, new = _timed([segment, rival], sizes, run, left / (len(rounds) - done + 1))
        if won := {t: c for t, c in candidates.items() if new[t] < old[t] * (1 - MIN_GAIN)}:
            segment = segment.with_choices(best := best | won)
        progress((done + 1) / len(rounds))
    for text, choice in best.items():
        disk_cache.write(keys[text], json.dumps([choice.vectors, choice.split]).encode())
    return segment


def _rounds(codes: Sequence[Code], threads: int) -> list[dict[str, dict[str, Any]]]:
    """What each round changes of each kernel: the tilings come first, and then the splits."""
    rounds: dict[int, dict[str, dict[str, Any]]] = defaultdict(dict)
    for code in codes:
        for at, vectors in enumerate(tilings(code.generator)):
            rounds[at][code.text] = {"vectors": vectors}
    splits = SPLITS if threads > 1 and codes else ()
    return [*rounds.values(), *({code.text: {"split": n} for code in codes} for n in splits)]


def _timed(
    segments: Sequence[Segment], sizes: Mapping[str, int], run: Run, seconds: float
) -> list[Times]:
    """For each segment, the time of all its kernels with each text. They take turns."""
    timers, calls = [segment.timer(sizes) for segment in segments], list[list[Sequence[float]]]()
    deadline = time.perf_counter() + seconds
    while len(calls) < CALLS[0] or (len(calls) < CALLS[1] and time.perf_counter() < deadline):
        calls.append(list(map(run, timers)))
    found: list[Times] = [defaultdict(float) for _ in segments]
    for at, (segment, times) in enumerate(zip(segments, found, strict=True)):
        kernels = zip(*(call[at] for call in calls), strict=True)
        for code, taken in zip(segment.codes, kernels, strict=True):
            times[code.text] += statistics.median(taken)
    return found


def _key(text: str, numbers: tuple[int, ...], threads: int) -> str:
    described = f"tuned {numbers} {threads} {text}".encode()
    return hashlib.sha256(jit.environment() + described).hexdigest()[:40]


def _recalled(key: str, numbers: tuple[int, ...]) -> Choice | None:
    saved = disk_cache.read(key)
    return None if saved is None else Choice(*json.loads(saved), sizes=numbers)  # type: ignore[misc]
