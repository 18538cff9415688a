"""The pass protocol, and the manager that runs a pipeline and verifies each step."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from graphcore.errors import InvalidModuleError
from graphcore.ir import Module, Node, ops
from graphcore.ir.verifier import verify


class Pass:
    """A named function from a module to an equivalent one. It works as a decorator."""

    def __init__(
        self, run: Callable[[Module], Module], name: str | None = None, *, whole: bool = False
    ) -> None:
        """Unless it takes a program `whole`, it is given the module of each region first."""
        self.run, self.whole = run, whole
        self.name: str = name or getattr(run, "__name__", type(run).__name__)
        self.__doc__ = run.__doc__

    def __call__(self, module: Module) -> Module:
        return self.run(module if self.whole else module.with_regions(self._on_region))

    def _on_region(self, module: Module) -> Module:
        if (result := self(module)) is not module:
            _verify_step(module, result)
        return result

    def __repr__(self) -> str:
        return f"<Pass {self.name}>"


class PassRun(NamedTuple):
    """What one pass of a pipeline did."""

    by: Pass
    before: Module
    after: Module
    seconds: float


def run_passes(module: Module, passes: Sequence[Pass]) -> Iterator[PassRun]:
    """Runs each pass in turn. A pass that breaks the module, or its interface, is named.

    The step `prepare` comes first, if it changes the module.
    """
    prepared = _prepare(module) if passes else module.throughout(Module.unrounded)
    if prepared is not module:
        yield PassRun(_prepare, module, prepared, 0.0)
    module = prepared
    for current in passes:
        start = time.perf_counter()
        try:
            result = current(module)
            seconds = time.perf_counter() - start
            if result is not module:
                _verify_step(module, result)
        except InvalidModuleError as error:
            message = f"after the pass {current.name!r}: {error.message}"
            raise InvalidModuleError(message, error.source) from None
        yield PassRun(current, module, result, seconds)
        module = result


@partial(Pass, name="prepare", whole=True)
def _prepare(module: Module) -> Module:
    """Removes the copies and the provisional casts that would hide patterns from the passes."""
    return module.throughout(_without_copies).throughout(Module.unrounded)


def _without_copies(module: Module) -> Module:
    """Removes copies, which tell tensors apart in a graph, but would hide patterns from a pass."""
    if not (copies := {node for node in module.nodes if node.op is ops.copy}):
        return module
    numbers = {node for node in copies if node.operands[0].op is ops.full}
    spread = {x for x in module.nodes if x.op is ops.broadcast and x.operands[0] in numbers}

    def plain(node: Node) -> Node:
        [x] = node.operands
        return x if node.op is ops.copy else ops.full(value=x.attrs["value"], shape=node.shape)

    return module.rewrite(plain, only=copies | spread)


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
