"""Describes a module, or a program that `torch.export` has made of one, as a `Model`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import tree_leaves, tree_map_only

from graphcore.errors import DTypeError, UsageError
from graphcore.formats.errors import UnsupportedError
from graphcore.formats.pytorch.model import Input, Linear, Model, Nesting, Stored, with_names
from graphcore.formats.pytorch.recurrence import kept_whole

_ROLES = {
    InputKind.PARAMETER: "parameter",
    InputKind.BUFFER: "buffer",
    InputKind.CONSTANT_TENSOR: "constant",
}


def exported(module: Any, examples: Any, dynamic_shapes: Any) -> tuple[Any, dict[str, str]]:
    """Returns the program that `module` is, or gives on the examples, and its dims' names."""
    if isinstance(module, torch.export.ExportedProgram):
        if examples is not None or dynamic_shapes is not None:
            raise UsageError("from_torch: an ExportedProgram has its inputs and shapes already")
        return module, {}
    if not isinstance(module, torch.nn.Module):
        raise DTypeError(f"from_torch: needs a module of PyTorch's, not {type(module).__name__}")
    if examples is None:
        raise UsageError("from_torch: needs example inputs, as in from_torch(model, (x,))")
    examples = tree_map_only(np.ndarray, torch.tensor, examples)
    named = dict(examples) if isinstance(examples, Mapping) else {}
    if not isinstance(examples, tuple | list):
        examples = () if isinstance(examples, Mapping) else (examples,)
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` has wrapped.
    examples = tuple(examples)
    with kept_whole():
        program = torch.export.export(module, examples, named, dynamic_shapes=dynamic_shapes)
    if not dynamic_shapes:
        return program, {}
    return program, _dim_names(module, examples, named, dynamic_shapes, program)


def model_of(program: Any, dim_names: Mapping[str, str]) -> Model:
    signature, nodes = program.graph_signature, program.graph.find_nodes(op="placeholder")
    specs, names = signature.input_specs, iter(_nesting(program.call_spec.out_spec).names())
    places = {spec.target or spec.arg.name: at for at, spec in enumerate(specs)}
    is_result = [spec.kind is OutputKind.USER_OUTPUT for spec in signature.output_specs]
    ranges = {
        str(symbol): (
            max(int(bounds.lower), 0) if bounds.lower.is_Integer else 0,
            int(bounds.upper) if bounds.upper.is_Integer else None,
        )
        for symbol, bounds in program.range_constraints.items()
    }
    arguments = [
        _argument(program, spec, node.meta.get("val"))
        for spec, node in zip(specs, nodes, strict=True)
    ]
    formals = program.module_call_graph[0].signature.forward_arg_names
    return Model(
        graph=program.graph,
        owner=program.graph_module,
        arguments=with_names(arguments, _nesting(program.call_spec.in_spec), formals),
        outputs=[next(names) if own else None for own in is_result],
        writes={
            at: places[x.target] for at, x in enumerate(signature.output_specs) if not is_result[at]
        },
        ranges=ranges,
        dim_names=dim_names,
        guards=program._guards_code,
    )


def _argument(program: Any, spec: Any, value: Any) -> Any:
    if spec.kind in _ROLES:
        tensor = program.state_dict.get(spec.target, program.constants.get(spec.target))
        return Stored(
            spec.target, tensor, "transient" if spec.persistent is False else _ROLES[spec.kind]
        )
    if spec.kind is not InputKind.USER_INPUT:
        raise UnsupportedError(f"its input {spec.arg.name!r} is no tensor, but a {spec.kind.name}")
    if isinstance(value, torch.Tensor):
        return Input(spec.arg.name, list(map(_size, value.shape)), value.dtype)
    if isinstance(value, torch.SymInt):
        return Input(spec.arg.name, [_size(value)], None)
    return spec.arg.value


def _size(size: Any) -> int | Linear:
    if isinstance(size, int) or not (symbols := (expression := size.node.expr).free_symbols):
        return int(size)
    [symbol, *others] = symbols
    slope, offset = expression.coeff(symbol), expression.subs(symbol, 0)
    if others or slope * symbol + offset != expression:
        raise UnsupportedError(
            f"an input has the size {expression}, which is not linear in one dim"
        )
    return Linear(str(symbol), int(slope), int(offset), size.node.hint)


def _dim_names(module: Any, examples: Any, named: Any, shapes: Any, program: Any) -> dict[str, str]:
    """Returns the user's name for each symbol, since export keeps none."""
    if hasattr(shapes, "dynamic_shapes"):
        shapes = shapes.dynamic_shapes(module, examples, named)
    given: dict[int, Any] = {}
    combined = _combine_args(module, examples, named)
    combined = combined if isinstance(shapes, dict) else type(shapes)(combined.values())
    _tree_map_with_path(
        lambda _, x, dims: given.update({id(x): dims}), combined, shapes, tree_name="inputs"
    )
    leaves, names = tree_leaves((examples, named)), {}
    nodes = program.graph.find_nodes(op="placeholder")[-len(leaves) :]
    for x, node in zip(leaves, nodes, strict=True):
        dims = given.get(id(x))
        if not isinstance(dims, dict):
            dims = dict(enumerate(dims)) if isinstance(dims, list | tuple) else {}
        for axis, dim in dims.items():
            size = _size(node.meta["val"].shape[axis])
            if isinstance(dim, torch.export.Dim) and isinstance(size, Linear):
                root: Any = getattr(dim, "root", dim)
                names[size.symbol] = root.__name__
    return names


def _nesting(spec: Any) -> Nesting:
    if spec.is_leaf():
        return Nesting(None, None)
    keys, parts = getattr(spec.context, "_fields", spec.context), spec.children()
    has_keys = isinstance(keys, list | tuple) and len(keys) == len(parts)
    return Nesting(list(map(str, keys)) if has_keys else None, list(map(_nesting, parts)))
