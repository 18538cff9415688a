"""Searches for each kernel's best tiling and split between threads, by timing them on this host.

Kernels are timed in their places in the program, where the caches hold what they really will.
Each tries its next candidate in the same run, so a search takes few runs however many there are.
"""

from __future__ import annotations

import json
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphcore.backend import Timer
from graphcore.backends.numba.codegen.selection import tilings
from graphcore.backends.numba.llvm import jit
from graphcore.backends.numba.runtime.codes import Choice, Code
from graphcore.backends.numba.runtime.segment import Segment
from graphcore.compilers.kernels.kir import Kernel
from graphcore.runtime import disk_cache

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


class _Search(NamedTuple):
    """How far a kernel's search has come. It is saved after each trial, for a later start."""

    choice: Choice
    tried: int


def tune(
    segment: Segment,
    sizes: Mapping[str, int],
    run: Run,
    seconds: float,
    progress: Callable[[float], None],
) -> Segment:
    """Searches, and returns the segment with the winners. `run` gives a timer a call's arrays."""
    deadline, codes = time.perf_counter() + seconds, {code.text: code for code in segment.codes}
    keys = {t: _key(f"{code.numbers(sizes)} {segment.threads} {t}") for t, code in codes.items()}
    searches = {t: _load(keys[t], code.numbers(sizes)) for t, code in codes.items()}
    best = {text: search.choice for text, search in searches.items()}
    segment = segment.with_choices(best)
    waiting = {t: _trials(code, segment.threads)[searches[t].tried :] for t, code in codes.items()}
    # A kernel that is too small to search here may matter elsewhere, so the program has a key too.
    finished = _key(" ".join(keys.values()))
    if not any(waiting.values()) or disk_cache.read(finished):
        return segment

    progress(0)
    [times] = _timed([segment], sizes, run, 0, deadline)
    call = sum(times.values())
    waiting = {text: own for text, own in waiting.items() if times[text] >= MIN_SHARE * call}
    rounds = max(map(len, waiting.values()), default=0)
    for done in range(rounds):
        if (left := deadline - time.perf_counter()) <= 2 * CALLS[0] * call:
            return segment
        trials = {t: best[t]._replace(**own[done]) for t, own in waiting.items() if done < len(own)}
        candidate = segment.with_choices(best | trials)
        old, new = _timed([segment, candidate], sizes, run, left / (rounds - done + 1))
        if won := {t: c for t, c in trials.items() if new[t] < old[t] * (1 - MIN_GAIN)}:
            segment = segment.with_choices(best := best | won)
        for text in trials:
            _save(keys[text], _Search(best[text], searches[text].tried + done + 1))
        progress((done + 1) / rounds)
    disk_cache.write(finished, b"finished")
    return segment


def _trials(code: Code, threads: int) -> list[dict[str, Any]]:
    """Lists the changes to try to the best choice so far: the tilings, and then the splits."""
    splits = SPLITS if threads > 1 else ()
    return [*({"vectors": n} for n in tilings(code.generator)), *({"split": n} for n in splits)]


def _timed(
    segments: Sequence[Segment],
    sizes: Mapping[str, int],
    run: Run,
    seconds: float,
    deadline: float = math.inf,
) -> list[Times]:
    """Times each segment, and sums the times of its kernels that have the same text.

    They take turns for about `seconds`, and begin no further turn after `deadline`.
    """
    timers, calls = [segment.timer(sizes) for segment in segments], list[list[Sequence[float]]]()
    enough = time.perf_counter() + seconds
    while len(calls) < CALLS[1]:
        calls.append(list(map(run, timers)))
        if time.perf_counter() >= (deadline if len(calls) < CALLS[0] else enough):
            break
    found: list[Times] = [defaultdict(float) for _ in segments]
    for at, (segment, times) in enumerate(zip(segments, found, strict=True)):
        steps = (segment.schedule.steps[at] for at in segment.schedule.working)
        timed = zip(steps, *(call[at] for call in calls), strict=True)
        kernels = (taken for step, *taken in timed if isinstance(step, Kernel))
        for code, taken in zip(segment.codes, kernels, strict=True):
            times[code.text] += statistics.median(taken)
    return found


def _key(description: str) -> str:
    return jit.key_of(f"tuned {description}")


def _save(key: str, search: _Search) -> None:
    choice, tried = search
    disk_cache.write(key, json.dumps([choice.vectors, choice.split, tried]).encode())


def _load(key: str, numbers: tuple[int, ...]) -> _Search:
    saved = disk_cache.read(key)
    vectors, split, tried = json.loads(saved) if saved else (None, None, 0)
    return _Search(Choice(vectors, split, numbers), tried)
