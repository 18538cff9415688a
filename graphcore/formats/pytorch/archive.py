"""Reads a `.pt2` file as a `Model`, and runs no code from it.

PyTorch's own loader unpickles, and evaluates the text of sizes and guards. Here the graph is JSON
that may name only ATen's ops and arithmetic, and the weights are plain bytes.
"""

from __future__ import annotations

import json
import math
import operator
import sys
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import serialize

from graphcore.formats.errors import FormatError, UnsupportedError, file_errors
from graphcore.formats.files import check_file
from graphcore.formats.pytorch import formulas
from graphcore.formats.pytorch.interpreter import interpreted
from graphcore.formats.pytorch.model import Input, Linear, Model, Nesting, Stored, with_names
from graphcore.ir import limits

SCHEMA = 8
"""The major version of the JSON that this reads."""

MAX_JSON_BYTES = 2**30

MAX_REPEATED_BYTES = 2**32
"""How much more its tensors may hold than the file does, by strides of 0."""

_FIELDS = "treespec_namedtuple_fields"
_ARITHMETIC = {f"{x.__module__}.{x.__name__}": x for x in (*serialize._SYM_OPS, operator.getitem)}
_REGIONS = "cond", "scan", "while_loop", "wrap_with_autocast", "wrap_with_set_grad_enabled"

_CONSTANTS: dict[str, Callable[[Any], Any]] = {
    "none": lambda _: None,
    "bool": bool,
    "int": int,
    "float": float,
    "string": str,
    "scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE.__getitem__,
    "layout": serialize._SERIALIZE_TO_TORCH_LAYOUT.__getitem__,
    "memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT.__getitem__,
    "device": lambda _: torch.device("cpu"),
}


def read(path: Path) -> Model:
    check_file(path)
    try:
        with file_errors("read", path), zipfile.ZipFile(path) as file:
            return _Archive(file).model()
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise FormatError("it is cut short, damaged, or not a .pt2 file") from None


class _Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        self._file = file
        self._members = {info.filename.partition("/")[2]: info for info in file.infolist()}
        self._storages: dict[str, Any] = {}
        self._repeated = 0

    def model(self) -> Model:
        if "models/model.json" not in self._members:
            raise FormatError(
                "it is damaged, or not from torch.export.save of PyTorch 2.9 or later"
            )
        if "byteorder" in self._members and self._bytes("byteorder") != sys.byteorder.encode():
            raise UnsupportedError("its weights have another byte order")
        whole = self._json("models/model.json")
        if (version := whole["schema_version"]["major"]) != SCHEMA:
            raise UnsupportedError(f"its schema has the version {version!r}, not {SCHEMA}")
        module = whole["graph_module"]
        graph, signature = module["graph"], module["signature"]
        stored = {
            name: (folder, entry)
            for folder in ("weights", "constants")
            for name, entry in self._json(f"data/{folder}/model_{folder}_config.json")[
                "config"
            ].items()
        }
        specs = list(map(_only, signature["input_specs"]))
        places = {_target(spec): at for at, (_, spec) in enumerate(specs)}
        results = list(map(_only, signature["output_specs"]))
        call, fields = module["module_call_graph"][0]["signature"], module.get(_FIELDS, {})
        given, returned = (
            _nesting(json.loads(call[x])[1], fields) for x in ("in_spec", "out_spec")
        )
        arguments = [self._argument(kind, spec, graph, stored) for kind, spec in specs]
        names, ranges = iter(returned.names()), whole["range_constraints"]
        return Model(
            graph=_fx_graph(graph),
            owner=torch.nn.Module(),
            arguments=with_names(arguments, given, call.get("forward_arg_names")),
            outputs=[next(names) if kind == "user_output" else None for kind, _ in results],
            writes={
                at: places[_target(x)]
                for at, (kind, x) in enumerate(results)
                if kind != "user_output"
            },
            ranges={k: (int(x["min_val"] or 0), x["max_val"]) for k, x in ranges.items()},
            dim_names={},
            guards=whole.get("guards_code", []),
        )

    def _argument(self, kind: str, spec: Any, graph: Any, stored: Mapping[str, Any]) -> Any:
        if kind in ("parameter", "buffer", "tensor_constant"):
            role = "transient" if spec.get("persistent") is False else kind.removeprefix("tensor_")
            return Stored(name := _target(spec), self._tensor(name, *stored[name]), role)
        if kind == "constant_input":
            return _value(spec["value"], {})
        if kind != "user_input":
            raise UnsupportedError(f"one of its inputs is no tensor, but a {kind!r}")
        if "as_tensor" in spec["arg"]:
            meta = graph["tensor_values"][name := _target(spec)]
            dtype = _CONSTANTS["scalar_type"](meta["dtype"])
            return Input(name, list(map(_size, meta["sizes"])), dtype)
        return Input(name := _target(spec), [_size(graph["sym_int_values"][name])], None)

    def _tensor(self, name: str, folder: str, entry: Any) -> Any:
        if entry["use_pickle"]:
            raise UnsupportedError(
                f"{name!r} is pickled, and to read that would run code from the file"
            )
        meta, member = entry["tensor_meta"], f"data/{folder}/{entry['path_name']}"
        shape, strides = ([int(x["as_int"]) for x in meta[key]] for key in ("sizes", "strides"))
        dtype = _CONSTANTS["scalar_type"](meta["dtype"])
        nbytes = math.prod(shape) * dtype.itemsize
        limits.check(f"the size of {name!r} in bytes", nbytes, limits.MAX_TENSOR_BYTES)
        if 0 in shape:
            return torch.empty(shape, dtype=dtype)
        if member not in self._storages:
            data = bytearray(self._bytes(member, limits.MAX_TENSOR_BYTES))
            self._storages[member] = torch.frombuffer(data, dtype=torch.uint8)
        self._repeated += max(nbytes - len(self._storages[member]), 0)
        limits.check("the bytes that its tensors repeat", self._repeated, MAX_REPEATED_BYTES)
        flat = self._storages[member].view(dtype)
        tensor = flat.as_strided(shape, strides, int(meta["storage_offset"]["as_int"]))
        return tensor.requires_grad_(bool(meta["requires_grad"]))

    def _bytes(self, member: str, limit: int = MAX_JSON_BYTES) -> bytes:
        limits.check(f"the size of {member!r} in bytes", self._members[member].file_size, limit)
        return self._file.read(self._members[member])

    def _json(self, member: str) -> Any:
        return json.loads(self._bytes(member))


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    [(kind, value)] = union.items()
    return kind, value


def _target(spec: Any) -> str:
    """Returns the name by which the model's user knows an argument."""
    given = [value for key, value in spec.items() if key.endswith("name")]
    return str(given[0] if given else _name(spec["arg"]))


def _name(argument: Any) -> str | None:
    """Returns the name of the value that an argument refers to, unless it is a constant."""
    while isinstance(argument, dict) and not (
        named := argument.get("name", argument.get("as_name"))
    ):
        argument = _only(argument)[1]
    return str(named) if isinstance(argument, dict) else None


def _size(size: Any) -> int | Linear:
    if "as_int" in size:
        return int(size["as_int"])
    return formulas.linear(size["as_expr"]["expr_str"], int(size["as_expr"]["hint"]["as_int"]))


def _nesting(spec: Any, fields: Mapping[str, Any]) -> Nesting:
    if spec["type"] is None:
        return Nesting(None, None)
    parts, keys = [_nesting(part, fields) for part in spec["children_spec"]], spec["context"]
    if spec["type"] == "collections.namedtuple":
        keys = fields.get(keys, {}).get("field_names")
    elif isinstance(keys, str):
        keys = json.loads(keys)
    has_keys = isinstance(keys, list) and len(keys) == len(parts)
    return Nesting(list(map(str, keys)) if has_keys else None, parts)


def _module_stack(text: str) -> dict[str, tuple[str, str]]:
    """Reads the path and the class of each module around a node, as in `key,path,class;...`."""
    entries = (entry.split(",") for entry in str(text).split(";"))
    return {fields[0]: (fields[1], fields[2]) for fields in entries if len(fields) == 3}


def _fx_graph(source: Any) -> Any:
    """Builds a graph to be interpreted. PyTorch makes an identifier of each node's name."""
    limits.check("the number of nodes", len(source["nodes"]), limits.MAX_NODES)
    graph = torch.fx.Graph()
    values = {_name(x): graph.placeholder("input") for x in source["inputs"]}
    for node in source["nodes"]:
        target, given = _op(node["target"]), [(x, _value(x["arg"], values)) for x in node["inputs"]]
        positional = tuple(value for x, value in given if x.get("kind") != 2)
        named = {x["name"]: value for x, value in given if x.get("kind") == 2}
        outputs = node["outputs"]
        name = node.get("name") or next(filter(None, map(_name, outputs)), None)
        made = graph.create_node("call_function", target, positional, named, name and str(name))
        made.meta["stack_trace"] = str(node["metadata"].get("stack_trace", ""))
        made.meta["nn_module_stack"] = _module_stack(node["metadata"].get("nn_module_stack", ""))
        is_tuple = len(outputs) != 1 or node.get("is_hop_single_tensor_return") is False
        for at, output in enumerate(outputs):
            part = graph.call_function(operator.getitem, (made, at)) if is_tuple else made
            for place, item in enumerate(output.get("as_tensors", ())):
                values[_name(item)] = graph.call_function(operator.getitem, (part, place))
            values[_name(output)] = part
    results = tuple(_value(x, values) for x in source["outputs"])
    graph.output(results[0] if source.get("is_single_tensor_return") else results)
    return graph


def _op(name: str) -> Any:
    if name in _ARITHMETIC:
        return _ARITHMETIC[name] if name.endswith(".getitem") else _bounded(_ARITHMETIC[name])
    match name.split("."):
        case ["torch", "ops", "higher_order", op] if op in _REGIONS:
            return getattr(torch.ops.higher_order, op)
        case ["torch", "ops", "aten" | "prims" as space, op, overload]:
            found = getattr(getattr(getattr(torch.ops, space), op, None), overload, None)
            if isinstance(found, torch._ops.OpOverload) and _only_computes(found):
                return found
    raise UnsupportedError(f"the op {name!r} is not supported")


def _bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps arithmetic on a file's constants to numbers, and to those that are soon worked out."""

    @wraps(function)
    def bounded(*operands: Any) -> Any:
        integers = [abs(x) for x in operands if isinstance(x, int)]
        grows = function in (operator.pow, operator.lshift) and isinstance(operands[-1], int)
        is_text_or_list = any(isinstance(x, str | list | tuple) for x in operands)
        if is_text_or_list or max(integers, default=0) > 2**63 or (grows and integers[-1] > 64):
            raise UnsupportedError(f"the operands of {function.__name__} are not sizes")
        return function(*operands)

    return bounded


def _only_computes(op: Any) -> bool:
    """Whether an op is one on tensors, unlike TorchScript's builtins and those that use files."""
    reaches_out = any(formal.name == "filename" for formal in op._schema.arguments)
    return torch._C._dispatch_has_kernel(op.name()) and not reaches_out and "print" not in op.name()


def _value(argument: Any, values: Mapping[str | None, Any]) -> Any:
    kind, value = _only(argument)
    kind = kind.removeprefix("as_")
    if kind in _CONSTANTS:
        return _CONSTANTS[kind](value)
    if kind == "graph":
        return interpreted(_fx_graph(value["graph"]), torch.nn.Module())
    if kind in ("tensor", "name"):
        return values[value if kind == "name" else value["name"]]
    if kind.endswith("s"):
        return [_value({kind.removesuffix("s"): item}, values) for item in value]
    if kind.startswith(("sym_", "optional_")):
        return _value(value, values)
    raise UnsupportedError(f"an argument is of the kind {kind!r}")
