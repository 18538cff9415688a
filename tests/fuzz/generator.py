"""The Hypothesis strategy for cases, with the moves that update variables and take gradients."""

import contextlib
import math
import re
from collections import Counter
from random import Random
from typing import NamedTuple

import hypothesis
from hypothesis import strategies as st

from tests.fuzz import (
    control_moves,
    elementwise_moves,
    model_moves,
    movement_moves,
    narrow_moves,
    reduction_moves,
    science_moves,
)
from tests.fuzz.builder import Builder, Unfit
from tests.fuzz.case import Case, names_in
from tests.fuzz.shrinking import pruned

MAX_MOVES = 10
MAX_TANGENTS = 24

THINNING = 12
"""Hypothesis follows a new plan with several near copies, so one in this many is kept."""


def update(b):
    """A variable's next value. Later lines may read it, and the old one too."""
    free = [v for v in b.variables if v.name not in b.updates]
    if free and b.chance(0.5):
        old = b.choice(free)
    else:
        x = b.pick()
        old = b.variable(x.shape if x.fixed else (b.number(), b.number()), x.dtype)
    how = b.choice(["step", "moved", "write"] * 2 + ["swap", "scanned", "other", "product"])
    if how == "swap":
        new = b.variable(old.shape, old.dtype)
        b.updates[new.name] = old.name
    elif how == "write":
        new = movement_moves.write(b, old)
        new = movement_moves.write(b, new) if b.chance(0.3) else new
    elif how == "scanned" and old.ndim:
        x = b.like(old.shape, old.dtype)
        new = b.cast(b.emit(f"gx.{b.choice(['cumsum', 'cummax'])}({x}, {b.axis(x)})"), old.dtype)
    elif how == "other" or old.kind == "b" or not old.ndim:
        new = b.like(old.shape, old.dtype)
    elif how == "step":
        new = b.cast(elementwise_moves.arithmetic(b, old), old.dtype)
    elif how == "product":
        change = b.emit(f"{old} @ {b.like(old.shape[-1:] * 2, old.dtype)}")
        new = b.emit(f"{old} - {change}") if b.chance(0.7) else change
    else:
        axis = b.axis(old)
        forms = [
            f"gx.flip({old}, {axis})",
            f"gx.roll({old}, 1, {axis})",
            f"gx.cumsum({old}, {axis})",
        ]
        forms += [f"gx.sum({old}, axis={axis}, keepdims=True)"]
        forms += [f"{old}.T"] * (old.shape == old.shape[::-1])
        new = b.cast(b.emit(b.choice(forms)), old.dtype)
        new = b.emit(f"{old} + {new}") if new.shape != old.shape or b.chance(0.6) else new
    b.updates[old.name] = new.name
    if old.kind != "b" and b.chance(0.4):
        b.emit(f"{new} - {old}")


def growth(b):
    """A variable that gets longer at each call, as a cache of keys does."""
    b.need("p" not in b.calls[0] and not b.may_raise)
    x = b.pick(least_rank=1)
    b.need(all(isinstance(size, int) for size in x.shape[1:]))
    b.need(b.most(x.shape[0]) < 100 and b.most(b.scope[x.name].size) < 2000)
    length = b.between(0, 3)
    data = b.data((length, *x.shape[1:]), x.dtype)
    for call in b.calls:
        call["p"] = length
        length += b.at(x.shape[0], call)
    old = b.emit(f'g.state("{b.next_name}", {data}, {b.text((b.scope["p"], *x.shape[1:]))})')
    b.declare(b.scope["p"])
    b.updates[old.name] = b.emit(f"gx.concatenate([{old}, {x}])").name


def selected(b):
    """A size that depends on data. No body may hold one, so this move comes after all others."""
    x = b.pick("iuf", 1)
    if b.chance(0.7):
        mask = b.input(x.shape[: b.between(1, x.ndim)], "bool")
        factor = b.scalar(x)
        if x.dtype.endswith("float16"):  # The mirror of a line rounds to 16 bits only at its end.
            factor = -1
        b.emit(f"gx.sum({x}[{mask}] * {factor}, axis=0)")
    else:
        b.emit(f"gx.sum(gx.unique({b.input(x.shape, b.dtype('iu'))}))")


def _weighted_total(b, x):
    return b.emit(f"gx.sum({b.emit(f'{x} * {b.input(x.shape, x.dtype)}')})")


def _gradient(b, loss, x):
    if b.chance(0.1):
        return b.emit(f"gx.jacobian({loss}, {x})[{x}]")
    if b.chance(0.3) and b.most(math.prod(x.shape)) <= MAX_TANGENTS:
        return b.emit(f"by_tangents({loss}, {x})")
    return b.emit(f'gx.grad({loss}, {x}, "zeros")[{x}]')


def _copy(b):
    b.emit(f'idle({b.pick()}, "copy")')


def _running_product(b):
    x = elementwise_moves.near_zero(b, b.pick("f", 1))
    b.emit(f"gx.cumprod({x}, {b.axis(x)})")


OWN_BACKWARD = _running_product, reduction_moves.attention, reduction_moves.pooling
"""Moves whose gradients need ops that nothing else does."""


def gradient(b):
    """A gradient as one more tensor, so that it may be fused, and differentiated again."""
    if b.chance(0.4):
        b.choice(OWN_BACKWARD)(b)
    y = b.pick("f")
    sources = pruned(Case(b.lines, [y.name])).lines
    earlier = [x for x in b.tensors if x.name in sources and x.kind == "f" and x != y]
    b.need(earlier)
    _gradient(b, _weighted_total(b, y), b.choice(earlier))


FAMILIES = (
    elementwise_moves.MOVES,
    movement_moves.MOVES,
    reduction_moves.MOVES,
    model_moves.MOVES,
    narrow_moves.MOVES,
    science_moves.MOVES,
    control_moves.MOVES,
    {update: 7, growth: 1, gradient: 5},
)


def _unread(b):
    """The tensors that nothing uses. A leaf among them was left by a move that gave up."""
    read = {x for line in b.lines.values() for x in names_in(re.sub(r"t\d+\.shape", "", line))}
    read |= {*b.updates.values(), *b.unwanted}
    return [x for x in b.tensors if x.name not in read and not _is_leaf(b, x)]


def _is_leaf(b, x):
    return b.lines[x.name].startswith(("g.input", "g.state"))


def _differentiated(b):
    """Adds a loss over the results, and gives its gradient for some of the inputs."""
    inputs = [x for x in b.tensors if x.kind == "f" and b.lines[x.name].startswith("g.input")]
    results = [x for x in _unread(b) if x.kind == "f"]
    if not inputs or not results:
        return {}
    loss = b.emit(" + ".join(str(_weighted_total(b, x)) for x in results))
    b.lines["loss"] = loss.name
    chosen = b.random.sample(inputs, min(len(inputs), 3))
    return {x.name: _gradient(b, loss, x).name for x in chosen}


class Plan(NamedTuple):
    """What Hypothesis draws. The operands, sizes and dtypes of the moves follow from all of it."""

    moves: list
    smooth: bool
    """Whether the case is in float64 and away from poles, for finite differences to check."""
    optimised: bool
    threads: int
    small_blocks: bool
    tuned: bool
    salt: bytes

    def case(self, seed):
        random = Random(repr((seed, [move.__name__ for move in self.moves], self[1:])))
        b = Builder(random, self.smooth)
        risky = random.sample([update, movement_moves.risky_gather, update], 3) * b.may_raise
        risky += [movement_moves.risky_check] * b.may_raise
        # Only without the simplifier does a copy reach a kernel.
        copies = [_copy] * (not self.optimised and b.chance(0.25))
        try:
            for move in copies + self.moves + risky + [selected] * b.chance(0.06):
                with contextlib.suppress(Unfit):
                    move(b)
            gradients = _differentiated(b) if b.smooth else {}
        except Exception:
            # The last line raised as it was built. It will again when the case is checked.
            if (last := next(reversed(b.lines))) in b.scope or last == "loss":
                raise
            return pruned(Case(b.lines, [*b.outputs, last], calls=b.calls))
        kept = b.choice([0, 0.05, 0.05, 0.4])
        extra = [x for x in b.tensors if b.chance(kept)]
        outputs = b.outputs + [x.name for x in _unread(b) + extra] + ["loss"] * bool(gradients)
        settings = self.optimised, self.threads, self.small_blocks, self.tuned
        data = b.between(0, 999)
        return pruned(Case(b.lines, outputs, b.updates, b.calls, data, gradients, *settings))


def _weighted(weights):
    return st.sampled_from(list(Counter(weights).elements()))


def plans(families=FAMILIES, smooth=None, max_moves=MAX_MOVES):
    """Each choice is among fewer than 100, so Hypothesis mixes in no numbers from our source."""
    shares = {_weighted(family): math.ceil(sum(family.values()) / 4) for family in families}
    moves = _weighted(shares).flatmap(lambda family: family)
    return st.builds(
        Plan,
        moves=st.lists(moves, min_size=2, max_size=max_moves),
        smooth=_weighted({False: 3, True: 1}) if smooth is None else st.just(smooth),
        optimised=_weighted({True: 7, False: 1}),
        threads=st.integers(1, 3),
        small_blocks=st.booleans(),
        tuned=_weighted({False: 4, True: 1}),
        salt=st.binary(min_size=23, max_size=23),
    )


def cases(count, seed, **options):
    """The `count` cases that `seed` fixes.

    They are checked outside Hypothesis, whose shrinker would compile thousands of graphs for each
    failure. `shrinking` cuts one down instead.
    """
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count * THINNING,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(plans(**options))
    def draw(plan):
        drawn.append(plan)

    draw()
    return (plan.case(seed) for plan in drawn[THINNING - 1 :: THINNING])
