"""The contenders at their best ordinary settings, and how each calls a function of arrays."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.workload import Array, Call, Data, Setup

OURS = "graphcore"
LIBRARIES = {
    OURS: "graphcore",
    "torch": "torch",
    "torch.compile": "torch",
    "jax": "jax",
    "jax-loops": "jax",
    "onnxruntime": "onnxruntime",
    "llama.cpp": "llama_cpp",
    "numpy": "numpy",
}
"""Each contender, and the module that it imports."""

BACKEND_VARIABLE = "BENCHMARK_BACKEND"
"""Carries `--backend` to the process in which graphcore runs."""
TUNE_VARIABLE = "BENCHMARK_TUNE"
"""Likewise for `--tune`."""
DEVICE_VARIABLE = "BENCHMARK_DEVICE"
"""PyTorch's device, in `make bench-cuda`. Operands and results then stay where they are used: a
GPU's times would else be those of its bus."""


class Unfetched:
    """A result that stays on the device unless NumPy reads it."""

    def __init__(self, fetch: Callable[[], Array]) -> None:
        self._fetch = fetch

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self._fetch()


def device() -> str | None:
    return os.environ.get(DEVICE_VARIABLE) or None


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def compile_ours(graph: Any, outputs: Any, **options: Any) -> Any:
    backend, tune = os.environ.get(BACKEND_VARIABLE), bool(os.environ.get(TUNE_VARIABLE))
    return graph.compile(outputs, backend=backend, threads=cores(), tune=tune, **options)


def import_torch() -> Any:
    import torch

    torch.set_num_threads(cores())
    if device() == "cuda":  # Its convolutions would have a 10-bit mantissa.
        torch.backends.cudnn.allow_tf32 = False
    return torch


def finished(call: Call) -> Call:
    """PyTorch's `call`, which on a device would return before the work is done."""
    if not (name := device()):
        return call
    synchronize = getattr(import_torch(), name).synchronize

    def run() -> Unfetched:
        result = call()
        synchronize()
        return Unfetched(lambda: result.cpu().numpy())

    return run


def compile_torch(function: Callable[..., Any]) -> Any:
    torch = import_torch()
    # Earlier workloads' graphs would add to each call's guards, and count towards its limit.
    torch.compiler.reset()
    return torch.compile(function, dynamic=False, fullgraph=True)


def import_jax() -> Any:
    import jax

    jax.config.update("jax_platforms", "cpu")
    return jax


def graphcore(function: Callable[..., Any]) -> Setup:
    """Compiles `function(gx, *inputs)`."""

    def setup(data: Data) -> Call:
        import graphcore as gx

        g = gx.Graph()
        if device():
            result = function(gx, *(g.state(name, array) for name, array in data.items()))
            program, kept = compile_ours(g, [], keep=[result]), Unfetched(result.get)
            return lambda: program() or kept
        inputs = [g.input(name, array.shape, array.dtype) for name, array in data.items()]
        return partial(compile_ours(g, function(gx, *inputs)), **data)

    return setup


def torch(function: Callable[..., Any], compiled: bool = False) -> Setup:
    """Calls `function(torch, *tensors)`, eagerly or through `torch.compile`."""

    def setup(data: Data) -> Call:
        torch = import_torch()

        def run(*tensors: Any) -> Any:
            return function(torch, *tensors)

        tensors = [torch.tensor(array, device=device()) for array in data.values()]
        if compiled:
            return finished(partial(compile_torch(run), *tensors))
        return finished(partial(function, torch, *tensors))

    return setup


def jax(function: Callable[..., Any]) -> Setup:
    """Jits `function(jax, *arrays)`."""

    def setup(data: Data) -> Call:
        jax = import_jax()
        jitted = jax.jit(partial(function, jax))
        arrays = [jax.numpy.array(array) for array in data.values()]
        return lambda: jitted(*arrays).block_until_ready()

    return setup


def onnx_session(model: bytes | os.PathLike[str]) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime(body: str) -> Setup:
    """Runs the ONNX text `body`, which computes `result` from float32 inputs."""

    def setup(data: Data) -> Call:
        import onnx.parser

        inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in data.items())
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": 21]> work ({inputs}) => (float[] result) '
            f"{{ {body} }}"
        )
        session = onnx_session(model.SerializeToString())
        return lambda: session.run(["result"], data)[0]

    return setup


def numpy(function: Callable[..., Any]) -> Setup:
    """Calls `function(*arrays)`."""
    return lambda data: partial(function, *data.values())
