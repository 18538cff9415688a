"""The pass protocol, and the manager that runs a pipeline and verifies each step."""

from __future__ import annotations

import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from graphcore import plugins
from graphcore.ir import Composite, Module, Op, ops
from graphcore.ir.errors import DTypeError, InvalidModuleError
from graphcore.ir.verifier import verify


class Pass:
    """A named function from a module to an equivalent one. It works as a decorator."""

    def __init__(self, run: Callable[[Module], Module], name: str | None = None) -> None:
        self.run = run
        self.name: str = name or getattr(run, "__name__", type(run).__name__)
        self.__doc__ = run.__doc__

    def __call__(self, module: Module) -> Module:
        return self.run(module)

    def __repr__(self) -> str:
        return f"<Pass {self.name}>"


class Step(NamedTuple):
    """What one pass of a pipeline did."""

    name: str
    before: Module
    after: Module
    seconds: float


def pipeline(passes: Sequence[str | Pass] | None, default: Sequence[str | Pass]) -> list[Pass]:
    """Looks up the passes that are given by name. `"default"`, or None, stands for `default`."""
    if isinstance(passes, str | Pass):
        passes = [passes]
    if not isinstance(passes, Iterable | None):
        raise DTypeError(f"passes must list names or Pass objects, not {passes!r}")
    found: list[Pass] = []
    for item in default if passes is None else passes:
        if isinstance(item, str):
            found += pipeline(default, ()) if item == "default" else [_installed(item)]
        elif isinstance(item, Pass):
            found.append(item)
        else:
            raise DTypeError(f"a pass is a name or a Pass, not {item!r}")
    return found


def sharding(names: Sequence[str]) -> Pass:
    """The pass that splits these dims over the ranks of a job."""
    found: Pass = plugins.load("passes", "data_parallel").over(names)
    return found


def _installed(name: str) -> Pass:
    found = plugins.load("passes", name)
    if not isinstance(found, Pass):
        raise DTypeError(f"the plug-in pass {name!r} must be a Pass, but is {found!r}")
    return found


def steps(module: Module, passes: Sequence[Pass]) -> Iterator[Step]:
    """Runs each pass in turn. A pass that breaks the module, or its interface, is named."""
    module = (_without_copies(module) if passes else module).unrounded()
    for current in passes:
        start = time.perf_counter()
        result = current(module)
        seconds = time.perf_counter() - start
        try:
            if result is not module:
                _verify_step(module, result)
        except InvalidModuleError as error:
            message = f"after the pass {current.name!r}: {error.message}"
            raise InvalidModuleError(message, error.source) from None
        yield Step(current.name, module, result, seconds)
        module = result


def _without_copies(module: Module) -> Module:
    """A copy tells two tensors apart while a graph is built. To a pass it would hide a pattern."""
    if not (copies := {node for node in module.nodes if node.op is ops.copy}):
        return module
    return module.rewrite(lambda node: node.operands[0], only=copies)


def optimize(module: Module, passes: Sequence[Pass], kept: Container[Op] = ()) -> Module:
    """Runs `passes`, and leaves the module ready for a backend: with no composite but `kept`."""
    for step in steps(module, passes):
        module = step.after
    if any(isinstance(node.op, Composite) and node.op not in kept for node in module.nodes):
        [step] = steps(module, pipeline(["inline"], ()))
        return step.after
    return module


def _verify_step(before: Module, after: Module) -> None:
    if not isinstance(after, Module):
        raise InvalidModuleError(f"a pass must return a Module, not {type(after).__name__}")
    verify(after, trusted=set(before.nodes))
    if not {*after.inputs, *after.variables} <= {*before.inputs, *before.variables}:
        raise InvalidModuleError("there is a new input or variable, which no call could supply")
    if list(before.updates) != list(after.updates):
        raise InvalidModuleError("the variables that are updated have changed")
    if before.effects and [n.attrs for n in before.effects] != [n.attrs for n in after.effects]:
        raise InvalidModuleError("the effects have changed, so ranks would not keep in step")
    if [node.spec for node in before.results] != [node.spec for node in after.results]:
        raise InvalidModuleError("the types of the outputs or of the updates have changed")
