"""Measures what a GPU can do at best, through PyTorch, and timed as the workloads are."""

from __future__ import annotations

import time
from collections.abc import Callable

from benchmarks.contenders import import_torch
from benchmarks.machine import TRIES, Limits, processor

BYTES_COPIED = 1 << 29
"""Far more than a GPU's cache holds, and as much as an operand of the large workloads."""
MATRIX_SIDES = {"cuda": 8192, "cpu": 512}
"""Enough for cuBLAS to fill any GPU; and for a dry run, quick."""


def measure(device: str) -> tuple[str, Limits]:
    """The device's name, and its limits. The bandwidth counts the bytes read and those written."""
    torch = import_torch()
    library = getattr(torch, device)
    if not library.is_available():
        cause = "check nvidia-smi" if torch.version.cuda else "install a build with CUDA"
        raise RuntimeError(f"PyTorch {torch.__version__} finds no GPU: {cause}")

    def best_seconds(call: Callable[[], object]) -> float:
        times = []
        for _ in range(TRIES):
            start = time.perf_counter()
            call()
            library.synchronize()
            times.append(time.perf_counter() - start)
        return min(times)

    side = MATRIX_SIDES[device]
    matrix = torch.randn(side, side, device=device)
    source = torch.rand(BYTES_COPIED // 4, device=device)
    target = torch.empty_like(source)
    limits = Limits(
        2 * side**3 / best_seconds(lambda: matrix @ matrix),
        2 * BYTES_COPIED / best_seconds(lambda: target.copy_(source)),
    )
    return library.get_device_name() if device == "cuda" else processor(), limits
