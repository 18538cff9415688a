"""`graphc profile`: times each kernel of a model, on synthetic inputs."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np
import typer

from graphcore.backend import DEFAULT_BACKEND
from graphcore.cli import options, sources
from graphcore.cli.streams import write_result
from graphcore.compilers.passes import Pass
from graphcore.errors import BoundsError, InputError
from graphcore.ir import Module, Node, dims, dtypes, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.spec import resolve_shape
from graphcore.program.profiling import Profile
from graphcore.program.program import Program
from graphcore.runtime.resources import check_memory

FLOAT_RANGE = 0.1, 0.9
"""Inside the domain of `log`, `sqrt`, `asin` and a probability, and far from slow subnormals."""


def profile(
    source: options.Source,
    dim: options.Dim = None,
    passes: options.Passes = "default",
    backend: options.Backend = DEFAULT_BACKEND,
    fix_dim: options.FixDim = None,
    constant: options.Constant = None,
    tune: Annotated[bool, typer.Option("--tune", help="Search for faster kernels first.")] = False,
    output: options.Output = None,
) -> None:
    """Time each kernel on synthetic inputs, with its GFLOP/s, GB/s and source lines."""
    sizes = options.parse_dims(dim)
    model = sources.load(source, options.parse_fixed(fix_dim, constant), sizes)
    result = timed(model, sizes, options.find_passes(passes, backend), backend, tune)
    write_result(f"{result}\n", output, model.file)


def timed(
    model: sources.Model,
    sizes: Mapping[str, int],
    passes: Sequence[Pass],
    backend: str,
    tune: bool = False,
) -> Profile:
    """Compiles the model, and times its kernels at these sizes."""
    _check_dims(model.module, sizes)
    program = model.graph.compile(
        model.outputs, updates=model.updates, backend=backend, passes=passes, tune=tune
    )
    _check_memory(program, model.module, sizes)
    return _measure(program, model.module, sizes)


def _check_dims(module: Module, sizes: Mapping[str, int]) -> None:
    """Refuses a dim that has no size, before compiling. A variable's shape may give one."""
    fed = dims.symbols(size for node in module.inputs for size in node.shape)
    held = dims.symbols(size for node in module.variables for size in node.shape)
    if missing := sorted((fed | (module.dim_names() - held)) - sizes.keys()):
        flags = " ".join(f"--dim {shlex.quote(f'{name}=SIZE')}" for name in missing)
        raise InputError(f"give a size for each of the model's dims: {flags}")


def _check_memory(program: Program, module: Module, sizes: Mapping[str, int]) -> None:
    fixed = [node.spec.nbytes for node in (*module.inputs, *module.outputs)]
    needed = sum(dims.evaluate(n, sizes) for n in fixed if dims.symbols([n]) <= sizes.keys())
    if not program.graph.core.tensors.binders:  # Else the call checks, as it finds its sizes.
        needed += program.scratch_bytes(**sizes)
    check_memory(needed, "a call at these sizes")


def _measure(program: Program, module: Module, sizes: Mapping[str, int]) -> Profile:
    for inputs in candidate_inputs(module, sizes):
        try:
            return program.profile({**sizes, **inputs})
        except BoundsError as error:
            failure = error
    advice = "no synthetic inputs suit this model, so call program.profile with real ones"
    raise BoundsError(f"{failure.message}; {advice}", failure.source)


def candidate_inputs(module: Module, sizes: Mapping[str, int]) -> Iterator[dict[str, Array]]:
    """Yields inputs to try in turn, as a model may do arithmetic on an index before checking it.

    Indices start out spread over what they select from: equal ones would stay in the cache. Other
    integers are 1, and flags are true, so that a mask hides nothing.
    """
    random, limits = np.random.default_rng(0), _index_limits(module, sizes)
    inputs, integers = {}, []
    for node in module.inputs:
        name, shape = node.attrs["name"], resolve_shape(node.shape, sizes)
        if dtypes.is_float(node.dtype):
            low, high = FLOAT_RANGE
            values = low + (high - low) * random.random(shape, np.float32)
            inputs[name] = np.asarray(values, node.dtype)
        elif node.dtype == dtypes.BOOL:
            inputs[name] = np.ones(shape, node.dtype)
        else:
            integers.append(name)
            limit = min(limits.get(node, 0), np.iinfo(node.dtype).max)
            numbers = random.integers(limit, size=shape) if limit else 1
            inputs[name] = np.full(shape, numbers, node.dtype)
    yield inputs
    for number in (0, 1) if integers else ():
        yield inputs | {name: np.full_like(inputs[name], number) for name in integers}


def _index_limits(module: Module, sizes: Mapping[str, int]) -> dict[Node, int]:
    """Maps each integer that goes into an index to the least size that it is checked against."""
    limits: dict[Node, int] = {}
    for node in reversed(module.nodes):
        limit = limits.get(node)
        if node.op is ops.check_index and dims.symbols([node.attrs["size"]]) <= sizes.keys():
            limit = dims.evaluate(node.attrs["size"], sizes)
        if limit is not None:
            for operand in node.operands:
                if dtypes.kind(operand.dtype) in "iu":
                    limits[operand] = min(limit, limits.get(operand, limit))
    return limits
