"""What fixes a graph's random numbers, and what a checkpoint or a fork does to it.

A run that is resumed goes on with the draws that it would have had. A replica, which only shares
a model with other graphs, has draws of its own.
"""

from __future__ import annotations

import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from graphcore.ir import Node, ops
from graphcore.ir.dtypes import UINT64, Array
from graphcore.ir.node import ancestry
from graphcore.runtime.locks import building
from graphcore.runtime.variables import Slot

_DRAW_STREAM = 1
"""Apart from the weights' stream, so that a new layer leaves the draws as they were."""


class Step(NamedTuple):
    """A program with updates."""

    digest: int
    """Of what it computes, which does not depend on the numbers of its draws."""
    draws: tuple[int, ...]


class SavedRun(NamedTuple):
    """A random state as a checkpoint holds it."""

    seed: int
    entropy: int
    counters: dict[int, int]
    steps: list[Step]
    simulates: bool
    """Whether its programs update variables, but no parameter."""


class RandomState:
    """Draws are known by their place in the order made. Hold the graph's lock to use counters."""

    def __init__(self, seed: int | None, slots: Mapping[Node, Slot]) -> None:
        self._slots = slots
        self._stream_uses: Counter[int] = Counter()
        self._made = 0
        self._counters: WeakValueDictionary[int, Node] = WeakValueDictionary()
        self._starts: dict[int, int] = {}
        """Where a checkpoint has left the counters, those that are yet to be made included."""
        self._from_file: set[int] = set()
        """The draws whose counters a graph file gave."""
        self._steps: list[Step] = []
        self._saved_steps: list[Step] = []
        self._trained: WeakSet[Slot] = WeakSet()
        """The variables that have been differentiated for, or given as `updates`."""
        self._resumes_with: WeakSet[Slot] = WeakSet()
        """The variables whose training shows that this graph goes on with the loaded run."""
        self.reseed(seed)
        _states.add(self)

    def reseed(self, seed: int | None) -> None:
        self.seed = _entropy(seed)
        """What users split and shuffle data by, so a load restores it and a fork keeps it."""
        self._entropy = self.seed
        """What new weights and draws come from. A replica has its own."""
        self._seeded = seed is not None
        self._loaded: SavedRun | None = None
        self._resumed = False

    def next_seed(self, stream: int) -> np.random.SeedSequence:
        """A fresh seed. Streams count apart, so using one never shifts the seeds of another."""
        with building:
            self._stream_uses[stream] += 1
            key = stream, self._stream_uses[stream]
        return np.random.SeedSequence(self._entropy, spawn_key=key)

    def counters(self) -> dict[int, Node]:
        """The counter of each draw that is still in use."""
        with building:
            return {draw: node for draw, node in self._counters.items() if node in self._slots}

    def add_counter(self, counter: Node, draw: int | None = None) -> None:
        """Makes a variable the counter of the next draw, or of a file's `draw`.

        An empty one is given its first value.
        """
        draw = self._made + 1 if draw is None else draw
        self._counters[draw], self._made = counter, max(self._made, draw)
        if self._slots[counter].is_empty:
            self._slots[counter].assign(self._start(draw))
        else:
            self._from_file.add(draw)

    def is_fixed(self, draw: int) -> bool:
        """Whether a seed or a file says what it draws, so that every copy has to draw the same."""
        return self._seeded or draw in self._from_file

    def saved(self) -> SavedRun:
        """What fixes every draw to come."""
        if self._loaded and not self._resumed and not self._made:
            return self._loaded  # It is only being passed on.
        live = {draw: int(self._slots[node].read()) for draw, node in self.counters().items()}
        trainable = [slot.trainable for slot in self._trained]
        simulates = (
            not any(trainable) if trainable else bool(self._loaded and self._loaded.simulates)
        )
        steps = list(dict.fromkeys([*self._saved_steps, *self._steps]))
        counters = dict(sorted((self._starts | live).items()))
        return SavedRun(self.seed, self._entropy, counters, steps, simulates)

    def load(self, run: SavedRun, variables: Iterable[Node], resume: bool) -> None:
        """Takes in a checkpoint. Its draws apply if `resume`, or once one of `variables` trains."""
        self.seed, self._loaded, self._resumed = run.seed, run, False
        slots = (self._slots[node] for node in variables)
        self._resumes_with = WeakSet(slot for slot in slots if slot.trainable or run.simulates)
        if resume or run.entropy == self._entropy or self._resumes_with & self._trained:
            self._resume(run)

    def note_training(self, variables: Iterable[Node], results: Sequence[Node] = ()) -> None:
        """Records that `variables` are trained, by a program with these `results` if any."""
        self._trained |= {self._slots[node] for node in variables}
        if self._counters and (step := self._step(results)).draws and step not in self._steps:
            self._steps.append(step)
        if self._resumed:
            self._renumber()
        elif self._loaded and self._resumes_with & self._trained:
            self._resume(self._loaded)

    def fork(self) -> None:
        """Gives a forked child draws of its own, but for those that have to go on as they are."""
        if not self._seeded:
            # A resumed run that has no step yet is resumed again once it has.
            self._resumed = self._resumed and bool(self._steps)
            kept = {draw for step in self._steps for draw in step.draws if self._resumed}
            self._entropy, self._starts, self._saved_steps = _entropy(None), {}, []
            self._restart(self.counters().keys() - kept - self._from_file)

    def _resume(self, run: SavedRun) -> None:
        self._entropy, self._starts = run.entropy, dict(run.counters)
        self._saved_steps, self._resumed = list(run.steps), True
        self._restart(self.counters())
        self._renumber()

    def _renumber(self) -> None:
        """Gives a step the counters of the saved one that it is, if other draws have shifted it."""
        for step in self._steps:
            twins = [x for x in self._saved_steps if x.digest == step.digest]
            unclaimed = [x for x in twins if x not in self._steps]
            if step in twins or not unclaimed:
                continue
            moves = dict(zip(unclaimed[-1].draws, step.draws, strict=False))
            # The draws that give way take the counters left over, so that no two share one.
            moves |= zip(
                sorted({*moves.values()} - {*moves}),
                sorted({*moves} - {*moves.values()}),
                strict=False,
            )
            self._starts |= {new: int(self._start(old)) for old, new in moves.items()}
            self._saved_steps = [
                Step(x.digest, tuple(moves.get(draw, draw) for draw in x.draws))
                for x in self._saved_steps
            ]
            self._restart(moves)

    def _step(self, results: Sequence[Node]) -> Step:
        numbers = {node: draw for draw, node in self.counters().items()}
        nodes = ancestry(results)
        digest = zlib.crc32(" ".join(map(_signature, nodes)).encode(errors="replace"))
        return Step(digest, tuple(numbers[node] for node in nodes if node in numbers))

    def _restart(self, draws: Collection[int]) -> None:
        for draw, node in self.counters().items():
            if draw in draws:
                self._slots[node].assign(self._start(draw))

    def _start(self, draw: int) -> Array:
        """A counter's first value."""
        if draw in self._starts:
            return np.array(self._starts[draw], UINT64)
        sequence = np.random.SeedSequence(self._entropy, spawn_key=(_DRAW_STREAM, draw))
        return sequence.generate_state(1, UINT64).reshape(())


def _signature(node: Node) -> str:
    number = node.attrs["value"].array.tobytes().hex() if node.op is ops.full else ""
    return f"{node.op.name}{node.shape}{number}"


def _entropy(seed: int | None) -> int:
    return int(np.random.SeedSequence(seed).entropy)  # type: ignore[arg-type]


_states: WeakSet[RandomState] = WeakSet()


def _in_child() -> None:
    for state in list(_states):
        state.fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
