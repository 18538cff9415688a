"""What optimizers share: their config, their state, weight decay and the learning rate."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar

from graphcore.compilers.row_updates import is_sparse
from graphcore.errors import DTypeError, GraphError, UsageError
from graphcore.ir import Node, TensorSpec
from graphcore.ir.dtypes import FLOAT64, INT64, DType, is_half
from graphcore.language.functions import where
from graphcore.language.functions.advice import advising_getattr
from graphcore.language.functions.naming import named
from graphcore.language.functions.results import inner_steps
from graphcore.language.graph import Graph
from graphcore.language.reaches import using
from graphcore.language.tensor import Tensor, TensorList, slot_of
from graphcore.optim import spellings
from graphcore.optim.buffers import (
    MASTER,
    buffer,
    buffer_for,
    checked_parameters,
    gradient_of,
    master_of,
    unrounded,
)
from graphcore.optim.decay import L2, Decoupled
from graphcore.optim.look_ups import look_ups_of, touched_rows
from graphcore.optim.options import Number, Option, Scheduled, WeightDecay, map_numbers, numbers_in
from graphcore.optim.setups import Config, Setup, Tensors
from graphcore.runtime.holders import Reach, own_reach
from graphcore.runtime.variables import replace_all

ALIASES = {"learning_rate": "lr", "theta": "eps"}
"""The names in nevermind-neu's configs."""


class Optimizer:
    """The base of optimizers. A subclass declares its options, its buffers and its direction."""

    _type: ClassVar[str]
    _counts_steps: ClassVar[bool] = False
    """Whether it needs the number of steps so far, even with no schedule."""
    lr = Number()
    weight_decay = WeightDecay(plain=L2)
    schedule = Scheduled()

    def __init__(self, params: Iterable[Tensor], defaults: Mapping[str, Any]) -> None:
        # `defaults` is the `locals()` of a subclass's constructor, among which are the options.
        self._kind = type(self).__name__
        self._params = checked_parameters(self._kind, params)
        declared = {name: getattr(type(self), name, None) for name in defaults}
        self._options = {name: x for name, x in declared.items() if isinstance(x, Option)}
        self._starts: dict[str, float] = {}
        self._setup = Setup({}, {}, None, [{} for _ in self._params])
        self._built = False
        self.configure({name: defaults[name] for name in self._options})

    def __init_subclass__(cls) -> None:
        """Makes arguments that do not fit an error of ours, which lists those that do."""
        init = cls.__init__

        @wraps(init)
        def checked(self: Optimizer, /, *arguments: Any, **keywords: Any) -> None:
            named(type(self).__name__, init)(self, *arguments, **keywords)

        cls.__init__ = checked  # type: ignore[method-assign, assignment]

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={getattr(self, name)}" for name in self._options)
        return f"<{self._kind} of {len(self.params)} parameters: {options}>"

    def __setattr__(self, name: str, value: Any) -> None:
        # A misspelt option would otherwise be set without effect.
        if name in ALIASES:
            self.configure({name: value})
        elif name[0] == "_" or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            raise UsageError(f"{self._kind}: {self._unknown(name)}")

    if not TYPE_CHECKING:  # Type checkers would take it to mean that every attribute exists.
        __getattr__ = advising_getattr(spellings.METHODS)

    @property
    def params(self) -> TensorList:
        """The variables that it trains, which are fixed when it is made."""
        return TensorList(self._params)

    @property
    def graph(self) -> Graph:
        """The graph of its parameters, which also holds its state."""
        return self._params[0].graph

    @property
    def current_lr(self) -> float:
        """The learning rate of the next step: `lr` times the schedule's factor."""
        return float(self._rate().eval())

    def config(self) -> Config:
        """Returns the type and every option, ready for JSON."""
        return {"type": self._type} | {name: self._entry(name) for name in self._options}

    def configure(self, config: Mapping[str, Any]) -> None:
        """Sets the options that `config` names: all of them or, if it raises, none.

        Once `step` has been called only numbers can change, since the rest shapes the program.
        """
        setup = self._planned(config)
        values = setup.values(ALIASES.get(key, key) for key in config if key != "type")
        # In one step, so that a call on another thread sees all of them or none.
        slots = [slot_of(variable, "configure") for variable in values]
        self.graph.core.lock.writing(replace_all, slots, list(values.values()))
        self._adopt(setup)

    @inner_steps()
    def step(self, grads: Mapping[Tensor, Tensor] | None = None) -> dict[Tensor, Tensor]:
        """Returns one step's updates, of the parameters and of the optimizer's state."""
        if not isinstance(grads, Mapping):
            raise DTypeError(
                f"{self._kind}: step takes what gx.grad returns, not {grads!r}; write "
                "g.compile(loss, updates=opt.step(gx.grad(loss, opt.params))), and call that"
            )
        shared = self._scalars() | {"lr": self._rate()}
        decay, steps = self.weight_decay, self._setup.steps
        if decay:
            shared["decay"] = self._number("weight_decay.rate")

        @cache
        def scalars(dtype: DType) -> Tensors:
            return {name: value.astype(dtype) for name, value in shared.items()}

        updates: dict[Tensor, Tensor] = {}
        for param, buffers in zip(self.params, self._setup.buffers, strict=True):
            grad = gradient_of(self._kind, param, grads)
            k = scalars(grad.dtype)
            value = unrounded(param, buffers[MASTER]) if MASTER in buffers else param
            penalised = grad + k["decay"] * value if isinstance(decay, L2) else grad
            direction, state = self._direction(penalised, buffers, k)
            if isinstance(decay, Decoupled):
                direction = direction + k["decay"] * value
            moved = value - k["lr"] * direction
            if MASTER in buffers:
                state[MASTER] = moved
            changes = {buffers[name]: new for name, new in state.items()}
            changes[param] = moved.astype(param.dtype)
            changes = self._applied(changes, grad)
            if (look_ups := self._limiting_look_ups(param, grad)) is not None:
                touched = touched_rows(grad, look_ups)
                changes = {old: where(touched, new, old) for old, new in changes.items()}
            updates |= changes
        if steps is not None:
            updates[steps] = steps + 1
        self._built = True
        return updates

    def _buffer_starts(self, config: Config) -> dict[str, float]:
        """Names each buffer that a parameter needs, with the value that it starts from."""
        raise NotImplementedError

    def _scalars(self) -> Tensors:
        """Computes the scalars that all parameters share, in float64 so that they round once."""
        raise NotImplementedError

    def _direction(self, grad: Tensor, state: Tensors, k: Tensors) -> tuple[Tensor, Tensors]:
        """Returns the step before `lr` scales it, and the next `state`. `k` has the scalars."""
        raise NotImplementedError

    def _applied(self, changes: dict[Tensor, Tensor], grad: Tensor) -> dict[Tensor, Tensor]:
        """Returns those updates of a parameter and its buffers that are to be made."""
        return changes

    @property
    def _rests_at_zero(self) -> bool:
        """Whether a gradient of 0 changes neither a weight nor its state, but for weight decay."""
        return False

    def _limiting_look_ups(self, param: Tensor, grad: Tensor) -> list[Node] | None:
        """Returns the look-ups to whose rows a step is limited, if it is.

        The compiler could not prove it alone, as it cannot tell that the options are finite.
        """
        look_ups = look_ups_of(grad.node) if self._rests_at_zero and not self.weight_decay else None
        return look_ups if look_ups and is_sparse(param.node, look_ups) else None

    def _conflict(self, config: Config) -> str | None:
        """Says why options that are each valid cannot go together, if they cannot."""
        return None

    def _number(self, path: str) -> Tensor:
        """Returns a number of the config or, for "steps", how many steps came before this one."""
        variable = self._setup.steps if path == "steps" else self._setup.numbers[path]
        assert variable is not None
        return variable.astype(FLOAT64)

    def _rate(self) -> Tensor:
        if (schedule := self.schedule) is None:
            return self._number("lr")
        factor = schedule._factor(self._number("steps"), lambda f: self._number(f"schedule.{f}"))
        return self._number("lr") * factor

    def _entry(self, name: str) -> Any:
        """Returns an option as JSON, from its variables, since a program can update them."""
        entry, numbers = self._setup.config[name], self._setup.numbers
        if not self._options[name].live:
            return entry
        return map_numbers(entry, name, lambda path, _: numbers[path].get().item())

    def _planned(self, given: Mapping[str, Any]) -> Setup:
        """Returns the setup that `given` leads to. Nothing changes yet."""
        old = self._setup
        config = old.config | self._checked(given)
        if conflict := self._conflict(config):
            raise UsageError(f"{self._kind}: {conflict}")
        if self._built:
            return old._replace(config=config)

        def reused(param: Tensor, buffers: Tensors, name: str) -> Tensor:
            start = partial(self._starts.__getitem__, name)
            return buffers[name] if name in buffers else buffer_for(param, name, start)

        numbers = {
            path: old.numbers[path]
            if path in old.numbers
            else buffer(self.graph, f"{self._type}.{path}", TensorSpec((), type(number)))
            for name, option in self._options.items()
            if option.live
            for path, number in numbers_in(config[name], name)
        }
        counts = self._counts_steps or config["schedule"] is not None
        steps = old.steps if counts else None
        if steps is None and counts:
            steps = buffer(self.graph, f"{self._type}.steps", TensorSpec((), INT64))
        buffers = [
            {name: reused(param, held, name) for name in self._buffer_starts(config)}
            | ({MASTER: master_of(param)} if is_half(param.dtype) else {})
            for param, held in zip(self.params, old.buffers, strict=True)
        ]
        return Setup(config, numbers, steps, buffers)

    def _adopt(self, setup: Setup) -> None:
        """Makes it the present one. Its variables have been given their `values`."""
        self._starts.update(self._buffer_starts(setup.config))
        self._setup = setup

    def _checked(self, given: Mapping[str, Any]) -> Config:
        """Returns the entries that `given` sets. One error lists all that is wrong with it."""
        if not isinstance(given, Mapping):
            raise DTypeError(f"{self._kind}: a config is a dict, not {given!r}")
        if str(kind := given.get("type", self._type)).lower() != self._type:
            raise UsageError(f'{self._kind}: the config\'s "type" is {kind!r}, not {self._type!r}')
        entries: Config = {}
        errors: list[GraphError] = []
        for key, value in given.items():
            name = ALIASES.get(key, key)
            try:
                if name != key and name in given:
                    raise UsageError(f"{key} is another name for {name}, so give only one")
                if key != "type":
                    entries[name] = self._checked_entry(key, value)
            except GraphError as error:
                errors.append(error)
        if errors:
            raise type(errors[0])(f"{self._kind}: {'; '.join(e.message for e in errors)}")
        return entries

    def _checked_entry(self, key: str, value: Any) -> Any:
        name = ALIASES.get(key, key)
        if name not in self._options:
            raise UsageError(self._unknown(key))
        option, old = self._options[name], self._setup.config.get(name)
        try:
            new = option.encode(value, old)
        except GraphError as error:
            raise error if key == name else type(error)(f"{key}: {error.message}") from None

        def form(entry: Any) -> Any:
            return map_numbers(entry, name, lambda *_: float) if option.live else entry

        if self._built and form(new) != form(old):
            was = f"without {name}" if old is None else f"with {name}={getattr(self, name)}"
            raise UsageError(
                f"its step was made {was}, so that cannot become {option.decode(new)}; "
                "set it before calling `step`"
            )
        return new

    def _unknown(self, key: str) -> str:
        return f"there is no option {key!r}; the options are {', '.join(self._options)}"


@own_reach.register
def _(optimizer: Optimizer) -> Reach:
    return using(optimizer.params)
