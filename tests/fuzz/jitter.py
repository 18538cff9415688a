"""A backend that shows how far right answers may differ, by propagating rounding errors.

It interprets a module, and moves the result of each inexact op at random within that op's own
error bound. Over many runs, the results spread as far as the whole graph's conditioning allows.
Ops that IEEE 754 defines exactly are left alone, so what only they compute has no tolerance at all.
"""

import copy
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from graphcore.backends.numba.codegen.winograd_weights import MAX_TAP_RATIO
from graphcore.compilers.inline import inline
from graphcore.compilers.schedule.layouts import _windows_summed
from graphcore.ir import Kind, dtypes, ops
from graphcore.ir.op import evaluate
from graphcore.ir.stepping import run_control
from graphcore.runtime.variables import aligned_copy

FUNCTION_ULPS = 4
"""The error allowed to a transcendental function."""

LAPACK_ULPS = 8

FUNCTIONS = {
    *(ops.exp, ops.exp2, ops.expm1, ops.log, ops.log2, ops.log10, ops.log1p, ops.power, ops.erf),
    *(ops.sin, ops.cos, ops.tan, ops.asin, ops.acos, ops.atan, ops.atan2),
    *(ops.sinh, ops.cosh, ops.tanh, ops.asinh, ops.acosh, ops.atanh, ops.erfc),
}
SUMS = {ops.sum_, ops.contract, ops.cumsum, ops.scatter_add, ops.overlap_add, ops.recurrence}
PRODUCTS = {ops.prod, ops.cumprod, ops.scatter_mul}
EXTREMES = {ops.maximum, ops.minimum, ops.max_, ops.min_, ops.cummax, ops.cummin}
EXTREMES |= {ops.scatter_max, ops.scatter_min}
ROUNDED = {ops.add, ops.sub, ops.mul, ops.div, ops.sqrt}


class Jitter:
    """With `every_rounding`, the exact ops move too, which allows for another formula."""

    passes = (inline,)
    composites = ops.of_kind(Kind.CONTROL)
    kernels = ()

    def __init__(self, every_rounding=False, parallel_scans=False):
        self._every_rounding, self._parallel_scans = every_rounding, parallel_scans
        self._rng = np.random.default_rng(0)

    def compile(self, module, threads):
        own = copy.copy(self)  # A program that binds dims compiles several modules.
        own._module = module
        return own

    def scratch_bytes(self, sizes):
        return 0

    def prepare(self, sizes):
        def run(inputs, slots):
            module = self._module
            slot_of = dict(zip(module.variables, slots, strict=True))
            values = dict(zip(module.inputs, inputs, strict=True))
            values |= {variable: slot.array for variable, slot in slot_of.items()}
            self._evaluate(module, values, sizes)
            for old, new in module.updates.items():
                slot_of[old].array = aligned_copy(values[new])
            return [np.array(values[node]) for node in module.outputs]

        return run

    def _evaluate(self, module, values, sizes):
        for node in module.live_nodes():
            if node not in values:
                with np.errstate(all="ignore"):
                    values[node] = self._value(node, [values[x] for x in node.operands], sizes)
        return [values[node] for node in module.outputs]

    def _value(self, node, operands, sizes):
        def call(region, arguments):
            given = dict(zip(region.parameters, arguments, strict=True))
            return self._evaluate(region.module, given, sizes)

        if (op := node.op).kind is Kind.CONTROL:
            return run_control(node, operands, sizes, call)
        if op is ops.result:
            return operands[0][node.attrs["index"]]
        if op.kind is Kind.LIBRARY:  # The moves' matrices are well conditioned.
            value = evaluate(node, operands, sizes)
            bound = LAPACK_ULPS * np.finfo(node.dtype).eps * abs(value).max(initial=0)
            return (value + self._noise(value.shape) * bound * (value != 0)).astype(node.dtype)
        moves = op in FUNCTIONS | SUMS | PRODUCTS | EXTREMES or (
            self._every_rounding and op in ROUNDED
        )
        if not moves or not dtypes.is_float(node.dtype) or self._rng.random() < 0.2:
            return evaluate(node, operands, sizes)

        def wide(change=lambda x: x, op=op):
            changed = [change(x.astype(float)) if dtypes.is_float(x.dtype) else x for x in operands]
            stand_in = SimpleNamespace(op=op, attrs=node.attrs, dtype=np.dtype(float))
            return evaluate(stand_in, [np.asarray(x, x.dtype) for x in changed], sizes)

        value = wide()
        if op in EXTREMES:
            return self._either_zero(value, wide).astype(node.dtype)
        computed = dtypes.compute_dtype(node.dtype)
        limits = ml_dtypes.finfo(computed)
        eps, tiny = float(limits.eps), float(limits.smallest_subnormal)
        overflows = False
        if op in SUMS:
            magnitude = wide(lambda x: abs(np.where(np.isfinite(x), x, 0)))
            if _may_be_winograd(node):
                rank = min(x.ndim for x in operands)  # The windows have more axes than the weight.
                peaks = wide(lambda x: _peaks_of_taps(x, is_weight=x.ndim == rank))
                magnitude = np.maximum(magnitude, peaks)
            terms = wide(lambda x: (x != 0) * 1.0)
            bound = (1 + np.sqrt(terms)) * eps * magnitude + tiny * terms * (op is ops.contract)
            if op is not ops.recurrence and not self._every_rounding and _are_coarse(operands):
                bound = np.where(magnitude < 2**15, 0, bound)
            overflows = ~(magnitude <= float(limits.max))
            if op is ops.recurrence and self._parallel_scans:
                # `a * (b + c)` becomes `a * b + a * c`, which can be the other zero.
                value = np.where(value == 0, np.copysign(0, self._noise(value.shape)), value)
        elif op in PRODUCTS:
            factors = np.log2(wide(lambda x: np.full_like(x, 2)).clip(max=2.0**1000))
            bound = (1 + np.sqrt(factors)) * eps * abs(value)
            large = wide(lambda x: np.where(np.isfinite(x), np.maximum(abs(x), 1), 1))
            small = wide(lambda x: np.where(abs(x) > 0, np.minimum(abs(x), 1), 1))
            overflows = np.isinf(large) | (small < np.finfo(float).tiny)
        else:
            ulps = FUNCTION_ULPS if op in FUNCTIONS else 1
            bound = ulps * (eps * abs(value) + tiny * (value != 0))
        moved = value + self._noise(value.shape) * bound
        if op in SUMS and self._rng.random() < 0.1:
            # Large terms that cancel may swallow the rest, and noise would never land on 0 itself.
            moved = np.where(abs(value) < bound, 0, moved)
        moved = np.where(np.isfinite(value) & (bound > 0), moved, value)
        moved = np.where(overflows, self._overflowed(value.shape), moved)
        return moved.astype(computed).astype(node.dtype)

    def _overflowed(self, shape):
        """Where another order may overflow on the way, any result is right, in each element."""
        results = [np.nan, np.inf, -np.inf, 0, -1]
        return self._rng.choice(results, shape if self._rng.random() < 0.5 else ())

    def _noise(self, shape):
        """Errors may all lean one way. Small ones find the values at which two results tie."""
        scale = self._rng.choice([1, 1, 1 / 4, 1 / 16])
        return scale * self._rng.uniform(-1, 1, shape if self._rng.random() < 0.5 else ())

    def _either_zero(self, value, wide):
        """Where 0.0 and -0.0 tie for an extreme, NumPy gives whichever the processor does."""
        nudged = [
            wide(lambda x, s=s: np.where(x == 0, np.copysign(5e-324, x) * s, x)) for s in (1, -1)
        ]
        tie = (value == 0) & (nudged[0] == nudged[1])
        return np.where(tie, np.copysign(0, self._noise(value.shape)), value)


def _may_be_winograd(node):
    """Then any element of a window meets any weight of the same channel, and cancels again."""
    is_3x3 = all(x.shape[-2:] == (3, 3) for x in node.operands)
    return node.dtype == np.float32 and is_3x3 and _windows_summed(node)


def _peaks_of_taps(x, is_weight):
    """A masked filter is applied directly, so it counts for nothing here."""
    sizes = abs(np.where(np.isfinite(x), x, 0))
    least, most = (fold(sizes, (-2, -1), keepdims=True) for fold in (np.min, np.max))
    return np.broadcast_to(np.where(is_weight & (least * MAX_TAP_RATIO < most), 0, most), x.shape)


def _are_coarse(operands):
    """Whether all are multiples of 1/16, so that modest sums of them, or of products, are exact."""
    return all((x.astype(float) * 16 % 1 == 0).all() for x in operands)
