"""`torch.compile` with graphcore, against Inductor and eager mode: speed, and the first result."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from benchmarks import timing
from benchmarks.contenders import OURS, cores
from benchmarks.markdown import Section, duration, spread
from benchmarks.race import Race
from benchmarks.worker import Worker, WorkerError
from benchmarks.workload import Array

ARCHITECTURES = (
    *("bert", "t5", "llama", "vit", "whisper", "detr"),
    *("mobilenetv2", "convnext", "tagger", "unet"),
)
OTHERS = "gpt2", "swin", "resnet"
"""Architectures that nothing was tuned on. They are left out of the means."""

NAMES = [f"torch-{name}{mode}" for name in ARCHITECTURES + OTHERS for mode in ("", "-train")]
BACKENDS = OURS, "eager", "inductor"
TOLERANCE = 1e-3


def first_call(name: str, backend: str) -> tuple[Array | None, float]:
    """Readies a model to be timed. Returns its result, and the seconds that it took to give one.

    A training step is the forward and the backward pass. If it has dropout, it has no one result.
    """
    import torch

    from benchmarks.torch_models import example, first_result

    torch.set_num_threads(cores())
    _, architecture, *trains = name.split("-")
    model, inputs = example(architecture)
    model.train(bool(trains))
    before, start = torch.get_rng_state(), time.perf_counter()
    run = model if backend == "eager" else torch.compile(model, backend=backend)

    def call() -> Any:
        with torch.set_grad_enabled(bool(trains)):
            y = first_result(run(**inputs))
        if trains:
            model.zero_grad()
            y.square().mean().backward()
        return y.detach()

    result, seconds = call().numpy(), time.perf_counter() - start
    timing.ready[name] = call
    return result if torch.equal(before, torch.get_rng_state()) else None, seconds


def _race(name: str, rounds: int, seconds: float) -> tuple[Race, dict[str, float]]:
    race, firsts, results = Race(tolerance=TOLERANCE), {}, {}
    with ExitStack() as stack:
        workers = {}
        for backend in BACKENDS:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            caches = dict.fromkeys(
                ["GRAPHCORE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], folder
            )
            bare = {"PATH": os.devnull} if backend == OURS else {}  # So it finds no compiler.
            workers[backend] = stack.enter_context(Worker(**caches, **bare))
            try:
                results[backend], firsts[backend] = workers[backend].run(first_call, name, backend)
            except WorkerError as error:
                race.fail(backend, str(error), faulty=backend == OURS)
                continue
            own, ours = results[backend], results.get(OURS)
            if own is None or ours is None or race.check(backend, [own], [ours]):
                race.times[backend] = []
        race.time(name, workers, rounds, seconds)
    return race, firsts


def torch_compile(names: Iterable[str], rounds: int, seconds: float) -> Section:
    section = Section(
        "Through torch.compile",
        "Each model has a new process and empty caches for each backend, and graphcore's has no "
        "PATH. The ratio is the faster peer's time over ours. The first result is timed once, from "
        "the call of `torch.compile`.",
        ["model", *BACKENDS, "ratio", "first result", "Inductor's", "ours over Inductor's"],
    )
    means: dict[str, list[tuple[float, float]]] = {"inference": [], "training": []}
    for name in names:
        race, firsts = _race(name, rounds, seconds)
        section.faulty |= race.faulty
        section.notes += [f"{name}: {who} failed: {why}" for who, why in race.failures.items()]
        if (peer := race.fastest_peer()) and len(race.times) == len(BACKENDS):
            times = (duration(statistics.median(race.times[backend])) for backend in BACKENDS)
            starts, share = (firsts[OURS], firsts["inductor"]), firsts[OURS] / firsts["inductor"]
            ratios = race.ratios(peer)
            section.rows.append(
                [name, *times, spread(ratios), *map(duration, starts), f"{share:.2f}"]
            )
            if name.split("-")[1] in ARCHITECTURES:
                mode = "training" if name.endswith("train") else "inference"
                means[mode].append((statistics.median(ratios), share))
    for mode, figures in means.items():
        if figures:
            ratio, share = map(statistics.geometric_mean, zip(*figures, strict=True))
            title = f"geometric mean of {len(figures)}, {mode}"
            section.rows.append([title, "", "", "", f"{ratio:.2f}", "", "", f"{share:.2f}"])
    return section
