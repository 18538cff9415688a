"""An optimizer's options. Each is an attribute that is kept as an entry of its JSON config."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

import numpy as np

from graphcore.errors import DTypeError, UsageError
from graphcore.language.scalars import flag, real
from graphcore.optim.decay import DECAYS, L2, Decoupled
from graphcore.optim.schedules import SCHEDULES, Schedule

if TYPE_CHECKING:
    from graphcore.optim.optimizer import Optimizer

Value = TypeVar("Value")


class Option(Generic[Value]):
    """Reads as a Python value, and takes either that or its JSON form."""

    live = True
    """Whether its numbers are variables, which can change under a compiled program."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Optimizer | None, owner: type) -> Value:
        return cast(Value, self if optimizer is None else self.decode(optimizer._entry(self.name)))

    def __set__(self, optimizer: Optimizer, value: Any) -> None:
        optimizer.configure({self.name: value})

    def encode(self, value: Any, current: Any) -> Any:
        """Checks `value`, and returns it as JSON. `current` is the entry that it is to replace."""
        raise NotImplementedError

    def decode(self, entry: Any) -> Any:
        return entry


class Number(Option[float]):
    def __init__(self, high: float = math.inf, live: bool = True) -> None:
        self._high, self.live = high, live

    def encode(self, value: Any, current: Any) -> float:
        return real(self.name, value, high=self._high)


class OptionalNumber(Option[float | None]):
    """A number, or None for the step to leave out the term, and any buffer that it needs."""

    def encode(self, value: Any, current: Any) -> float | None:
        return None if value is None else real(self.name, value)


class Flag(Option[bool]):
    def encode(self, value: Any, current: Any) -> bool:
        return flag(self.name, value)


class Betas(Option[tuple[float, float]]):
    def encode(self, value: Any, current: Any) -> list[float]:
        pair = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise DTypeError(f"{self.name} must be two numbers, not {value!r}")
        betas = [real(self.name, beta, high=1) for beta in pair]
        if 1 in betas:
            raise UsageError(f"{self.name} must be below 1, not {value}")
        return betas

    def decode(self, entry: Any) -> Any:
        return tuple(entry)


class _OneOf(Option[Value | None]):
    """One of some dataclasses, or None. Its JSON has a "type", and the fields."""

    kinds: ClassVar[Mapping[str, Any]]

    def decode(self, entry: Any) -> Any:
        """Makes the object that a dict describes. Anything else is left as it is."""
        if not isinstance(entry, Mapping):
            return entry
        kind = kind_named(self.name, self.kinds, entry)
        given = {key: value for key, value in entry.items() if key != "type"}
        known = {field.name: field.default for field in fields(kind)}
        if unknown := [key for key in given if key not in known]:
            keys = ", ".join(known)
            raise UsageError(f"{self.name} has no key {unknown[0]!r}; its keys are {keys}")
        if lacking := [key for key in known if known[key] is MISSING and key not in given]:
            raise UsageError(f"{self.name} lacks the key {lacking[0]!r}")
        return kind(**given)


class WeightDecay(_OneOf[L2 | Decoupled]):
    """A plain number is a rate for the kind in use, or else for the kind `plain`."""

    kinds = DECAYS

    def __init__(self, plain: type[L2 | Decoupled] | None) -> None:
        self._plain = plain

    def encode(self, value: Any, current: Any) -> dict[str, Any] | None:
        if (value := self.decode(value)) is None:
            return None
        if isinstance(value, L2 | Decoupled):
            return {"type": value.type, "rate": real(self.name, value.rate)}
        rate, kind = real(self.name, value), DECAYS[current["type"]] if current else self._plain
        if kind is None:
            raise DTypeError(
                f"{self.name} must be optim.L2({rate}) or optim.Decoupled({rate}), "
                "since the two differ"
            )
        return {"type": kind.type, "rate": rate}


class Scheduled(_OneOf[Schedule]):
    kinds = SCHEDULES

    def encode(self, value: Any, current: Any) -> dict[str, Any] | None:
        if (value := self.decode(value)) is None:
            return None
        if type(value) not in SCHEDULES.values():
            known = ", ".join(f"optim.{kind.__name__}" for kind in SCHEDULES.values())
            raise DTypeError(f"{self.name} must be one of {known}, not {value!r}")
        return {"type": value.type, **vars(value)}


def kind_named(what: str, kinds: Mapping[str, Value], config: Mapping[str, Any]) -> Value:
    """Returns the one of `kinds` that the config's "type" names, in any case."""
    name = config.get("type")
    if not isinstance(name, str) or name.lower() not in kinds:
        known = ", ".join(map(repr, kinds))
        raise UsageError(f'{what} needs a "type" that is one of {known}, not {name!r}')
    return kinds[name.lower()]


def map_numbers(entry: Any, path: str, function: Callable[[str, Any], Any]) -> Any:
    """Returns `entry`, with `function(dotted path, number)` in place of each number in it."""
    if isinstance(entry, dict):
        return {key: map_numbers(item, f"{path}.{key}", function) for key, item in entry.items()}
    if isinstance(entry, list):
        return [map_numbers(item, f"{path}.{at}", function) for at, item in enumerate(entry)]
    return function(path, entry) if type(entry) in (int, float) else entry


def numbers_in(entry: Any, path: str) -> list[tuple[str, Any]]:
    """Returns each number in `entry`, with its dotted path."""
    found: list[tuple[str, Any]] = []
    map_numbers(entry, path, lambda *pair: found.append(pair))
    return found
