"""Moves that put earlier lines, whatever their ops, inside a loop, a branch or a transform."""

from tests.fuzz.case import Case
from tests.fuzz.shrinking import pruned

MAX_BODY = 12


def _function(b):
    """A tensor, and an earlier one of which it is a function."""
    y = b.pick()
    sources = pruned(Case(b.lines, [y.name])).lines
    names = {*sources} - b.irreplaceable | {y.name}
    earlier = [x for x in b.tensors if x.name in names][-MAX_BODY:]
    return y, b.choice(earlier[:-1] or earlier)


def _rows(b, x):
    count = b.choice(b.dims) % 4 if b.dims and b.chance(0.5) else b.choice([0, 1, 2, 3, 3, 5])
    return b.like((count, *x.shape), x.dtype)


def mapped(b):
    y, x = _function(b)
    b.emit(f"looped.vmap({y}, {x}, {_rows(b, x)})")


def scanned(b):
    y, x = _function(b)
    b.emit(f"looped.scan({y}, {x}, {_rows(b, x)}, {b.chance(0.4)})[{b.between(0, 1)}]")


def repeated(b):
    y, x = _function(b)
    b.emit(f"looped.while_loop({y}, {x}, {b.like(x.shape, x.dtype)}, {b.like((), 'int32')})")


def branched(b):
    y, x = _function(b)
    b.emit(f"looped.cond({y}, {x}, {b.like(x.shape, x.dtype)}, {b.like((), 'bool')})")


def recomputed(b):
    y, x = _function(b)
    b.emit(f"looped.remat({y}, {x})")


def few_numbers(b):
    """A body so small that the whole loop is one kernel."""
    x = b.like((b.between(1, 3), b.between(1, 3)), b.dtype("fi"))
    forms = [
        f"{x} @ {b.like(x.shape[1:] * 2, x.dtype)}",
        f"gx.concatenate([{x}[1:], {x}[:1] * {b.scalar(x)}])",
        f"gx.pad({x}[:, 1:], ((0, 0), (0, 1)))",
        f"{x} - gx.max({x}, axis=1, keepdims=True)",
        f"{x}.at[:1].set({b.scalar(x)})",
    ]
    b.emit(f"looped.scan({b.emit(b.choice(forms))}, {x}, {_rows(b, x)}, {b.chance(0.4)})[1]")


MOVES = {mapped: 3, scanned: 3, repeated: 1, branched: 1, recomputed: 1, few_numbers: 1}
