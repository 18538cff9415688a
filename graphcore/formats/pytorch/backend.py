"""The backend that `torch.compile(model, backend="graphcore")` finds, by an entry point."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch._dynamo
from torch._subclasses.fake_tensor import unset_fake_temporarily

from graphcore.backend import Backend, find_backend, thread_count
from graphcore.errors import BackendError, UsageError
from graphcore.formats.pytorch import tracing
from graphcore.formats.pytorch.partition import Partition
from graphcore.formats.pytorch.stage import Stage
from graphcore.runtime.garbage import collector_paused

# Else Dynamo leaves to eager mode every function that touches a recurrent layer. It has no switch
# for one backend alone, and reads this one before it calls any. A user's own setting still wins.
torch._dynamo.config._config["allow_rnn"].default = True


class FallbackWarning(UserWarning):
    """Some ops of a model run in PyTorch."""


class Options(NamedTuple):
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
    stage = partial(Stage, backend=find_backend(chosen.backend), threads=chosen.threads)

    def lowered(graph: Any, weights: Container[int], is_backward: bool = False) -> Any:
        with unset_fake_temporarily():
            partition = Partition(graph, weights, is_backward, draws_masks=not chosen.eager_dropout)
        refused.extend(partition.refused)
        return partition.function(stage)

    with collector_paused():
        run = tracing.traced(
            model,
            inputs,
            inference=lambda graph, _: lowered(graph, _static_inputs()),
            forward=lambda graph, _: lowered(graph, ()),  # Its weights change at every step.
            backward=lambda graph, _: lowered(graph, (), is_backward=True),
        )
    if names := ", ".join(sorted(set(refused))):
        if chosen.strict:
            raise BackendError(f"strict is set, but graphcore cannot compile these ops: {names}")
        warnings.warn(f"graphcore leaves these ops to PyTorch: {names}", FallbackWarning, 2)
    compiled: Callable[..., Any] = torch.compiler.disable(run)
    return compiled


def _checked(options: Mapping[str, Any]) -> Options:
    if unknown := options.keys() - set(Options._fields):
        known = ", ".join(Options._fields)
        raise UsageError(f"graphcore has no option {min(unknown)!r}; its options are {known}")
    chosen = Options(**options)
    return chosen._replace(threads=None if chosen.threads is None else thread_count(chosen.threads))


def _static_inputs() -> Container[int]:
    """Returns the places of the parameters and buffers among the inputs being compiled."""
    context = torch._guards.TracingContext.try_get()
    return set(context.fw_metadata.static_input_indices) if context and context.fw_metadata else ()
