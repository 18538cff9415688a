"""Takes the messages out of a function's `raise` and `assert`, since Numba cannot format text.

A kernel only notes that the function raised. The message comes from calling the original in Python.
"""

from __future__ import annotations

import ast
import dis
import inspect
import textwrap
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any


class _Stripper(ast.NodeTransformer):
    def visit_Raise(self, node: ast.Raise) -> ast.Raise:
        if isinstance(node.exc, ast.Call):
            node.exc = node.exc.func
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        node.msg = None
        return node


def without_messages(function: Any) -> FunctionType | None:
    """Returns `function` with bare exceptions, or None if its source is lost or has been edited."""
    code = function.__code__
    try:
        lines, first = inspect.getsourcelines(code)
        [definition] = ast.parse(textwrap.dedent("".join(lines))).body
    except (OSError, SyntaxError, ValueError, TokenError):
        return None
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        return None
    definition.decorator_list = []
    ast.increment_lineno(definition, first - 1)
    if _instructions(_compiled(definition, code)) != _instructions(code):
        return None
    new = _compiled(_Stripper().visit(definition), code)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in new.co_freevars)
    return FunctionType(new, function.__globals__, function.__name__, None, closure)


def _compiled(definition: ast.FunctionDef, like: CodeType) -> CodeType:
    """Compiles it inside another function, so that the free variables of `like` stay free."""
    tree: Any = ast.parse(f"def outer({', '.join(like.co_freevars)}): pass")
    tree.body[0].body = [definition]
    return _inner(_inner(compile(tree, like.co_filename, "exec"), "outer"), like.co_name)


def _inner(code: CodeType, name: str) -> CodeType:
    return next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == name)


def _instructions(code: CodeType) -> list[Any]:
    """Lists what `code` does, less how it calls a method, which depends on its module's imports."""
    listed: list[Any] = []
    for each in dis.get_instructions(code):
        if isinstance(each.argval, CodeType):
            listed.append(_instructions(each.argval))
        elif each.opname not in ("PUSH_NULL", "EXTENDED_ARG"):
            has_operand = each.arg is not None and each.opcode not in dis.hasjrel
            listed.append(repr(each.argval) if has_operand else each.opname)
    return listed
