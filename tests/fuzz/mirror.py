"""The names of a case's lines again, in NumPy alone, with nothing from graphcore."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import mpmath
import numpy as np
import scipy.linalg
import scipy.special


class Array(np.ndarray):
    @property
    def at(self):
        return _At(np.asarray(self))


class _At:
    def __init__(self, x, index=None):
        self._x, self._index = x, index

    def __getitem__(self, index):
        return _At(self._x, index)

    def set(self, values):
        return self._written(values, np.put)

    def add(self, values):
        return self._written(values, np.add.at)

    def mul(self, values):
        return self._written(values, np.multiply.at)

    def max(self, values):
        return self._written(values, np.maximum.at)

    def min(self, values):
        return self._written(values, np.minimum.at)

    def _written(self, values, write):
        places = np.arange(self._x.size).reshape(self._x.shape)[self._index]
        flat = self._x.flatten()
        write(
            flat, places.ravel(), np.broadcast_to(values, places.shape).astype(flat.dtype).ravel()
        )
        return flat.reshape(self._x.shape)


def _astype(x, dtype):
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    held = [0 if v != v else int(min(max(v, limits.min), limits.max)) for v in x.ravel().tolist()]
    return np.array(held, dtype).reshape(x.shape)


def _argsort(x, axis, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def _sort(x, axis, descending):
    return np.take_along_axis(x, _argsort(x, axis, descending), axis)


def _top_k(x, k, axis, largest):
    return [np.take(f(x, axis, largest), np.arange(k), axis) for f in (_sort, _argsort)]


def _lgamma(x):
    """SciPy's is hundreds of ulps out near the zeros at 1 and 2."""
    x = np.where(np.isinf(x), np.inf, x).astype(float)
    found, near = np.array(scipy.special.gammaln(x)), (x > 0.5) & (x < 8)
    found[near] = [mpmath.loggamma(each) for each in x[near]]
    return found


def _digamma(x):
    """SciPy's is tens of ulps out near the poles below 0."""
    x = x.astype(float)
    found, distance = np.array(scipy.special.digamma(x)), abs(x - x.round())
    near = (x < -0.5) & (distance > 0) & (distance < 0.125)
    with mpmath.workdps(30):
        found[near] = [mpmath.digamma(each) for each in x[near]]
    return found


def _logsumexp(x, axis, keepdims=False):
    """`logaddexp` rounds at every term, which in float64 adds up to tens of ulps."""
    wide = x.astype(float).astype(np.longdouble)
    return np.logaddexp.reduce(wide, axis, keepdims=keepdims, initial=-np.inf).astype(float)


def _log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _sigmoid(x):
    return np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * (np.vectorize(math.erfc, otypes=[float])(x / -math.sqrt(2)) / 2)


def _layer_norm(x):
    x = x - x.mean(-1, keepdims=True)  # Twice, or the mean's rounding shows among close values.
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def _cross_entropy(logits, labels, reduction):
    return -_log_softmax(logits, 1)[np.arange(len(labels)), labels]


def _attention(q, k, v, mask, causal):
    if q.shape[:-2] != k.shape[:-2]:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    if mask is not None and mask.dtype != bool:
        scores, mask = scores + mask, mask != -np.inf
    queries, keys = scores.shape[-2:]
    allowed = np.tri(queries, keys, keys - queries, bool) | (not causal)
    scores = np.where(allowed if mask is None else allowed & mask, scores, -np.inf)
    hidden = scores == -np.inf
    weights = np.where(hidden, 0, np.exp(_log_softmax(scores, -1)))
    result = weights @ np.where(np.isfinite(v), v, 0)
    for key in range(keys):  # What is not finite counts in full, unless it is hidden.
        value = v[..., [key], :]
        result = result + np.where(hidden[..., [key]] | np.isfinite(value), 0, value)
    return result


def _taps(shape, counts, stride, dilation):
    """For each tap of a kernel, its index and the slices of the places that it meets."""
    for tap in np.ndindex(shape):
        axes = zip(tap, counts, stride, dilation, strict=True)
        yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in axes))


def _padded(x, padding, value=0):
    return np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=value)


def _conv(x, w, stride, padding, dilation, groups):
    x = _padded(x, padding)
    axes = zip(x.shape[2:], w.shape[2:], stride, dilation, strict=True)
    counts = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in axes]
    parts = [
        sum(
            np.einsum("bi...,oi->bo...", image[places], kernel[tap])
            for tap, places in _taps(w.shape[2:], counts, stride, dilation)
        )
        for image, kernel in zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    ]
    return np.concatenate(parts, 1)


def _conv_transpose(x, w, stride, padding, dilation, groups):
    if max(stride) == 1:  # It is then a convolution, in which an infinite weight meets the padding.
        margins = np.multiply(dilation, np.subtract(w.shape[2:], 1))
        x, padding = _padded(x, margins), margins + padding
    axes = zip(x.shape[2:], w.shape[2:], stride, dilation, strict=True)
    sizes = [(n - 1) * s + d * (k - 1) + 1 for n, k, s, d in axes]
    y = np.zeros((len(x), w.shape[1] * groups, *sizes), x.dtype)
    for out, image, kernel in zip(
        np.split(y, groups, 1), np.split(x, groups, 1), np.split(w, groups), strict=True
    ):
        for tap, places in _taps(w.shape[2:], x.shape[2:], stride, dilation):
            out[places] += np.einsum("bi...,io->bo...", image, kernel[tap])
    return y[(..., *(slice(p, n - p) for p, n in zip(padding, sizes, strict=True)))]


def _pool(reduce, filling, x, taps, stride, padding):
    rank = x.ndim - 2
    x = _padded(x, [padding] * rank, filling)
    counts = [(n - taps) // stride + 1 for n in x.shape[2:]]
    met = _taps((taps,) * rank, counts, [stride] * rank, [1] * rank)
    return reduce([x[places] for _, places in met], axis=0)


def _adaptive_pool(reduce, x, count):
    space = tuple(range(2, x.ndim))
    spans = [
        [slice(i * n // count, -(-(i + 1) * n // count)) for i in range(count)] for n in x.shape[2:]
    ]
    cells = [reduce(x[(..., *cell)], axis=space) for cell in itertools.product(*spans)]
    return np.stack(cells, -1).reshape(*x.shape[:2], *[count] * len(space))


_FUNCTIONS = {
    "argsort": _argsort,
    "astype": _astype,
    "cummax": np.maximum.accumulate,
    "cummin": np.minimum.accumulate,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "erfinv": lambda x: scipy.special.erfinv(x.astype(float)),
    "digamma": _digamma,
    "lgamma": _lgamma,
    "logsumexp": _logsumexp,
    "norm": np.linalg.vector_norm,
    "one_hot": lambda x, classes, dtype: np.eye(classes, dtype=dtype)[x],
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    "sort": _sort,
    "stop_gradient": lambda x: x,
    "top_k": _top_k,
}
_LAYERS = {
    "attention": _attention,
    "cross_entropy": _cross_entropy,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": _gelu,
    "layer_norm": _layer_norm,
    "log_softmax": _log_softmax,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softmax": lambda x, axis: np.exp(_log_softmax(x, axis)),
}
for _rank in 1, 2, 3:
    _LAYERS |= {
        f"conv{_rank}d": _conv,
        f"conv_transpose{_rank}d": _conv_transpose,
        f"max_pool{_rank}d": partial(_pool, np.max, -np.inf),
        f"avg_pool{_rank}d": partial(_pool, np.mean, 0),
        f"adaptive_max_pool{_rank}d": partial(_adaptive_pool, np.max),
        f"adaptive_avg_pool{_rank}d": partial(_adaptive_pool, np.mean),
    }


def _in_blocks(x, x_scales, w, w_scales, *zeros, bits):
    if zeros:
        w = np.concatenate([w >> shift & 2**bits - 1 for shift in range(0, 8, bits)], -1)
        w = w.astype(int) - (zeros[0] & 2**bits - 1)[..., None]
    x = x.astype(int) - 128 if x.dtype == np.uint8 else x
    return np.einsum("mgk,ngk->mn", x * x_scales[..., None], w * w_scales[..., None])


_LINALG = SimpleNamespace(**vars(np.linalg), solve_triangular=scipy.linalg.solve_triangular)

NAMES = {
    "gx": SimpleNamespace(**vars(np) | _FUNCTIONS | {"linalg": _LINALG}),
    "nn": SimpleNamespace(**_LAYERS),
    "g": SimpleNamespace(constant=np.asarray, full=np.full, arange=np.arange),
    "either": lambda a, b: np.where(a > b, a + a, -b),
    "idle": lambda x, op: x,
    "checked": lambda x: x,
    "unrounded": lambda x: x,
    "in_blocks": _in_blocks,
    "inf": np.inf,
    "nan": np.nan,
}

UNMIRRORED = "g.input", "g.state", "g.uniform", "g.normal", "gx.grad", "gx.jacobian", "by_tangents"
UNMIRRORED += "g.randint", "g.bernoulli", "g.permutation"
"""Lines that NumPy has no word for."""
