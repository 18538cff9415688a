"""What fixes a graph's random numbers, and what a checkpoint or a fork does to it.

A graph that loads a checkpoint goes on with the saved draws, unless it is a replica: one that has
no seed, and only serves the model. That has draws of its own.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from typing import Any, NamedTuple
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from graphcore.errors import UsageError
from graphcore.ir import Node
from graphcore.ir.dtypes import UINT64, Array
from graphcore.runtime.locks import building
from graphcore.runtime.variables import Slot

_DRAW_STREAM = 1
"""Apart from the weights' stream, so that a new layer leaves the draws as they were."""


class SavedRun(NamedTuple):
    """A random state as a checkpoint holds it."""

    seed: int
    entropy: int
    counters: dict[int, int]
    made: int
    """How many draws had been built."""
    trained: list[int]
    """The draws of its programs with updates."""
    simulates: bool
    """Whether its programs update variables, but no parameter."""


class Roles(NamedTuple):
    """What a variable is to a random state."""

    draw: int | None
    """The draw that it is the counter of."""
    is_trained: bool
    resumes: bool


class RandomState:
    """A graph's seed, and its draws' counters in the order made. Using those needs its lock."""

    def __init__(self, seed: int | None, slots: Mapping[Node, Slot]) -> None:
        self._slots = slots
        self._stream_uses: Counter[int] = Counter()
        self._made = 0
        self._counters: WeakValueDictionary[int, Node] = WeakValueDictionary()
        self._starts: dict[int, int] = {}
        """Where a checkpoint has left the counters, those that are yet to be made included."""
        self._from_file: set[int] = set()
        """The draws whose counters a graph file gave."""
        self._trained_draws: set[int] = set()
        """Those of the programs with updates."""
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
        self._moves: dict[int, int] = {}
        """The number here of each saved draw that has another."""

    @property
    def is_seeded(self) -> bool:
        return self._seeded

    def derive_from(self, parent: RandomState, stream: int) -> None:
        """Takes a fresh seed of `parent`'s. A fork keeps it only if it keeps that one's."""
        self.reseed(int(parent.next_seed(stream).generate_state(1, UINT64)[0]))
        self._seeded = parent.is_seeded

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

    def skip(self, count: int) -> None:
        """Leaves the numbers of the next draws unused."""
        with building:
            self._made += count

    def is_fixed(self, draw: int) -> bool:
        """Whether a seed or a file says what it draws, so that every copy has to draw the same."""
        return self._seeded or draw in self._from_file

    def saved(self) -> SavedRun:
        """Returns the state that fixes every draw to come."""
        if self._loaded and not self._made and not self._trained:
            return self._loaded  # It is only being passed on.
        live = {draw: int(self._slots[node].read()) for draw, node in self.counters().items()}
        trainable = [slot.trainable for slot in self._trained]
        simulates = (
            not any(trainable) if trainable else bool(self._loaded and self._loaded.simulates)
        )
        trained = set(self._trained_draws)
        if self._loaded and self._resumed and self._resumes_with:
            trained |= {self._moves.get(draw, draw) for draw in self._loaded.trained}
        counters = dict(sorted((self._starts | live).items()))
        return SavedRun(self.seed, self._entropy, counters, self._made, sorted(trained), simulates)

    def check(self, run: SavedRun, variables: Iterable[Node]) -> None:
        """Raises if `load` would, which is if the steps that are built do not fit `run`."""
        if self._signs_of(run, variables) & self._trained:
            _matched(run, self._trained_draws, self._made)

    def load(self, run: SavedRun, variables: Iterable[Node], resume: bool) -> None:
        """Takes in a checkpoint. Training any of `variables` goes on with its run.

        Its draws apply from then on, or at once if `resume` or if this graph is no replica.
        """
        self.seed, self._loaded, self._resumed = run.seed, run, False
        self._resumes_with = self._signs_of(run, variables)
        if resume or self._seeded or run.entropy == self._entropy:
            self._resume(run)
        self._follow(self._trained_draws)

    def note_training(self, variables: Iterable[Node], updated: Collection[Node] = ()) -> None:
        """Records that `variables` are trained, by a program that changes `updated` if any."""
        self._trained |= {self._slots[node] for node in variables}
        draws = {draw for draw, node in self.counters().items() if node in updated}
        self._follow(self._trained_draws | draws)
        self._trained_draws |= draws

    def fork(self) -> None:
        """Gives a forked child draws of its own, but for those that have to go on as they are."""
        if not self._seeded:
            # A resumed run that has no step yet is resumed again once it has.
            self._resumed = self._resumed and bool(self._trained_draws)
            kept = self._trained_draws if self._resumed else set()
            self._entropy = _entropy(None)
            self._starts = {draw: self._starts[draw] for draw in kept & self._starts.keys()}
            self._restart(self.counters().keys() - kept - self._from_file)

    def settings(self) -> dict[str, Any]:
        """Returns the state for `adopt`, less what `roles` says of each variable."""
        of_variables = "_slots", "_counters", "_trained", "_resumes_with"
        return {name: value for name, value in vars(self).items() if name not in of_variables}

    def adopt(self, settings: Mapping[str, Any]) -> None:
        """Makes this the state of a graph's copy, which draws as a forked child would."""
        vars(self).update(settings)
        self.fork()

    def roles(self, variables: Iterable[Node]) -> dict[Node, Roles]:
        draws = {node: draw for draw, node in self.counters().items()}
        slots = {node: self._slots[node] for node in variables}
        return {
            node: Roles(draws.get(node), slot in self._trained, slot in self._resumes_with)
            for node, slot in slots.items()
        }

    def assign_roles(self, variable: Node, roles: Roles) -> None:
        """Gives a copied variable the `roles` of its original."""
        slot = self._slots[variable]
        if roles.is_trained:
            self._trained.add(slot)
        if roles.resumes:
            self._resumes_with.add(slot)
        if (draw := roles.draw) is not None:
            self._counters[draw] = variable
            if not self.is_fixed(draw) and not (self._resumed and draw in self._trained_draws):
                slot.assign(self._start(draw))

    def _signs_of(self, run: SavedRun, variables: Iterable[Node]) -> WeakSet[Slot]:
        slots = (self._slots[node] for node in variables)
        return WeakSet(slot for slot in slots if slot.trainable or run.simulates)

    def _resume(self, run: SavedRun) -> None:
        self._entropy, self._starts = run.entropy, dict(run.counters)
        self._resumed, self._moves = True, {}
        self._restart(self.counters())

    def _follow(self, trained: Set[int]) -> None:
        """Gives the `trained` draws the loaded run's counters, if this graph goes on with it."""
        if not (run := self._loaded) or not self._resumes_with & self._trained:
            return
        if not self._resumed:
            self._resume(run)
        if self._moves:
            # Had all the steps been built at once, they would have kept their numbers.
            if trained >= set(run.trained):
                raise _shifted(run, trained)
        elif moves := _matched(run, trained, self._made):
            counters = self.counters()
            earlier = (draw for draw in moves.keys() & self._trained_draws if draw in counters)
            if any(self._slots[counters[draw]].read() != self._start(draw) for draw in earlier):
                raise _shifted(run, trained)  # A step has run with another's counter already.
            self._starts |= {new: int(self._start(old)) for old, new in moves.items()}
            self._moves = moves
            self._restart(moves)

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


def _matched(run: SavedRun, trained: Set[int], made: int) -> dict[int, int]:
    """The number that each of `run`'s draws has here, if other draws have shifted its steps."""
    saved = set(run.trained)
    if trained <= saved or trained >= saved:  # Steps may be left out, or added.
        return {}
    # Among just as many draws, these may as well be a later step's as the saved one's.
    if len(trained) != len(saved) or made == run.made:
        raise _shifted(run, trained)
    # The draws that give way take the counters left over, so that no two share one.
    old, new = sorted(saved) + sorted(trained - saved), sorted(trained) + sorted(saved - trained)
    return dict(zip(old, new, strict=True))


def _shifted(run: SavedRun, trained: Set[int]) -> UsageError:
    return UsageError(
        f"the checkpoint's run trained with the random draws {run.trained}, which cannot be "
        f"matched to this one's, {sorted(trained)}; draws are numbered as they are built, unused "
        "ones too, so build the same ones and compile the same steps, in the same order, or else "
        "start a new run with gx.load_weights"
    )


def _entropy(seed: int | None) -> int:
    if seed is None:  # Without importing NumPy's generators, which a model may never need.
        return int.from_bytes(os.urandom(16))
    return int(np.random.SeedSequence(seed).entropy)  # type: ignore[arg-type]


_states: WeakSet[RandomState] = WeakSet()


def _in_child() -> None:
    for state in list(_states):
        state.fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
