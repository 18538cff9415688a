"""The types of a model's inputs, and the sizes and values that a user fixes for them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphcore.errors import InputError
from graphcore.formats.errors import FormatError, located
from graphcore.formats.onnx.places import declaring
from graphcore.formats.onnx.tensors import read_spec, stored_spec
from graphcore.ir import TensorSpec, dims
from graphcore.ir.dims import Symbol
from graphcore.ir.signature import Extent, solve_dims
from graphcore.ir.spec import as_size
from graphcore.language import arrays
from graphcore.language.functions.arguments import count_of
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor


def declared_specs(graph: Any) -> dict[str, TensorSpec]:
    """Returns the type of each initializer and input. Old models list some as both."""
    specs = {}
    for tensor in graph.initializer:
        with located(f"the initializer {tensor.name!r}"):
            specs[tensor.name] = stored_spec(tensor)
    initializers = set(specs)
    for value in (value for value in graph.input if value.name not in initializers):
        with located(f"the input {value.name!r}"):
            if value.name in specs:
                raise FormatError("it is defined twice")
            specs[value.name] = read_spec(value)
    return specs


def with_sizes(
    declared: Mapping[str, TensorSpec], sizes: Mapping[str, int]
) -> dict[str, TensorSpec]:
    known = dims.symbols(size for spec in declared.values() for size in spec.shape)
    if unknown := sizes.keys() - known:
        listed = ", ".join(map(repr, sorted(known))) or "none"
        raise InputError(f"dims: {min(unknown, key=str)!r} is not a dim; the model has {listed}")
    values: Any = {Symbol(name): count_of("dims", name, size) for name, size in sizes.items()}
    return {
        name: TensorSpec([dims.substitute(size, values) for size in spec.shape], spec.dtype)
        for name, spec in declared.items()
    }


def named_apart(declared: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """Gives each axis that has a dim one of its own."""
    return {
        name: TensorSpec(
            [n if isinstance(n, int) else as_size(f"{name}_{at}") for at, n in enumerate(x.shape)],
            x.dtype,
        )
        for name, x in declared.items()
    }


def fixed_values(
    graph: Graph,
    path: Path | None,
    declared: Mapping[str, TensorSpec],
    constants: Mapping[str, Any],
) -> dict[str, Tensor]:
    fixed = {}
    for name, value in constants.items():
        if name not in declared:
            raise InputError(f"constants: the model has no input or initializer named {name!r}")
        what = f"the constant {name!r}"
        array = arrays.fit(value, declared[name].dtype, what)
        solve_dims([Extent(what, declared[name], array.shape)], {})
        with declaring(path, name, "input"):
            fixed[name] = graph.constant(array)
    return fixed


def optional_spec(value: Any, stored: TensorSpec) -> TensorSpec:
    """Returns the type of an input that has an initializer, whose own will do for a vague one."""
    with suppress(FormatError):
        if (spec := read_spec(value)).dtype == stored.dtype:
            return spec
    return stored
