"""Loops, branches and transforms of `y` as a function of `x`, and their unrolled equivalents."""

import graphcore as gx
from graphcore.ir import dims, dtypes

MAX_STEPS = 3


def _at(y, x, value):
    return gx.substitute(y, {x: value})


def _step(y, x, carry, row):
    result = _at(y, x, carry)
    if not dtypes.is_float(x.dtype):
        return result if result.spec == x.spec else row, result
    change = result if result.shape == x.shape else result.astype(x.dtype).sum()
    return gx.tanh(change.astype(x.dtype)) + row, result


class Native:
    def vmap(self, y, x, rows):
        return gx.vmap(lambda row: _at(y, x, row))(rows)

    def scan(self, y, x, rows, reverse):
        return gx.scan(lambda *both: _step(y, x, *both), x.astype(x.dtype), rows, reverse=reverse)

    def while_loop(self, y, x, row, count):
        return gx.while_loop(
            lambda state: state[0] < count % 5,
            lambda state: (state[0] + 1, _step(y, x, state[1], row)[0]),
            (0, x.astype(x.dtype)),
            max_steps=MAX_STEPS,
        )[1]

    def cond(self, y, x, other, flag):
        return gx.cond(flag, lambda: _at(y, x, other), lambda: y)

    def remat(self, y, x):
        return gx.remat(lambda value: _at(y, x, value))(x.astype(x.dtype))


class Unrolled:
    """The same at the dims of one call, with no region.

    A step or a branch that is not taken is computed at `x`, where no index is out of range.
    """

    def __init__(self, sizes):
        self._sizes = sizes

    def _stacked(self, y, results):
        return gx.stack(results) if results else y.graph.zeros((0, *y.shape), y.dtype)

    def _each(self, rows):
        return [rows[at] for at in range(dims.evaluate(rows.shape[0], self._sizes))]

    def vmap(self, y, x, rows):
        return self._stacked(y, [_at(y, x, row) for row in self._each(rows)])

    def scan(self, y, x, rows, reverse):
        carry, results, order = x, [], -1 if reverse else 1
        for row in self._each(rows)[::order]:
            carry, result = _step(y, x, carry, row)
            results.append(result)
        return carry, self._stacked(y, results[::order])

    def while_loop(self, y, x, row, count):
        carry = x
        for at in range(MAX_STEPS):
            runs = at < count % 5
            carry = gx.where(runs, _step(y, x, gx.where(runs, carry, x), row)[0], carry)
        return carry

    def cond(self, y, x, other, flag):
        return gx.where(flag, _at(y, x, gx.where(flag, other, x)), y)

    def remat(self, y, x):
        return y


def by_tangents(loss, x):
    """The gradient of `loss`, from a `jvp` along each element of `x`."""
    units = x.graph.eye(x.size, dtype=x.dtype).reshape((x.size, *x.shape))
    return gx.vmap(lambda unit: gx.jvp(loss, x, unit))(units).reshape(x.shape)
