"""Takes the messages out of a function's `raise` and `assert`, since Numba cannot format text.

A kernel only notes that the function raised. The message comes from calling the original in Python.
"""

from __future__ import annotations

import ast
import inspect
import textwrap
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
    """Returns `function` with bare exceptions, or None if its source is not to be had."""
    code = function.__code__
    try:
        lines, first = inspect.getsourcelines(code)
        [definition] = ast.parse(textwrap.dedent("".join(lines))).body
    except (OSError, SyntaxError, ValueError):
        return None
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        return None
    # It is defined inside another function, so that its free variables stay free.
    tree: Any = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    definition.decorator_list = []
    tree.body[0].body = [ast.increment_lineno(_Stripper().visit(definition), first - 1)]
    new = _inner(_inner(compile(tree, code.co_filename, "exec"), "outer"), code.co_name)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    if not cells.keys() >= set(new.co_freevars):
        return None
    closure = tuple(cells[name] for name in new.co_freevars)
    return FunctionType(new, function.__globals__, function.__name__, None, closure)


def _inner(code: CodeType, name: str) -> CodeType:
    return next(x for x in code.co_consts if isinstance(x, CodeType) and x.co_name == name)
