"""Writes down what the docs show users. `python -m tests.api.surface` rewrites surface.txt."""

import ast
import inspect
import pkgutil
import textwrap
from enum import EnumType
from pathlib import Path
from typing import get_args, get_type_hints

import typer

from graphcore import cli, nn
from graphcore.ir import ops

SNAPSHOT = Path(__file__).with_suffix(".txt")

NAMESPACES = [
    "graphcore",
    "graphcore.nn",
    "graphcore.optim",
    "graphcore.distributed",
    "graphcore.formats.onnx",
    "graphcore.backend",
    "graphcore.compilers.rewrite",
]

FOR_EXTENDING = {
    "graphcore.compilers.inline": "inline_except",
    "graphcore.ir": "Module Node",
    "graphcore.ir.dims": "evaluate",
    "graphcore.ir.dtypes": "convert",
    "graphcore.ir.op": "evaluate",
}
"""What the docs on passes and backends use, from modules that are otherwise internal."""

ONLY = {
    "graphcore.backend.Slot": "array assign mirror resident version written_on_device",
    "graphcore.Dim": "name",
    "graphcore.backend.KernelInfo": "code cost loops nodes ops sources",
    "graphcore.ir.Module": (
        "checks constraints effects inputs live_nodes nodes outputs rewrite updates variables"
    ),
    "graphcore.ir.Node": (
        "__add__ __mul__ __radd__ __rmul__ __rsub__ __rtruediv__ __sub__ __truediv__ "
        "attrs dtype op operands shape source spec with_operands"
    ),
    "graphcore.Program": "__call__ inputs kernels module profile scratch_bytes updates",
}
"""The members of some classes whose others serve the compiler."""

INTERNAL = {"Graph.core"}
"""Members that are there for the library's own use."""

MADE_FOR_USERS = {"Dim", "Program", "Slot", "Tensor", "Optimizer", "Node"}
"""Classes whose constructors users never call."""


def surface():
    lines = [line for name in NAMESPACES for line in _names(name)]
    lines += [line for name, some in FOR_EXTENDING.items() for line in _names(name, some.split())]
    return "\n".join([*lines, *_ops(), *_commands()]).strip() + "\n"


def _names(namespace, names=None):
    module = pkgutil.resolve_name(namespace)
    yield f"\n# {namespace}"
    for name in sorted(names or module.__all__):
        value = getattr(module, name)
        if inspect.isclass(value):
            yield from _class(name, value, ONLY.get(f"{namespace}.{name}"))
        else:
            yield _member(name, value)


def _class(name, kind, only):
    if issubclass(kind, Exception):
        yield f"error {name}: {', '.join(base.__name__ for base in kind.__bases__)}"
        return
    members = {}
    for owner in reversed(kind.__mro__):
        # A layer inherits all of Module, which is listed once.
        if owner.__module__.startswith("graphcore") and (owner is kind or owner is not nn.Module):
            members |= dict.fromkeys(_attributes(owner)) | vars(owner)
    hidden = name in MADE_FOR_USERS or vars(kind).get("_is_protocol")
    made = "" if hidden else _signature(_constructor(kind))
    yield f"class {name}{made}"
    public = [key for key, value in members.items() if key[0] != "_" or _is_operator(key, value)]
    for key in sorted(only.split() if only else public):
        if f"{name}.{key}" not in INTERNAL:
            yield f"    {_member(key, members[key])}"


def _constructor(kind):
    if issubclass(kind, tuple):
        return kind.__new__
    return (lambda self: None) if kind.__init__ is object.__init__ else kind.__init__


def _is_operator(name, value):
    """Python adds special methods of its own to some classes, and which depends on its version."""
    written = inspect.isfunction(value) and value.__module__.startswith("graphcore")
    ours = written and not value.__code__.co_filename.startswith("<")
    plumbing = {"__init__", "__post_init__", "__repr__", "__getattr__", "__setattr__"}
    return ours and name.endswith("__") and name not in plumbing


def _attributes(kind):
    """The names that a class declares, and those that its methods assign to `self`."""
    yield from inspect.get_annotations(kind)
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))):
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def _member(name, value):
    if isinstance(value, classmethod | staticmethod):
        value = value.__func__
    if inspect.isfunction(value) and (name == "__call__" or not name.startswith("__")):
        return f"{name}{_signature(value)}"
    return name


def _signature(function):
    """Annotations are left out, since each version of Python prints them differently."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "cls", "_cls")
    ]
    return str(inspect.Signature(parameters))


def _ops():
    yield "\n# The ops of graph files and of passes, with their attributes"
    for name, op in sorted(ops.BY_NAME.items()):
        yield f"{name} {{{', '.join(op.attr_names)}}}" if op.attr_names else name


def _choices(hint):
    """The words that an enum or a `Literal` allows, also where it is optional."""
    if isinstance(hint, str):
        return [hint]
    if isinstance(hint, EnumType):
        return list(hint)
    return [word for part in get_args(hint) for word in _choices(part)]


def _commands():
    yield "\n# graphc"
    for name, command in sorted(typer.main.get_command(cli.app).commands.items()):
        yield name
        hints = get_type_hints(inspect.unwrap(command.callback))
        for parameter in command.params:
            words = [", ".join(parameter.opts + parameter.secondary_opts)]
            if choices := _choices(hints[parameter.name]):
                words.append("|".join(choices))
            if parameter.multiple:
                words.append("...")
            if not parameter.required and parameter.default not in (None, False):
                words.append(f"= {getattr(parameter.default, 'value', parameter.default)}")
            yield f"    {' '.join(words)}"


if __name__ == "__main__":
    SNAPSHOT.write_text(surface(), "utf-8", newline="\n")
