"""Has PyTorch trace a model to ATen ops with no side effects, decomposing those with no rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._functorch import config, partitioners
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func
from torch._guards import TracingContext
from torch.export._trace import _ignore_backend_decomps
from torch.nn.attention import SDPBackend, sdpa_kernel

from graphcore.formats.pytorch import transformer
from graphcore.formats.pytorch.importer import rule_for
from graphcore.formats.pytorch.recurrence import kept_whole
from graphcore.formats.pytorch.tensors import CPU

Compiler = Callable[[Any, Sequence[Any]], Callable[[list[Any]], Any]]
"""Takes a traced graph and its inputs, and gives a function of a list of them."""

_DECOMPOSED = (
    "_addmm_activation addmv alias_copy dist expand_copy ldexp linalg_cross narrow_copy "
    "permute_copy rrelu_with_noise_backward tril_indices triu_indices unbind_copy view_copy"
)
"""What PyTorch can write in ops that have rules, beyond its core decompositions."""

_GPU_ATTENTION = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""Of PyTorch's several kinds of attention on a GPU, those that have rules."""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _DECOMPOSED.split()])
    core = torch._decomp._core_aten_decompositions_post_autograd()
    return {
        op: function
        for op, function in (core | more | transformer.DECOMPOSITIONS).items()
        if not rule_for(op)
    }


def functional(function: Callable[..., Any], examples: Sequence[Any]) -> Any:
    """Traces the forward pass of `function`. Its writes to its arguments come last, as `copy_`."""
    module, graphs = torch.nn.Module(), []
    module.forward = function

    def keep(graph: Any, inputs: Sequence[Any]) -> Any:
        graphs.append(graph)
        return make_boxed_func(graph)

    # As in `torch.export`: a library's choice of kernel by size would become a limit on that size.
    with torch.no_grad(), _ignore_backend_decomps():
        compiled(module, examples, keep, keep, keep)
    return graphs[0]


def compiled(
    model: Any,
    inputs: Sequence[Any],
    inference: Compiler,
    forward: Compiler,
    backward: Compiler,
    device: Any = CPU,
) -> Any:
    """Traces `model`, and returns a function that runs the compiled graphs, under autograd."""

    def undonated(graph: Any, saved: Sequence[Any]) -> Any:
        """Says that no saved tensor is overwritten, so a graph may be kept for another pass."""
        if (context := TracingContext.try_get()) and context.fw_metadata:
            context.fw_metadata.bw_donated_idxs = []
        return backward(graph, saved)

    attention = nullcontext() if device == CPU else sdpa_kernel(_GPU_ATTENTION)
    with kept_whole(device), attention, config.patch(force_non_lazy_backward_lowering=True):
        return aot_module_simplified(
            model,
            inputs,
            fw_compiler=forward,
            bw_compiler=undonated,
            inference_compiler=inference,
            partition_fn=partitioners.min_cut_rematerialization_partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
