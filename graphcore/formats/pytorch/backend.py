"""The backend that `torch.compile(model, backend="graphcore")` finds, by an entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from graphcore.backend import Backend, Borrower, find_backend, thread_count
from graphcore.errors import BackendError, UsageError
from graphcore.formats.pytorch import tracing
from graphcore.formats.pytorch.device_stage import DeviceStage
from graphcore.formats.pytorch.partition import Partition
from graphcore.formats.pytorch.stage import Stage
from graphcore.formats.pytorch.tensors import CPU
from graphcore.language.autocast import autocast
from graphcore.runtime.garbage import collector_paused


class FallbackWarning(UserWarning):
    """Some ops of a model run in PyTorch."""


class Settings(NamedTuple):
    """What `torch.compile` takes as `options`."""

    strict: bool = False
    threads: int | None = None
    backend: str | Backend | None = None
    eager_dropout: bool = False


def compile_graph(
    model: Any, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] = {}
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo has captured. Inductor's `mode` makes no difference."""
    chosen, refused = _checked(options), list[str]()
    device, backend = placement(inputs, chosen.backend)
    stage = partial(
        Stage if device == CPU else DeviceStage, backend=backend, threads=chosen.threads
    )

    def lowered(graph: Any, weights: Container[int], is_backward: bool = False) -> Any:
        with unset_fake_temporarily(), autocast("float32"):  # PyTorch alone sets the precision.
            partition = Partition(graph.graph, is_backward, not chosen.eager_dropout, device)
            function = partition.function(weights, stage)
        refused.extend(partition.refused)
        return function

    with collector_paused():
        run = tracing.compiled(
            model,
            inputs,
            inference=lambda graph, _: lowered(graph, _static_inputs()),
            forward=lambda graph, _: lowered(graph, ()),  # Its weights change at every step.
            backward=lambda graph, _: lowered(graph, (), is_backward=True),
            device=device,
        )
    if names := ", ".join(sorted(set(refused))):
        if chosen.strict:
            raise BackendError(f"strict is set, but graphcore cannot compile these ops: {names}")
        warnings.warn(f"graphcore leaves these ops to PyTorch: {names}", FallbackWarning, 2)
    compiled: Callable[..., Any] = torch.compiler.disable(run)
    return compiled


def placement(inputs: Sequence[Any], chosen: str | Backend | None) -> tuple[Any, Backend]:
    """Returns the device that a graph's stages give their results on, and their backend."""
    gpus = {x.device.index: x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda}
    backend = find_backend("cuda" if chosen is None else chosen) if gpus else None
    if isinstance(backend, Borrower) and backend.ordinal() in gpus:
        return gpus[backend.ordinal()], backend
    return CPU, find_backend(chosen)


def _checked(options: Mapping[str, Any]) -> Settings:
    if unknown := options.keys() - set(Settings._fields):
        known = ", ".join(Settings._fields)
        raise UsageError(f"graphcore has no option {min(unknown)!r}; its options are {known}")
    chosen = Settings(**options)
    return chosen._replace(threads=None if chosen.threads is None else thread_count(chosen.threads))


def _static_inputs() -> Container[int]:
    """Returns the places of the parameters and buffers among the inputs being compiled."""
    context = torch._guards.TracingContext.try_get()
    return set(context.fw_metadata.static_input_indices) if context and context.fw_metadata else ()
